//! SIGTERM waits for about one `timeout`. Jobs that only queue for something are handed back.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::*;

/// Each job fits its timeout of 2 s, but all of them together take far longer than the test allows.
fn stops_in_time(world: &World, jobs: usize, slow: Value) {
    world.unpaid_orders(1);
    let mut runner = world.runner();
    runner.deploy("probe", "attempts = 1\ntimeout = '2s'");
    let set_steps = |runner: &Runner, first: &[Value]| {
        let restock = json!({ "execute": ["UPDATE stock SET quantity = quantity + 1", []] });
        let steps = Value::from_iter(first.iter().cloned().chain([restock]));
        runner.duly(&["config", "set", "probe", "steps", &steps.to_string()]);
    };
    set_steps(&runner, slow.as_array().unwrap());
    runner.enqueue_all("probe", vec![json!({ "payload": "" }); jobs]);
    until("the jobs to start", || (runner.counts("probe")[1] > 0).then_some(()));
    // The attempts that have begun keep their settings. Later ones only restock.
    set_steps(&runner, &[]);

    let signalled = Instant::now();
    runner.stop();

    assert_within(2 * SECOND, signalled);
    runner.restart();
    runner.until_done("probe", jobs as u64);
    assert_eq!(world.stock(), (10 + jobs).to_string());
}

#[test]
fn jobs_that_queue_for_a_connection_are_handed_back() {
    let world = World::new(Engine::Postgres).with_tenant("max-db-connections = 1");
    let slow = json!([{ "query": ["SELECT 1", []] }, { "wasi": { "sleep": 500 } }]);
    stops_in_time(&world, 60, slow);
}

#[test]
fn jobs_that_queue_for_sqlite_are_handed_back() {
    let slow = json!([{ "query": ["SELECT 1", []] }, { "wasi": { "sleep": 500 } }]);
    stops_in_time(&World::new(Engine::Sqlite), 60, slow);
}

#[test]
fn jobs_that_queue_for_a_thread_are_handed_back() {
    stops_in_time(&World::new(Engine::Sqlite), 250, json!([{ "times": [150_000, "job"] }]));
}
