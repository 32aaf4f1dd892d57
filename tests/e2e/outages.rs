//! Servers that go away, fill up or lose data. None of it may cost a job an attempt.

use std::{
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::*;

crate::on_each_server!(
    the_database_is_down_for_a_while,
    a_deadlock_is_retried_at_once,
    a_deadline_in_any_statement_leaves_a_clean_connection,
);

fn add(product: u32) -> Value {
    json!({ "execute": ["UPDATE stock SET quantity = quantity + 2 WHERE product_id = ?", [product]] })
}

fn jobs(count: usize, steps: Value) -> Vec<Value> {
    vec![json!({ "payload": steps.to_string() }); count]
}

fn the_database_is_down_for_a_while(engine: Engine) {
    let mut world = World::new(engine).with_lease("1s");
    world.unpaid_orders(1);
    let runner = world.probe();
    runner.deploy("no-sql", "attempts = 1");
    runner.enqueue_all("probe", jobs(20, json!([add(1), { "gate": "go" }, add(1)])));
    eventually(|| runner.counts("probe")[1], 20);

    world.db_mut().stop();
    world.redis.run("SET go 1");
    runner.enqueue_all("probe", jobs(20, json!([add(1), add(1)])));

    eventually(|| runner.counts("probe"), [40, 0, 0, 0]);
    assert_says(runner.duly(&["status"]), &["The database is unavailable"]);
    assert_eq!(runner.probe("no-sql", json!([])), json!([]));
    world.db_mut().restart();
    runner.until_done("probe", 40);
    assert_eq!(world.stock(), "170");
    let log = runner.process.log();
    assert_eq!(
        ["database is unavailable", "database is back", "hunter2"]
            .map(|text| log.matches(text).count()),
        [1, 1, 0]
    );
}

fn a_deadlock_is_retried_at_once(engine: Engine) {
    let world = World::new(engine);
    world.db().run("INSERT INTO stock VALUES (1, 10), (2, 10)");
    let runner = world.runner();
    runner.deploy("probe", "attempts = 1\nbackoff = '1h'");

    for (mine, theirs) in [(1, 2), (2, 1)] {
        let signal = json!({ "write-now": ["s", [], [["SET", format!("locked-{mine}"), "1"]]] });
        runner.enqueue(
            "probe",
            json!([add(mine), signal, { "gate": format!("locked-{theirs}") }, add(theirs)]),
        );
    }

    runner.until_done("probe", 2);
    assert_eq!(world.db().run("SELECT quantity FROM stock"), ["14", "14"]);
    assert_says(runner.json(&["jobs", "probe"]).to_string().to_lowercase(), &["deadlock"]);
}

fn a_deadline_in_any_statement_leaves_a_clean_connection(engine: Engine) {
    let world = World::new(engine).with_tenant("max-db-connections = 1");
    world.unpaid_orders(1);
    let proxy = Proxy::to(world.db().port);
    let runner = world.runner_via(None, Some(proxy.port));
    runner.deploy("probe", "timeout = '300ms'\nbackoff = '10ms'");
    let (begin, commit) =
        if engine == Engine::MySql { ("XA START", "XA COMMIT") } else { ("BEGIN", "COMMIT;") };

    for (text, stock) in [("UPDATE stock", "12"), (begin, "14"), (commit, "16")] {
        let delayed = proxy.trap(At::ReplyTo(text.into()), Then::Hold);
        let id = runner.enqueue("probe", json!([add(1)]));
        delayed.wait();
        sleep(Duration::from_millis(800));
        delayed.release();

        runner.job_when(&id, "done");
        assert_eq!(world.db().one("SELECT quantity FROM stock FOR UPDATE NOWAIT"), stock);
        assert_eq!(
            runner.probe("probe", json!([{ "query": ["SELECT 7", []] }]))[0]["rows"],
            json!([[7]])
        );
    }
}

#[test]
fn redis_is_down_for_longer_than_a_lease() {
    let mut world = World::without_database().with_lease("2s");
    let (runner, _other) = (world.probe(), world.runner());
    let push = json!({ "write": ["RPUSH", "seen", "$id"] });
    for steps in [
        json!([{ "wasi": { "sleep": 1000 } }, push]),
        json!([{ "wasi": { "sleep": 8000 } }, push]),
        json!([{ "gate": "go" }, push]),
    ] {
        runner.enqueue_all("probe", jobs(5, steps));
    }
    eventually(|| runner.counts("probe")[0], 0);

    world.redis.process.kill();
    eventually(|| runner.http("GET", "/readyz", "").0, 503);
    assert_eq!(runner.http("POST", "queues/probe/jobs", "[]").0, 503);
    sleep(Duration::from_secs(5));
    world.redis.restart();
    world.redis.run("SET go 1");

    runner.until_done("probe", 15);
    assert_eq!(world.redis.list("seen").len(), 15);
    runner.until_logged("Redis is back");
    assert_eq!(runner.process.log().matches("Redis is unreachable").count(), 1);
}

/// The longest timeout on an idle runner's connections is 5 s.
fn resumes_within(bound: Duration, outage: impl FnOnce(&mut World, &Proxy, &dyn Fn())) {
    let mut world = World::without_database();
    let proxy = Proxy::to(world.redis.port);
    let runner = world.runner_via(Some(proxy.port), None);
    runner.deploy("probe", "[[sources]]\nkind = 'list'\nkey = 'in'\npush = 'right'");
    runner.probe("probe", json!([]));

    outage(&mut world, &proxy, &|| {
        eventually(|| runner.http("GET", "/readyz", "").0, 503);
        sleep(Duration::from_secs(15));
        assert_eq!(runner.http("GET", "/readyz", "").0, 503);
    });

    let back = Instant::now();
    world.redis.call::<()>(("RPUSH", "in", r#"[{"write": ["SET", "ran", "1"]}]"#));
    eventually(|| world.redis.ask::<bool>("EXISTS ran"), true);
    assert_within(bound, back);
    eventually(|| runner.http("GET", "/readyz", "").0, 200);
}

#[test]
fn an_idle_runner_resumes_after_redis_was_stopped() {
    resumes_within(SECOND, |world, _, meanwhile| {
        world.redis.process.kill();
        meanwhile();
        world.redis.restart();
    });
}

#[test]
fn an_idle_runner_resumes_after_its_traffic_was_swallowed() {
    resumes_within(10 * SECOND, |_, proxy, meanwhile| {
        proxy.swallow(true);
        meanwhile();
        proxy.swallow(false);
    });
}

#[test]
fn damaged_records_are_reported_and_the_queue_keeps_moving() {
    let world = World::without_database();
    let runner = world.probe();
    runner.duly(&["pause", "probe"]);
    runner.enqueue_all("probe", jobs(12, json!([])));
    let key = "duly:{default}:default:probe:waiting";
    let members: Vec<Vec<u8>> = world.redis.ask(&format!("ZRANGE {key} 0 -1"));
    let with_byte = |member: &[u8], at: usize| [&member[..at], &[200], &member[at + 1..]].concat();
    let damaged = [
        (0, members[0][..20].to_vec()),
        (4, with_byte(&members[4], 30)),
        (8, with_byte(&members[8], 37)),
    ];
    for (index, member) in damaged {
        world.redis.call::<()>(("ZREM", key, &members[index]));
        world.redis.call::<()>(("ZADD", key, 0, member));
    }

    runner.duly(&["resume", "probe"]);

    eventually(|| runner.counts("probe"), [0, 0, 3, 9]);
    assert_says(
        runner.duly(&["jobs", "probe", "--state", "dead"]),
        &["is damaged", "cannot be read"],
    );
}

#[test]
fn a_redis_that_would_evict_jobs_is_refused() {
    let world = World::without_database();
    world.redis.run("CONFIG SET maxmemory-policy allkeys-lru");
    let complaint = Setup::with_config(&world.config(None, None)).refused(&[
        "serve",
        "--listen",
        "127.0.0.1:0",
    ]);
    assert_says(complaint, &["allkeys-lru", "noeviction"]);
}

#[test]
fn a_full_redis_refuses_new_jobs_whole_and_still_drains() {
    let world = World::without_database();
    let runner = world.probe();
    runner.enqueue_all(
        "probe",
        vec![json!({ "payload": r#"[{"write": ["INCR", "n"]}]"#, "in": "2s" }); 10],
    );
    world.redis.run("CONFIG SET maxmemory 1");

    let (status, answer) =
        runner.http("POST", "queues/probe/jobs?key=k&lane=l", "x".repeat(10_000));

    assert_says(format!("{status} {answer}"), &["507", "Redis is full"]);
    runner.until_done("probe", 10);
    assert_eq!(world.redis.ask::<u32>("GET n"), 10);
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn skewed_clocks_shift_no_delay_and_break_no_lease() {
    let world = World::without_database().with_lease("1s");
    let library =
        output(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]));
    let [ahead, behind] = ["+120s", "-120s"].map(|offset| {
        let mut setup = Setup::with_config(&world.config(None, None));
        let faked =
            [("LD_PRELOAD", library.trim()), ("FAKETIME", offset), ("DONT_FAKE_MONOTONIC", "1")];
        setup.environment.extend(faked.map(|(name, value)| (name.into(), value.into())));
        setup.serve()
    });
    ahead.deploy("probe", "attempts = 1");

    let before = world.redis.now_ms();
    let steps = json!(["job", { "wasi": "clock" }, { "wasi": { "sleep": 2500 } }]);
    let ids = [&ahead, &behind].map(|runner| runner.enqueue("probe?in=3s", &steps));

    for id in ids {
        let seen: Value =
            serde_json::from_str(behind.job_when(&id, "done")["result"].as_str().unwrap()).unwrap();
        let started = seen[0]["now_ms"].as_u64().unwrap();
        assert!(
            (3000..30_000).contains(&(started - before)),
            "it started after {} ms",
            started - before
        );
        assert!(
            seen[1].as_u64().unwrap().abs_diff(started / 1000) > 100,
            "the clock was not skewed"
        );
    }
}

#[test]
fn a_deadline_that_passes_while_redis_is_silent_costs_no_attempt() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "attempts = 1\ntimeout = '2s'");
    let id = runner.enqueue("probe", json!([{ "gate": "go" }]));
    runner.job_when(&id, "running");

    world.redis.process.signal(rustix::process::Signal::STOP);
    sleep(Duration::from_secs(3));
    world.redis.process.signal(rustix::process::Signal::CONT);
    world.redis.run("SET go 1");

    runner.until_done("probe", 1);
}

#[test]
fn a_damaged_record_does_not_block_its_lane() {
    let world = World::without_database();
    let runner = world.probe();
    runner.duly(&["pause", "probe"]);
    runner.enqueue_all("probe", vec![json!({ "payload": "[]", "lane": "l" }); 3]);
    let key = "duly:{default}:default:probe:waiting";
    let (mut first, _): (Vec<u8>, f64) = world.redis.ask(&format!("ZPOPMIN {key}"));
    first[30] = 200;
    world.redis.call::<()>(("ZADD", key, 0, first));

    runner.duly(&["resume", "probe"]);

    eventually(|| runner.counts("probe"), [0, 0, 1, 2]);
}

#[test]
fn a_runner_whose_redis_came_back_empty_says_so_and_serves_the_next_deploy() {
    let mut world = World::without_database();
    world.redis = RedisServer::with(&[]);
    let runner = world.probe();
    runner.probe("probe", json!([]));

    world.redis.restart();

    runner.until_logged("the handlers and their jobs are gone");
    runner.deploy("probe", "");
    runner.probe("probe", json!([]));
}
