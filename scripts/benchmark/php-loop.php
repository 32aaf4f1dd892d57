<?php
// The loop that shops write by hand, with the same handlers as duly runs.
declare(strict_types=1);

[, $handler, $redisPort, $databasePort] = $argv;
$redis = new Redis();
$redis->connect('127.0.0.1', (int) $redisPort);

function connect(string $port): PDO
{
    return new PDO("mysql:host=127.0.0.1;port=$port;dbname=shop", 'root', '', [PDO::ATTR_EMULATE_PREPARES => false]);
}

function messageSender(PDO $db, Redis $redis): Closure
{
    $select = $db->prepare('SELECT user_id, content FROM messages WHERE message_id = ?');
    return function (string $id) use ($select, $redis): void {
        $select->execute([(int) $id]);
        [[$user, $content]] = $select->fetchAll(PDO::FETCH_NUM);
        $redis->rPush("user:$user:messages", $content);
    };
}

function inserter(PDO $db): Closure
{
    $insert = $db->prepare("INSERT INTO messages VALUES (?, ?, 'Your order has shipped')");
    return fn (string $id): bool => $insert->execute([(int) $id, (int) $id % 1000]);
}

function orderPlacer(PDO $db, Redis $redis): Closure
{
    $find = $db->prepare('SELECT 1 FROM orders WHERE order_id = ?');
    $take = $db->prepare('UPDATE stock SET quantity = quantity - 1 WHERE product_id = ? AND quantity > 0');
    $addOrder = $db->prepare("INSERT INTO orders (order_id, user_id, status) VALUES (?, ?, 'unpaid')");
    $addItem = $db->prepare('INSERT INTO order_items (order_id, product_id, quantity) VALUES (?, ?, 1)');
    return function (string $payload) use ($db, $redis, $find, $take, $addOrder, $addItem): void {
        $user = (int) $payload;
        $order = "seckill-1-$user";
        $db->beginTransaction();
        $find->execute([$order]);
        if ($find->fetchAll() || !$take->execute([1]) || $take->rowCount() === 0) {
            $db->rollBack();
            return;
        }
        $addOrder->execute([$order, $user]);
        $addItem->execute([$order, 1]);
        $db->commit();
        $redis->zAdd('cancel-order', ['NX'], time() + 30 * 60, $order);
    };
}

function orderCanceller(PDO $db): Closure
{
    $cancel = $db->prepare("UPDATE orders SET status = 'cancelled' WHERE order_id = ? AND status = 'unpaid'");
    $items = $db->prepare('SELECT quantity, product_id FROM order_items WHERE order_id = ? ORDER BY product_id');
    $restock = $db->prepare('UPDATE stock SET quantity = quantity + ? WHERE product_id = ?');
    return function (string $order) use ($db, $cancel, $items, $restock): void {
        $db->beginTransaction();
        $cancel->execute([$order]);
        if ($cancel->rowCount() > 0) {
            $items->execute([$order]);
            array_map($restock->execute(...), $items->fetchAll(PDO::FETCH_NUM));
        }
        $db->commit();
    };
}

$handle = match ($handler) {
    'noop' => fn (string $payload): null => null,
    'push' => fn (string $payload): int => $redis->rPush('pushed', $payload),
    'lateness' => fn (string $payload): int => $redis->rPush('pushed', microtime(true) * 1000 - (float) $payload),
    'send-message' => messageSender(connect($databasePort), $redis),
    'insert' => inserter(connect($databasePort)),
    'cancel-order' => orderCanceller(connect($databasePort)),
    'seckill-fulfil' => orderPlacer(connect($databasePort), $redis),
};

$redis->set('ready', 1);
$redis->blPop(['go'], 0);
while (true) {
    $due = $redis->zRangeByScore('work', '0', (string) time(), ['limit' => [0, 1000]]);
    foreach ($due as $payload) {
        $handle((string) $payload);
        $redis->zRem('work', $payload);
    }
    if (!$due) {
        sleep(1);
    }
}
