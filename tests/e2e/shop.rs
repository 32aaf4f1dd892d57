//! The shop's systems, on the example handlers and two runners.

use std::process::Command;

use serde_json::json;

use crate::support::*;

crate::on_each_engine!(a_php_shop_needs_only_zadd_and_rpush);

fn shop(world: &World) -> [Runner; 2] {
    let runners = [world.runner(), world.runner()];
    for name in ["cancel-order", "send-message", "seckill-fulfil"] {
        runners[0].deploy_example(name);
    }
    runners
}

fn a_php_shop_needs_only_zadd_and_rpush(engine: Engine) {
    let world = World::new(engine);
    world.db().run(
        "INSERT INTO stock VALUES (1, 4), (2, 10); \
         INSERT INTO orders (order_id, status) VALUES ('1', 'unpaid'), ('2', 'paid'), ('3', 'unpaid'); \
         INSERT INTO order_items (order_id, product_id, quantity) VALUES ('1', 2, 2), ('2', 2, 5), ('3', 2, 7); \
         INSERT INTO messages VALUES (7, 42, 'It''s on its way: 你好')",
    );
    let [_, runner] = &shop(&world);

    output(
        Command::new("php")
            .arg(repository().join("tests/e2e/producer.php"))
            .arg(world.redis.port.to_string()),
    );

    runner.until_done("send-message", 1);
    assert_eq!(world.redis.list("user:42:messages"), ["It's on its way: 你好"]);

    // The four winners' cancellations wait for their half hour.
    eventually(|| runner.counts("cancel-order"), [4, 0, 0, 2]);
    let orders =
        world.db().run("SELECT order_id, status FROM orders WHERE user_id IS NULL ORDER BY 1");
    assert_eq!(orders, ["1 cancelled", "2 paid", "3 unpaid"]);

    runner.until_done("seckill-fulfil", 6);
    let winners = world.db().run("SELECT user_id FROM orders WHERE user_id IS NOT NULL ORDER BY 1");
    assert_eq!(winners, ["1111", "1300", "1400", "2222"]);
    assert_eq!(world.db().run("SELECT quantity FROM stock ORDER BY product_id"), ["0", "12"]);
}

#[test]
fn winners_are_fulfilled_in_the_lists_order_and_unpaid_units_return_to_stock() {
    let world = World::new(Engine::MySql);
    world.db().run(
        "ALTER TABLE orders ADD arrival INT AUTO_INCREMENT UNIQUE; \
         INSERT INTO stock VALUES (1, 100)",
    );
    let [runner, _] = &shop(&world);
    let users: Vec<_> = (0..120).map(|n| (1111 + n * 7 % 120).to_string()).collect();

    world.redis.run(&format!("RPUSH kill_user {}", users.join(" ")));

    runner.until_done("seckill-fulfil", 120);
    assert_eq!(world.db().run("SELECT user_id FROM orders ORDER BY arrival"), users[..100]);
    assert_eq!(world.stock(), "0");

    world.db().run("UPDATE orders SET status = 'paid' WHERE arrival <= 30");
    for user in &users[..100] {
        runner.enqueue(
            &format!("cancel-order?key=seckill-1-{user}&replace=true"),
            format!("seckill-1-{user}"),
        );
    }
    runner.until_done("cancel-order", 100);
    assert_eq!(world.stock(), "70");
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn a_handler_is_replaced_under_load_and_every_job_runs_once() {
    let world = World::new(Engine::MySql);
    world.db().run("CREATE TABLE runs (job INT PRIMARY KEY, version INT)");
    let mut runners = [world.runner(), world.runner()];
    let manifest = |version: u32| {
        let steps =
            json!([{ "execute": [format!("INSERT INTO runs VALUES ($payload, {version})"), []] }]);
        format!(
            "attempts = 1\n[config]\nsteps = '{steps}'\n[[sources]]\nkind = 'list'\nkey = 'load'\npush = 'right'"
        )
    };
    runners[0].deploy("load", &manifest(1));

    let jobs = std::thread::scope(|scope| {
        let deploys = scope.spawn(|| {
            for version in 2..=4 {
                let last =
                    format!("SELECT COUNT(*) > 50 FROM runs WHERE version = {}", version - 1);
                eventually(|| world.db().one(&last), "1");
                runners[version as usize % 2].deploy("load", &manifest(version));
            }
        });
        let mut jobs = 0;
        while !deploys.is_finished() && jobs < 100_000 {
            world.redis.call::<()>(("RPUSH", "load", Vec::from_iter(jobs..jobs + 10)));
            jobs += 10;
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        jobs
    });
    world.redis.run(&format!("RPUSH load {jobs}"));

    runners[0].until_done("load", jobs + 1);
    assert_eq!(
        world.db().one("SELECT COUNT(*), COUNT(DISTINCT version) FROM runs"),
        format!("{} 4", jobs + 1)
    );
    assert_eq!(world.db().one(&format!("SELECT version FROM runs WHERE job = {jobs}")), "4");
    assert!(runners.iter_mut().all(|runner| runner.process.exited().is_none()));
}
