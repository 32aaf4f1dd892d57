-- The files of this folder come before every script, in the order that scripts.rs gives. This one
-- has the clock, the arguments and a queue's keys. keys.rs says what each key holds.
-- Numbers stay below 2^53, where Lua's are exact.

local call, sub, byte, find, pack = redis.call, string.sub, string.byte, string.find, struct.pack

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Rounds up, so that nothing is early.
local function after(ms)
  return ms == 0 and now or now + 1 + ms
end

local cursor = 0

local function next_arg()
  cursor = cursor + 1
  return ARGV[cursor]
end

local function more_args()
  return cursor < #ARGV
end

local LAYOUT, QUEUE_KEYS = 2, 15

-- The nth queue in KEYS. One that a newer duly has raised is refused before anything is written.
local function queue(n)
  local q, first = {}, (n - 1) * QUEUE_KEYS
  q.waiting, q.parked, q.running, q.leases, q.holders, q.details, q.dead, q.blocked, q.keyless,
    q.finished, q.meta, q.absent = unpack(KEYS, first + 1, first + 12)
  q.layout = tonumber(call('HGET', q.meta, 'layout')) or 1
  if q.layout == 1 then
    q.parked, q.running, q.leases = unpack(KEYS, first + 13, first + QUEUE_KEYS)
  elseif q.layout > LAYOUT then
    error({ err = 'ERR a newer duly has raised this queue to layout ' .. q.layout .. ': upgrade this runner' })
  end
  return q
end

-- The bytes that a queue's jobs may add to a full Redis, beyond those that they free. Past this,
-- claims stop until Redis has free memory. The sum is the field `overshoot` of `meta`.
local MAX_OVERSHOOT = 1024 * 1024

-- A full Redis refuses a script only at its first write, and only if that can use memory. So this
-- tries a write of each kind, neither of which changes anything. Returns whether Redis is full.
local function proceed_when_full(q)
  local reply = redis.pcall('LPUSHX', q.absent, '')
  if type(reply) == 'table' then
    call('PERSIST', q.absent)
    return find(reply.err, 'OOM', 1, true) ~= nil
  end
  return false
end

