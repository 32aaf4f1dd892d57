<?php
// The loop that shops write by hand, with the same handlers as duly runs.
declare(strict_types=1);

[, $handler, $redisPort, $databasePort] = $argv;
$redis = new Redis();
$redis->connect('127.0.0.1', (int) $redisPort);

function orderCanceller(int $port): Closure
{
    $db = new PDO("mysql:host=127.0.0.1;port=$port;dbname=shop", 'root', '', [PDO::ATTR_EMULATE_PREPARES => false]);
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
    'cancel-order' => orderCanceller((int) $databasePort),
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
