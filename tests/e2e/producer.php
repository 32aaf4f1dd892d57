<?php
// The application's side of the shop. It knows nothing of duly.
$redis = new Redis();
$redis->connect('127.0.0.1', (int) $argv[1]);

$redis->zAdd('order:delay', time() + 1, '1');
$redis->zAdd('order:delay', time() + 1, '2');
$redis->zAdd('order:delay', time() + 1800, '3');
$redis->zAdd('message:delay', microtime(true) + 0.25, 7);
foreach ([1400, 1111, 2222, 1111, 1300, 1500] as $user) {
    $redis->rPush('kill_user', $user);
}
