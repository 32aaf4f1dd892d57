//! When jobs run, in what order, and what an operator can do to them.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn push(list: &str, value: impl ToString) -> Value {
    json!({ "write": ["RPUSH", list, value.to_string()] })
}

#[test]
fn a_handler_sees_its_job_and_its_settings() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "attempts = 7\n[config]\ngreeting = 'hello'");
    let steps =
        json!(["job", { "config": "greeting" }, { "config": "other" }, { "log": "a line" }]);

    let id = runner.enqueue("probe?key=k&lane=l", &steps);

    let job = runner.job_when(&id, "done");
    let result: Value = serde_json::from_str(job["result"].as_str().unwrap()).unwrap();
    let seen =
        ["id", "queue", "key", "lane", "attempt", "max_attempts"].map(|field| &result[0][field]);
    assert_eq!(json!(seen), json!([id, "probe", "k", "l", 1, 7]));
    assert_eq!((&result[1], &result[2]), (&json!("hello"), &Value::Null));
    assert_eq!(job["history"][0]["log"], json!([{ "level": "info", "message": "a line" }]));
    assert_says(runner.process.log(), &["a line"]);
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn a_delayed_job_is_never_early() {
    let world = World::without_database();
    let runner = world.runner();
    let steps = json!(["job"]);
    runner.deploy(
        "probe",
        &format!("[config]\nsteps = '{steps}'\n[[sources]]\nkind = 'sorted-set'\nkey = 'due'"),
    );
    let second = world.redis.now_ms() / 1000 + 2;

    for fraction in ["001", "500", "999"] {
        runner.enqueue(&format!("probe?at={second}.{fraction}"), fraction);
        world.redis.run(&format!("ZADD due {second}.{fraction} {fraction}"));
    }

    runner.until_done("probe", 6);
    for job in runner.json(&["jobs", "probe"])["jobs"].as_array().unwrap() {
        let due: u64 = format!("{second}{}", job["payload"].as_str().unwrap()).parse().unwrap();
        let seen: Value = serde_json::from_str(job["result"].as_str().unwrap()).unwrap();
        let started = seen[0]["now_ms"].as_u64().unwrap();
        assert_eq!(seen[0]["due_ms"], due);
        assert!((due..due + 5000).contains(&started), "due at {due}, started at {started}");
    }
}

#[test]
fn concurrency_holds_across_runners() {
    let world = World::without_database();
    let (runner, _other) = (world.runner(), world.runner());
    runner.deploy("probe", "concurrency = 3");
    let count =
        |step: &str, command: &str| json!({ "write-now": [step, [], [[command, "inside"]]] });
    let steps = json!([
        count("in", "INCR"),
        { "gate": "go" },
        { "wasi": { "sleep": 5 } },
        count("out", "DECR"),
    ]);

    runner.enqueue_all("probe", vec![json!({ "payload": steps.to_string() }); 40]);

    eventually(|| world.redis.ask::<Option<u32>>("GET inside"), Some(3));
    world.redis.run("SET go 1");
    runner.until_done("probe", 40);
    for job in runner.json(&["jobs", "probe"])["jobs"].as_array().unwrap() {
        let seen: Value = serde_json::from_str(job["result"].as_str().unwrap()).unwrap();
        assert!(seen[0][0].as_u64().unwrap() <= 3, "{seen}");
    }
}

#[test]
fn a_concurrency_of_one_keeps_the_order_through_retries() {
    let world = World::without_database();
    let (runner, _other) = (world.runner(), world.runner());
    runner.deploy("probe", "concurrency = 1\nbackoff = '20ms'");
    let job = |n: u32| {
        let stumble = json!({ "on": [u32::from(n % 10 == 3), { "retry": ["not yet", null] }] });
        json!({ "payload": json!([stumble, push("order", n)]).to_string() })
    };

    runner.enqueue_all("probe", (0..100).map(job));

    runner.until_done("probe", 100);
    assert_eq!(world.redis.list("order"), Vec::from_iter((0..100).map(|n| n.to_string())));
    assert_eq!(runner.queue("probe")["failed"], 10);
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn follow_ups_exist_only_if_their_job_completes() {
    let world = World::without_database();
    let runner = world.probe();
    runner.deploy("next", "");
    let follow_up =
        |value| json!({ "enqueue": { "queue": "next", "payload": [push("seen", value)] } });

    runner
        .probe_error("probe", json!([follow_up("lost"), push("seen", "lost"), { "fatal": "no" }]));
    let later = json!({
        "enqueue": { "queue": "next", "after_ms": 3_600_000, "key": "k", "metadata": [["a", "b"]] },
    });
    let ids = runner.probe("probe", json!([follow_up("kept"), later]));

    runner.job_when(ids[0].as_str().unwrap(), "done");
    assert_eq!(world.redis.list("seen"), ["kept"]);
    let later = ids[1].as_str().unwrap();
    assert_eq!(runner.job_when(later, "waiting")["metadata"], json!({ "a": "b" }));
    runner.probe("probe", json!([{ "cancel": ["next", "k"] }]));
    assert_eq!(runner.job(later)["state"], "cancelled");
}

#[test]
fn a_paused_queue_keeps_its_jobs_and_leaves_its_sources_alone() {
    let world = World::without_database();
    let runner = world.probe();
    runner.deploy("held", "[[sources]]\nkind = 'list'\nkey = 'in'\npush = 'right'");
    runner.duly(&["pause", "held"]);

    runner.enqueue("held", "[]");
    world.redis.run("RPUSH in []");
    runner.probe("probe", json!([{ "wasi": { "sleep": 200 } }]));

    assert_eq!((runner.counts("held"), world.redis.list("in").len()), ([1, 0, 0, 0], 1));
    runner.duly(&["resume", "held"]);
    runner.until_done("held", 2);
}

#[test]
fn cancel_and_purge_remove_jobs_and_say_why_when_they_cannot() {
    let world = World::without_database();
    let runner = world.probe();
    let [cancelled, purged] = [(); 2].map(|()| runner.enqueue("probe?in=1h", "x".repeat(10_000)));
    let running = runner.enqueue("probe", json!([push("seen", "x"), "spin"]));
    let dead = runner.enqueue("probe", json!([{ "fatal": "no" }]));
    runner.job_when(&running, "running");
    runner.job_when(&dead, "dead");

    assert_says(runner.refused(&["purge", &running]), &["is running"]);
    assert_says(runner.refused(&["cancel", &dead]), &["is dead"]);
    assert_says(runner.refused(&["retry", &purged]), &["is waiting", "retry takes dead jobs"]);
    assert_says(runner.duly(&["cancel", &cancelled, &running]), &["unless it commits first"]);
    runner.duly(&["purge", &purged, &dead]);

    runner.job_when(&running, "cancelled");
    assert_eq!(runner.job(&cancelled)["state"], "cancelled");
    assert_says(runner.refused(&["job", &purged]), &["there is no job"]);
    assert_says(runner.refused(&["cancel", &cancelled]), &["has finished"]);
    assert_eq!((runner.counts("probe"), world.redis.list("seen").len()), ([0; 4], 0));
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn finished_jobs_and_dead_letters_are_kept_within_bounds() {
    let world = World::without_database().with_tenant("dead-retention = '30d'");
    let mut runner = world.probe();
    let dead = [30, 1].map(|days_later| {
        let id = runner.enqueue("probe", json!([{ "fatal": "no" }]));
        runner.job_when(&id, "dead");
        world.redis.advance_clock(days_later * DAY);
        id
    });
    runner.enqueue_all("probe", vec![json!({ "payload": "[]" }); 1200]);
    eventually(|| runner.counts("probe"), [0, 0, 2, 1200]);
    assert_eq!(world.redis.ask::<u32>("LLEN duly:{default}:default:probe:finished"), 1000);

    runner.restart();

    eventually(|| runner.counts("probe"), [0, 0, 1, 1200]);
    assert_eq!(runner.job(&dead[1])["state"], "dead");
}

#[test]
fn sigterm_stops_claims_and_lets_running_attempts_finish() {
    let world = World::without_database();
    let mut runner = world.probe();
    let running = runner.enqueue("probe", json!([{ "gate": "go" }, push("seen", "first")]));
    runner.job_when(&running, "running");

    runner.process.signal(Signal::TERM);
    eventually(|| runner.http("GET", "/readyz", "").0, 503);
    runner.enqueue("probe", json!([push("seen", "second")]));
    world.redis.run("SET go 1");

    assert!(runner.process.wait().success());
    assert_eq!(world.redis.list("seen"), ["first"]);
    world.runner().until_done("probe", 2);
}
