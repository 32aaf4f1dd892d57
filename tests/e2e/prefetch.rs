//! Jobs that run in order start before Redis has heard that the one before them has ended.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::*;

crate::on_each_engine!(a_job_that_is_cancelled_before_its_handover_leaves_no_row_and_no_gap);

const IN_ORDER: &str = "concurrency = 1\nbackoff = '5ms'\n";

fn push(name: &str) -> Value {
    json!({ "write": ["RPUSH", "ran", name] })
}

/// How a job comes to be next in line.
#[derive(Clone, Copy)]
enum Order {
    Queue,
    Lane,
    SortedSet,
}

/// A runner whose first job has succeeded, and whose ack with the handover to the second is held up.
struct Scene {
    world: World,
    runner: Runner,
    handover: Arc<Trap>,
    /// The second job's key, and its member in the source.
    key: String,
    item: String,
    redis: Proxy,
}

impl Scene {
    fn new(world: World, order: Order, second: Value, at: fn(String) -> At, then: Then) -> Self {
        let redis = Proxy::to(world.redis.port);
        let runner = world.runner_via(Some(redis.port), None);
        // Otherwise the first reply to an ack would only ask for the script.
        world.redis.script("complete");
        let (manifest, lane) = match order {
            Order::Queue => (IN_ORDER.into(), None),
            Order::Lane => (String::new(), Some("lane")),
            Order::SortedSet => {
                (format!("{IN_ORDER}[[sources]]\nkind = 'sorted-set'\nkey = 'in'"), None)
            }
        };
        runner.deploy("probe", &manifest);
        // A handover needs the first job to be quick, which on a busy machine can take some tries.
        for round in 1..100 {
            let key = format!("second-{round}.");
            let first = json!([push("first")]).to_string();
            let item = json!([{ "config": key }, second, push("second")]).to_string();
            runner.duly(&["pause", "probe"]);
            match order {
                Order::SortedSet => world.redis.call(("ZADD", "in", 1, first, 2, &item)),
                _ => runner.enqueue_all(
                    "probe",
                    [
                        json!({ "payload": first, "lane": lane }),
                        json!({ "payload": item, "lane": lane, "key": key }),
                    ],
                ),
            }
            let handover = redis.trap(at(key.clone()), then);
            world.redis.run("HDEL duly:{default}:default:probe:meta paused");
            let is_done = || world.redis.list("ran").len() == 2 && !handover.has_sprung();
            until("a handover, or both jobs", || {
                (handover.has_sprung() || is_done()).then_some(())
            });
            if handover.has_sprung() {
                return Self { world, runner, handover, key, item, redis };
            }
            world.redis.run("DEL ran");
        }
        panic!("no job was prefetched");
    }

    fn held(world: World, order: Order, second: Value) -> Self {
        Self::new(world, order, second, At::Request, Then::Hold)
    }

    fn cancel_second(&self) {
        let holders = "duly:{default}:default:probe:holders";
        let id: Vec<u8> = self.world.redis.call(("HGET", holders, format!("key{}", self.key)));
        self.world.redis.cancel("probe", &hex::encode(id));
    }

    /// Lets the handover through, and expects these jobs to have run when the queue is empty.
    #[track_caller]
    fn ends_with(&self, expected: &[&str]) {
        self.handover.release();
        eventually(|| self.world.redis.list("ran"), expected);
        eventually(|| self.world.redis.leftovers(), [""; 0]);
        assert_eq!(self.world.redis.list("ran"), expected);
    }
}

fn a_job_that_is_cancelled_before_its_handover_leaves_no_row_and_no_gap(engine: Engine) {
    let world = World::new(engine);
    let id = match engine {
        Engine::MySql => "INT AUTO_INCREMENT",
        Engine::Sqlite => "INTEGER",
        _ => "SERIAL",
    };
    world.db().run(&format!("CREATE TABLE invoices (id {id} PRIMARY KEY, n INT)"));
    let insert = json!({ "execute": ["INSERT INTO invoices (n) VALUES (1)", []] });
    let scene = Scene::held(world, Order::Queue, insert.clone());

    scene.cancel_second();
    scene.ends_with(&["first"]);

    scene.runner.probe("probe", json!([insert]));
    // Each earlier try of the scene has made one row.
    let round = scene.key.trim_matches(|c: char| !c.is_ascii_digit());
    let found = scene.world.db().run("SELECT COUNT(*), MAX(id) FROM invoices");
    assert_eq!(found, [format!("{round} {round}")]);
}

#[test]
fn a_job_that_is_cancelled_before_its_handover_reaches_nobody() {
    let (web, relay) = (WebServer::start(&["200 OK"], None), SmtpServer::start(None));
    let url = format!("http://127.0.0.1:{}", web.port);
    for (order, step) in [
        (Order::Queue, json!({ "http": [url, ""] })),
        (Order::Lane, json!({ "mail": ["a@example.org", "Hello", []] })),
        (Order::Queue, json!({ "write-now": ["step", [], [["INCR", "now"]]] })),
        (Order::Lane, json!({ "log": "the second job ran" })),
    ] {
        let tenant = format!("http-hosts = [{url:?}]\n{}", relay.setting());
        let scene = Scene::held(World::without_database().with_tenant(&tenant), order, step);
        let seen = || {
            let logged = scene.runner.process.log().matches("the second job ran").count();
            let steps: Option<u32> = scene.world.redis.ask("GET now");
            (web.requests().len(), relay.inbox().len(), steps, logged)
        };
        let before = seen();

        stays(seen, before);
        scene.cancel_second();
        scene.ends_with(&["first"]);

        assert_eq!(seen(), before);
        assert_eq!(scene.runner.queue("probe")["failed"], 0);
    }
}

#[test]
fn until_its_handover_a_job_is_waiting_and_can_be_replaced_or_overtaken() {
    for (order, priority, replace, expected) in [
        (Order::Queue, 0, true, &["first", "third"][..]),
        (Order::Lane, 0, true, &["first", "third"]),
        (Order::Queue, 1, false, &["first", "third", "second"]),
        (Order::SortedSet, 1, false, &["first", "third", "second"]),
    ] {
        let scene = Scene::held(World::without_database(), order, json!("count"));
        let other = scene.world.runner();
        let waiting = u64::from(!matches!(order, Order::SortedSet));
        assert_eq!(other.counts("probe")[..2], [waiting, 1]);

        let third = json!({
            "payload": json!([push("third")]).to_string(), "priority": priority, "replace": replace,
            "key": replace.then_some(&scene.key), "lane": replace.then_some("lane"),
        });
        other.enqueue_all("probe", [third]);

        scene.ends_with(expected);
    }
}

#[test]
fn a_pause_stops_the_handover() {
    let scene = Scene::held(World::without_database(), Order::Lane, json!("count"));
    let other = scene.world.runner();

    other.duly(&["pause", "probe"]);
    scene.handover.release();

    eventually(|| other.counts("probe")[..2].to_vec(), [1, 0]);
    stays(|| scene.world.redis.list("ran"), ["first"]);
    other.duly(&["resume", "probe"]);
    scene.ends_with(&["first", "second"]);
}

#[test]
fn an_item_can_be_removed_from_its_source_until_its_handover() {
    let scene = Scene::held(World::without_database(), Order::SortedSet, json!("count"));

    assert_eq!(scene.world.redis.call::<u32>(("ZREM", "in", &scene.item)), 1);

    scene.ends_with(&["first"]);
}

#[test]
fn a_handover_whose_reply_is_lost_takes_place_once() {
    for order in [Order::Queue, Order::Lane, Order::SortedSet] {
        let read = json!({ "read": ["GET", "anything"] });
        let scene = Scene::new(World::without_database(), order, read, At::ReplyTo, Then::Cut);

        eventually(|| scene.world.redis.list("ran"), ["first", "second"]);
        scene.ends_with(&["first", "second"]);
        assert_eq!(scene.runner.queue("probe")["failed"], 0);
    }
}

#[test]
fn a_crash_costs_an_attempt_only_to_the_job_that_redis_has_as_running() {
    for (at, attempt) in [(At::Request as fn(_) -> _, 1), (At::ReplyTo, 2)] {
        // The read keeps the second job from ending in the same call that starts it.
        let read = json!({ "on": [1, { "read": ["GET", "anything"] }] });
        let world = World::without_database().with_lease("1s");
        let mut scene = Scene::new(world, Order::Queue, read, at, Then::Hold);

        scene.runner.process.kill();
        scene.redis.cut_all();
        let other = scene.world.runner();

        scene.ends_with(&["first", "second"]);
        let done = other.json(&["jobs", "probe", "--state", "done"]);
        let second = other.job(done["jobs"][0]["id"].as_str().unwrap());
        assert_eq!((&second["key"], &second["attempts"]), (&json!(scene.key), &json!(attempt)));
    }
}

#[test]
fn each_job_sees_the_writes_of_the_one_before_through_failures() {
    let world = World::without_database();
    let runners = [world.runner(), world.runner()];
    let source = |lines: &str| format!("{IN_ORDER}[[sources]]\nkey = 'in'\nkind = {lines}");
    for (name, manifest, add) in [
        ("queue", IN_ORDER.into(), None),
        ("lane", "backoff = '5ms'".into(), None),
        ("right", source("'list'\npush = 'right'"), Some("RPUSH")),
        ("left", source("'list'\npush = 'left'"), Some("LPUSH")),
        ("sorted", source("'sorted-set'"), Some("ZADD")),
    ] {
        runners[0].deploy(name, &manifest);
        let payloads = Vec::from_iter((0..600).map(|n: usize| {
            let mut steps = vec![json!({ "write": ["RPUSH", name, n.to_string()] })];
            match n % 50 {
                7 => steps.push(json!({ "on": [1, { "retry": ["once", null] }] })),
                // Too large to be kept in its record.
                19 => steps.push(json!({ "config": "x".repeat(5000) })),
                31..35 => {
                    let check = json!([["LLEN", name], "=", n]);
                    steps.insert(0, json!({ "write-now": ["seen", [check], [["INCR", "seen"]]] }));
                }
                _ => {}
            }
            json!(steps).to_string()
        }));

        match add {
            Some("ZADD") => world.redis.call(("ZADD", "in", Vec::from_iter((1..).zip(payloads)))),
            Some(push) => world.redis.call((push, "in", payloads)),
            None => {
                let lane = (name == "lane").then_some("one");
                let jobs = payloads.iter().map(|it| json!({ "payload": it, "lane": lane }));
                runners[1].enqueue_all(name, jobs);
            }
        }

        runners[0].until_done(name, 600);
        assert_eq!(world.redis.list(name), Vec::from_iter((0..600).map(|n| n.to_string())));
        assert_eq!(world.redis.ask::<u32>("GETDEL seen"), 48, "{name}");
        assert_eq!(runners[0].queue(name)["failed"], 12);
        runners[0].duly(&["undeploy", name]);
    }
}
