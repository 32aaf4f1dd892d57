//! Handlers that fail, and the dead letters that they leave.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn retries_back_off_and_the_dead_letter_keeps_every_attempt() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "attempts = 3\nbackoff = '100ms'");

    let id = runner.enqueue(
        "probe",
        json!([{ "log": "trying" }, { "read": ["GET", "word"] }, { "retry": ["no luck", null] }]),
    );

    let job = runner.job_when(&id, "dead");
    let history = job["history"].as_array().unwrap();
    for (attempt, number) in history.iter().zip(1..) {
        assert_eq!(
            json!([attempt["attempt"], attempt["version"], attempt["error"]]),
            json!([number, 1, "no luck"])
        );
        assert_eq!(attempt["log"][0]["message"], "trying");
    }
    let at = |attempt: &Value| {
        attempt["at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
    };
    let gaps: Vec<_> = history.windows(2).map(|pair| at(&pair[1]) - at(&pair[0])).collect();
    assert!(gaps.len() == 2 && gaps[0] >= 100 && gaps[1] >= 200, "{gaps:?}");
    assert_says(runner.duly(&["jobs", "probe", "--state", "dead"]), &[&id, "no luck"]);
}

#[test]
fn by_default_a_job_has_20_attempts_and_its_backoff_doubles_from_a_second_to_an_hour() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "");
    let id = runner.enqueue("probe", json!([{ "retry": ["no luck", null] }]));
    let ms =
        |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();

    // The first retries come by themselves, and perhaps before the test has seen their wait.
    for attempts in 1..20 {
        let job = until("the attempt to fail", || {
            let job = runner.job(&id);
            (job["state"] == "waiting" && job["attempts"].as_u64() >= Some(attempts)).then_some(job)
        });
        let last = job["history"].as_array().unwrap().last().unwrap();
        let least = (1000 << (last["attempt"].as_u64().unwrap() - 1)).min(3_600_000);
        let most = (least + least / 4).min(3_600_000) + BUSY_MACHINE_MARGIN.as_millis() as i64;
        let delay = ms(&job["due"]) - ms(&last["at"]);
        assert!((least..=most).contains(&delay), "{delay} ms after {last}");
        if job["attempts"] == attempts {
            let left = (ms(&job["due"]) as u64).saturating_sub(world.redis.now_ms());
            world.redis.advance_clock(SECOND * left.div_ceil(1000) as u32);
        }
    }

    assert_eq!(runner.job_when(&id, "dead")["attempts"], 20);
}

#[test]
fn a_dead_job_runs_again_on_the_fixed_version() {
    let world = World::without_database();
    let runner = world.runner();
    let steps = |steps: Value| format!("[config]\nsteps = '{steps}'");
    runner.deploy("probe", &steps(json!([{ "fatal": "a bug" }])));
    let ids =
        ["a", "b", "c"].map(|payload| runner.enqueue(&format!("probe?key={payload}"), payload));
    eventually(|| runner.counts("probe"), [0, 0, 3, 0]);

    runner.deploy("probe", &steps(json!([])));
    runner.duly(&["retry", &ids[0]]);
    assert_eq!(runner.duly(&["retry", "--queue", "probe", "--key", "b"]), "1 job retried");
    assert_eq!(runner.duly(&["retry", "--queue", "probe", "--state", "dead"]), "1 job retried");

    runner.until_done("probe", 3);
    assert_says(runner.duly(&["job", &ids[0]]), &["done", "attempt 1, version 1", "a bug"]);
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn a_panic_a_trap_and_each_limit_give_their_cause() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "attempts = 1\nmemory = '8MiB'");
    runner.deploy("brief", "attempts = 1\ntimeout = '200ms'");

    assert_says(
        runner.probe_error("probe", json!([{ "panic": "order 7 is odd" }])),
        &["order 7 is odd", "lib.rs"],
    );
    assert_says(
        runner.probe_error("probe", json!(["recurse"])),
        &["call stack exhausted", "`max-stack`"],
    );
    assert_says(runner.probe_error("probe", json!(["allocate"])), &["`memory` limit is 8.0 MiB"]);
    assert_says(runner.probe_error("brief", json!(["spin"])), &["`timeout` of 200ms"]);
    assert_says(
        runner.probe_error("brief", json!([{ "wasi": { "sleep": 600_000 } }])),
        &["`timeout` of 200ms"],
    );
}

#[test]
fn wasi_works_and_grants_nothing() {
    let world = World::without_database();
    let runner = world.probe();
    let steps = json!([
        { "wasi": "grants" }, { "wasi": { "random": 16 } }, { "wasi": "clock" },
        { "wasi": { "stdout": "one\ntw" } }, { "wasi": { "stdout": "o\n" } }, { "wasi": { "stderr": "three" } },
    ]);

    let (first, second) = (runner.probe("probe", steps.clone()), runner.probe("probe", steps));

    assert_eq!(
        first[0],
        json!({ "environment": 0, "folders": 0, "tcp": false, "udp": false, "dns": false })
    );
    assert_ne!(first[1], second[1]);
    assert!(first[2].as_u64().unwrap().abs_diff(world.redis.now_ms() / 1000) < 100);
    let log = runner.json(&["jobs", "probe"])["jobs"][0]["history"][0]["log"].clone();
    assert_eq!([0, 1, 2].map(|line| log[line]["message"].clone()), ["one", "two", "three"]);
}

#[test]
fn a_payload_that_can_never_work_is_dead_at_once() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy_example("send-message");
    assert_says(
        runner.refused(&["enqueue", "send-message", "seven", "--wait"]),
        &["cannot read the payload \"seven\""],
    );
    assert_eq!(runner.queue("send-message")["failed"], 1);
}

#[test]
fn jobs_that_each_fit_their_timeout_do_not_run_out_of_it_together() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "attempts = 1\ntimeout = '1s'");
    let cores = std::thread::available_parallelism().unwrap().get().min(4);
    let steps = json!([{ "times": [40_000, "job"] }]);

    runner.enqueue_all("probe", vec![json!({ "payload": steps.to_string() }); 50 * cores]);

    runner.until_done("probe", 50 * cores as u64);
}
