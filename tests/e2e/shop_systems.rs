//! The right result of each of the shop's systems, on two runners, one of which is killed midway.

use std::{process::Command, thread};

use serde_json::{Value, json};

use crate::support::*;

crate::on_each_engine!(
    orders_take_stock_and_give_it_back,
    a_promotion_loses_no_order_and_no_payment,
    each_committed_row_is_one_mail
);

struct Shop {
    world: World,
    runner: Runner,
    victim: Runner,
}

impl Shop {
    fn open(world: World, handlers: &[&str]) -> Self {
        let world = world.with_lease("1s");
        let (runner, victim) = (world.runner(), world.runner());
        ["cancel-order"].iter().chain(handlers).for_each(|name| runner.deploy_example(name));
        Self { world, runner, victim }
    }

    fn configure(&self, handler: &str, key: &str, value: &str) {
        self.runner.duly(&["config", "set", handler, key, value]);
    }

    fn ask(&self, queue: &str, payload: impl ToString) -> (u16, String) {
        self.runner.http("POST", &format!("queues/{queue}/jobs?wait=true"), payload.to_string())
    }

    /// Kills the second runner once some of a queue's jobs are done.
    fn kill_after(&self, queue: &str, done: u64) {
        until("the work to be under way", || (self.runner.counts(queue)[3] >= done).then_some(()));
        self.victim.process.signal(rustix::process::Signal::KILL);
    }

    fn sql(&self, query: &str) -> String {
        self.world.db().run(query).join(", ")
    }

    fn flash_sale(engine: Engine) -> Self {
        let shop = Self::open(World::new(engine), &["seckill-admit", "seckill-fulfil"]);
        shop.world.db().run("INSERT INTO stock VALUES (1, 100)");
        shop.world.redis.run("SET kill_num 100");
        shop
    }
}

#[test]
fn delayed_orders_and_messages_are_handled_once() {
    let shop = Shop::open(World::new(Engine::MySql), &["send-message"]);
    shop.world.unpaid_orders(500);
    shop.sql(
        "UPDATE orders SET status = 'paid' WHERE order_id + 0 > 400; \
         INSERT INTO messages SELECT order_id, 1, order_id FROM orders",
    );
    let members = Vec::from_iter((1..=500).map(|id| (shop.world.redis.now_ms() / 1000 + 1, id)));

    ["order:delay", "message:delay"]
        .iter()
        .for_each(|key| shop.world.redis.call(("ZADD", key, &members)));
    shop.kill_after("cancel-order", 20);

    ["cancel-order", "send-message"].iter().for_each(|queue| shop.runner.until_done(queue, 500));
    assert_eq!(shop.world.stock(), "810");
    let mut delivered: Vec<u32> = shop.world.redis.ask("LRANGE user:1:messages 0 -1");
    delivered.sort_unstable();
    assert_eq!(delivered, Vec::from_iter(1..=500));
}

mod flash_sale {
    use super::*;

    crate::on_each_engine!(sells_exactly_its_stock);

    fn sells_exactly_its_stock(engine: Engine) {
        let shop = &Shop::flash_sale(engine);

        let answers: Vec<_> = thread::scope(|scope| {
            let buyer = |first: u32| {
                move || {
                    Vec::from_iter(
                        (first..3000)
                            .step_by(50)
                            .map(|n| shop.ask("seckill-admit", 1111 + n / 2 * 31 % 1112).1),
                    )
                }
            };
            let buyers = Vec::from_iter((0..50).map(|first| scope.spawn(buyer(first))));
            shop.kill_after("seckill-admit", 50);
            buyers.into_iter().flat_map(|buyer| buyer.join().unwrap()).collect()
        });

        let count = |answer: &str| answers.iter().filter(|seen| *seen == answer).count();
        assert_eq!((count("won"), count("already-won") + count("sold-out")), (100, 2900));
        assert!(count("already-won") > 0);
        shop.runner.until_done("seckill-fulfil", 100);
        assert_eq!(shop.sql("SELECT COUNT(*), COUNT(DISTINCT user_id) FROM orders"), "100 100");
        assert_eq!(
            (shop.world.redis.ask::<i32>("GET kill_num"), shop.world.stock()),
            (0, "0".into())
        );
    }
}

/// ab sends one body, so this is one user pressing the button 3,000 times.
#[test]
fn the_flash_sale_stands_up_to_apache_bench() {
    let shop = Shop::flash_sale(Engine::MySql);
    let mut ab = Command::new("ab");
    ab.args([
        "-c",
        "50",
        "-n",
        "3000",
        "-l",
        "-H",
        &format!("Authorization: Bearer {}", shop.runner.token),
        "-p",
    ]);
    ab.arg(shop.runner.write("user", "1111"))
        .arg(format!("{}/v1/tenants/default/queues/seckill-admit/jobs?wait=true", shop.runner.url));

    let report = output(&mut ab).split_whitespace().collect::<Vec<_>>().join(" ");

    assert_says(&report, &["Complete requests: 3000 Failed requests: 0 Total"]);
    shop.runner.until_done("seckill-fulfil", 1);
    assert_eq!(shop.world.redis.ask::<i32>("GET kill_num"), 99);
}

fn orders_take_stock_and_give_it_back(engine: Engine) {
    let shop = Shop::open(World::new(engine), &["place-order"]);
    shop.sql("INSERT INTO stock VALUES (1, 20), (2, 40), (3, 1)");
    shop.configure("place-order", "pay-within", "10s");
    let items = json!([
        { "product_id": "2", "quantity": "20", "price": 0.1 },
        { "product_id": 1, "quantity": 10, "price": "19.99" },
    ]);
    let place =
        |order: Value| serde_json::from_str::<Value>(&shop.ask("place-order", order).1).unwrap();

    let answers = [json!(1001), json!(null), json!("third")]
        .map(|id| place(json!({ "order_id": id, "user_id": "7", "items": items })));
    assert_eq!(answers[0], json!({ "status": "placed", "order_id": "1001" }));
    assert_eq!(
        (answers[1]["order_id"].as_str().unwrap().len(), &answers[2]),
        (36, &json!({ "status": "out-of-stock" }))
    );
    assert_eq!(shop.sql("SELECT quantity FROM stock ORDER BY product_id"), "0, 0, 1");
    assert_eq!(shop.sql("SELECT COUNT(*) FROM orders WHERE amount = 201.90"), "2");
    let last_unit = json!([{ "product_id": 3, "quantity": 1, "price": 5 }]);
    place(json!({ "order_id": "paid", "user_id": 7, "items": last_unit }));
    shop.sql("UPDATE orders SET status = 'paid' WHERE order_id = 'paid'");
    shop.kill_after("place-order", 4);

    shop.runner.until_done("cancel-order", 3);
    assert_eq!(shop.sql("SELECT quantity FROM stock ORDER BY product_id"), "20, 40, 0");
    assert_eq!(shop.sql("SELECT status FROM orders ORDER BY status"), "cancelled, cancelled, paid");

    let item = |quantity: i32, price: &str| json!([{ "product_id": 1, "quantity": quantity, "price": price }]);
    for (id, items) in
        [("a", json!([])), ("b", item(-1, "1")), ("c", item(1, "0.001")), ("1001", item(1, "1"))]
    {
        assert_eq!(
            shop.ask("place-order", json!({ "order_id": id, "user_id": 7, "items": items })).0,
            422,
            "{id}"
        );
    }
    assert_eq!(shop.runner.queue("place-order")["dead"], 4);
}

fn a_promotion_loses_no_order_and_no_payment(engine: Engine) {
    let shop = Shop::open(World::new(engine), &["record-order", "confirm-payment"]);
    let order = |id: &str, name: &str| {
        let order =
            json!({ "order_id": id, "name": name, "price": 9.9, "date": "2020-01-01 10:00:00" });
        shop.world.redis.call::<()>(("LPUSH", "order:temp:list", order.to_string()));
    };
    let pay = |id: &str| {
        shop.world.redis.call::<()>((
            "RPUSH",
            "order:paid:list",
            json!({ "order_id": id }).to_string(),
        ))
    };
    let name = "O'Brien\"); DROP TABLE orders; --";

    pay("HD0");
    eventually(|| shop.runner.queue("confirm-payment")["failed"] != 0, true);
    // Between the order's commit and its ack, a payment would find no cancellation to call off.
    shop.runner.duly(&["pause", "confirm-payment"]);
    eventually(|| shop.runner.counts("confirm-payment")[1], 0);
    (0..200).for_each(|n| order(&format!("HD{n}"), name));
    shop.kill_after("record-order", 20);
    shop.runner.until_done("record-order", 200);
    shop.runner.duly(&["resume", "confirm-payment"]);
    shop.runner.until_done("confirm-payment", 1);
    assert_eq!(
        shop.sql("SELECT name, status FROM orders WHERE order_id = 'HD0' AND amount = 9.90"),
        format!("{name} paid")
    );
    assert_eq!(shop.world.redis.ask::<String>("HGET order:temp:list:HD1 price"), "9.90");
    assert!((800..=900).contains(&shop.world.redis.ask::<u32>("TTL order:temp:list:HD1")));
    assert_eq!(shop.runner.counts("cancel-order")[0], 199);

    order("HD1", name);
    order("HD1", "someone else");
    eventually(|| shop.runner.counts("record-order"), [0, 0, 1, 201]);

    shop.configure("record-order", "pay-within", "100ms");
    shop.configure("record-order", "grace", "100ms");
    order("late", name);
    eventually(|| shop.sql("SELECT status FROM orders WHERE order_id = 'late'"), "cancelled");
    shop.sql("UPDATE orders SET user_id = 7 WHERE order_id = 'HD2'");
    ["late", "late", "HD2", "HD2"].into_iter().for_each(pay);
    shop.runner.until_done("confirm-payment", 5);
    assert_eq!(shop.sql("SELECT status FROM orders WHERE order_id = 'late'"), "refund-due");
    assert_eq!(
        ["order:refund:list", "user:7:messages"].map(|list| shop.world.redis.list(list)),
        [["late"], ["Order HD2 is paid."]]
    );
}

#[test]
fn a_payment_racing_a_cancellation_never_leaves_an_order_paid_and_restocked() {
    let shop = Shop::open(World::new(Engine::MySql), &["confirm-payment"]);
    shop.world.unpaid_orders(1000);

    for first in (1..=1000).step_by(10) {
        let jobs = |payload: fn(u32) -> String| {
            Vec::from_iter((first..first + 10).map(|id| json!({ "payload": payload(id) })))
        };
        let mut race = [
            ("confirm-payment", jobs(|id| json!({ "order_id": id }).to_string())),
            ("cancel-order", jobs(|id| id.to_string())),
        ];
        race.rotate_left(first as usize / 10 % 2);
        race.into_iter().for_each(|(queue, jobs)| shop.runner.enqueue_all(queue, jobs));
    }
    shop.kill_after("cancel-order", 100);

    ["confirm-payment", "cancel-order"]
        .iter()
        .for_each(|queue| shop.runner.until_done(queue, 1000));
    let [paid, refunded] = ["paid", "refund-due"].map(|status| {
        shop.world.db().run(&format!("SELECT 1 FROM orders WHERE status = '{status}'")).len()
    });
    assert!(
        paid > 0 && refunded > 0 && paid + refunded == 1000,
        "{paid} paid, {refunded} refunded"
    );
    assert_eq!(
        (shop.world.stock(), shop.world.redis.list("order:refund:list").len()),
        ((10 + 2 * refunded).to_string(), refunded)
    );
}

fn each_committed_row_is_one_mail(engine: Engine) {
    let server = SmtpServer::start(None);
    let world = World::new(engine).with_tenant(&server.setting());
    world.db().run("CREATE TABLE queue (id BIGINT PRIMARY KEY, message TEXT)");
    let shop = Shop::open(world, &["send-email"]);
    let row = |id: u32, to: &str| {
        format!("({id}, '{}')", json!({ "to": to, "subject": "Hello", "body": "Thanks" }))
    };
    let rows = (0..100)
        .map(|n| row(n, &format!("user{n}@example.org")))
        .chain([row(100, "nobody@example.org"), "(101, 'not JSON')".into()]);

    shop.sql(&format!("INSERT INTO queue VALUES {}", Vec::from_iter(rows).join(", ")));
    shop.kill_after("send-email", 10);

    eventually(|| shop.runner.counts("send-email"), [0, 0, 2, 100]);
    // A mail that the killed runner had just sent comes again, under the same Message-ID.
    let identity = |mail: &Value| {
        let id = mail["text"]
            .as_str()
            .unwrap()
            .lines()
            .find(|line| line.starts_with("Message-ID"))
            .unwrap();
        format!("{} {id}", mail["to"])
    };
    assert_eq!(
        server.inbox().iter().map(identity).collect::<std::collections::HashSet<_>>().len(),
        100
    );
}
