# frozen_string_literal: true

# Sidekiq's job, with the same handlers as duly runs. Each thread has a connection of its own, on
# which it prepares each statement once.

require 'mysql2'
require 'sidekiq'

# The statements of the handlers, on the calling thread's connection.
module Sql
  module_function

  def connection
    Thread.current[:connection] ||=
      Mysql2::Client.new(host: '127.0.0.1', port: ENV.fetch('DATABASE_PORT').to_i, username: 'root', database: 'shop')
  end

  def prepared(sql)
    (Thread.current[:statements] ||= {})[sql] ||= connection.prepare(sql)
  end

  def rows(sql, *params)
    prepared(sql).execute(*params, as: :array).to_a
  end

  def changes(sql, *params)
    prepared(sql).tap { |statement| statement.execute(*params) }.affected_rows
  end

  def transaction
    connection.query('BEGIN')
    yield.tap { connection.query('COMMIT') }
  end
end

# Runs the handler that the environment names.
class Work
  include Sidekiq::Worker

  HANDLER = ENV.fetch('HANDLER').tr('-', '_').to_sym
  DONE = Queue.new

  def perform(payload)
    send(HANDLER, payload)
    DONE << true
  end

  def noop(_payload); end

  def push(payload)
    Sidekiq.redis { |redis| redis.rpush('pushed', payload) }
  end

  def send_message(id)
    user, content = Sql.rows('SELECT user_id, content FROM messages WHERE message_id = ?', id.to_i).first
    Sidekiq.redis { |redis| redis.rpush("user:#{user}:messages", content) }
  end

  def insert(id)
    Sql.changes("INSERT INTO messages VALUES (?, ?, 'Your order has shipped')", id.to_i, id.to_i % 1000)
  end

  def cancel_order(order)
    Sql.transaction do
      next if Sql.changes("UPDATE orders SET status = 'cancelled' WHERE order_id = ? AND status = 'unpaid'", order).zero?

      Sql.rows('SELECT quantity, product_id FROM order_items WHERE order_id = ? ORDER BY product_id', order).each do |item|
        Sql.changes('UPDATE stock SET quantity = quantity + ? WHERE product_id = ?', *item)
      end
    end
  end

  def seckill_fulfil(user)
    order = "seckill-1-#{user.to_i}"
    Work.perform_in(30 * 60, order) if Sql.transaction { place(order, user.to_i) }
  end

  def place(order, user)
    return if Sql.rows('SELECT 1 FROM orders WHERE order_id = ?', order).any?
    return if Sql.changes('UPDATE stock SET quantity = quantity - 1 WHERE product_id = ? AND quantity > 0', 1).zero?

    Sql.changes("INSERT INTO orders (order_id, user_id, status) VALUES (?, ?, 'unpaid')", order, user)
    Sql.changes('INSERT INTO order_items (order_id, product_id, quantity) VALUES (?, ?, 1)', order, 1)
  end
end

Sidekiq.configure_server do |config|
  # By default it logs two lines for each job.
  config.logger.level = Logger::WARN
  config.on(:startup) do
    Sidekiq.redis { |redis| redis.incr('ready') }
    # Sidekiq's own count is stored only every few seconds.
    Thread.new do
      loop do
        sleep 0.01
        Sidekiq.redis { |redis| redis.hset('done', Process.pid, Work::DONE.size) }
      end
    end
  end
end
