//! When a source's items run: among other jobs, and never early for a time in the wrong unit.

use serde_json::json;

use crate::support::*;

/// A handler that appends each payload to the list `seen`, in order.
fn recorder(source: &str) -> String {
    let steps = json!([{ "write": ["RPUSH", "seen", "$payload"] }]);
    format!("concurrency = 1\nsources = [{source}]\n[config]\nsteps = '{steps}'")
}

fn items_run_at_priority_zero(source: &str, add: impl Fn(usize) -> String) {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", &recorder(source));
    runner.duly(&["pause", "probe"]);
    for priority in [-1, 1, -128, 100] {
        let job = json!({ "payload": priority.to_string(), "priority": priority });
        runner.enqueue_all("probe", vec![job; 8]);
    }
    (0..8).for_each(|number| world.redis.run(&add(number)));

    runner.duly(&["resume", "probe"]);

    runner.until_done("probe", 40);
    let mut seen = world.redis.list("seen");
    seen.iter_mut().for_each(|payload| payload.truncate("item".len()));
    seen.dedup();
    assert_eq!(seen, ["100", "1", "item", "-1", "-128"]);
}

#[test]
fn a_lists_items_run_after_higher_priorities_and_before_lower_ones() {
    let source = "{ kind = 'list', key = 'in', push = 'right' }";
    items_run_at_priority_zero(source, |number| format!("RPUSH in item{number}"));
}

#[test]
fn a_sorted_sets_members_run_after_higher_priorities_and_before_lower_ones() {
    let source = "{ kind = 'sorted-set', key = 'in' }";
    items_run_at_priority_zero(source, |number| format!("ZADD in 0 item{number}"));
}

#[test]
fn seconds_in_a_set_of_milliseconds_are_left_and_reported_and_hold_nothing_up() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", &recorder("{ kind = 'sorted-set', key = 'in', unit = 'ms' }"));
    let error = || runner.queue("probe")["sources"][0]["error"].take();
    let now = world.redis.now_ms();
    let in_an_hour = Vec::from_iter((0..100).map(|n| (now / 1000 + 3600, format!("seconds-{n}"))));

    world.redis.call::<()>(("ZADD", "in", in_an_hour));
    world.redis.run(&format!("ZADD in 0 at-once {now} now {} soon", now + 500));

    until("the last", || world.redis.list("seen").contains(&"soon".into()).then_some(()));
    assert_eq!(world.redis.list("seen"), ["at-once", "now", "soon"]);
    assert_eq!(world.redis.ask::<u32>("ZCARD in"), 100);
    assert_says(until("the report", || error().as_str().map(String::from)), &["seconds"]);
    world.redis.run("DEL in");
    eventually(error, json!(null));
}

#[test]
fn a_follow_up_whose_time_is_in_seconds_is_refused() {
    let world = World::without_database();
    let runner = world.probe();
    let follow_up =
        |at: u64| json!([{ "enqueue": { "queue": "probe", "payload": [], "at_ms": at } }]);
    let in_an_hour = world.redis.now_ms() + 3_600_000;

    assert_says(runner.probe_error("probe", follow_up(in_an_hour / 1000)), &["seconds"]);

    runner.probe("probe", follow_up(in_an_hour));
    assert_eq!(runner.counts("probe"), [1, 0, 1, 1]);
}
