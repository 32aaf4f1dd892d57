//! Raising the layout in Redis. A planted heartbeat stands for a runner of the first release;
//! `rolling_upgrade.rs` has the real one.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::*;

const OLD_RUNNER: &str = "0123456789ab";
const QUEUE: &str = "duly:{default}:default:probe";

pub fn layout(world: &World) -> u32 {
    world.redis.ask("GET duly:layout")
}

/// Plants a heartbeat this many minutes from now. One in the future needs no renewing.
fn old_runner_seen_in(world: &World, minutes: i64) {
    let seen_at = Timestamp::now() + SignedDuration::from_mins(minutes);
    let heartbeat = json!({
        "id": OLD_RUNNER, "host": "old-host", "pid": 1, "version": "0.1.0",
        "started_at": "2020-01-01T00:00:00Z", "seen_at": seen_at,
        "running": 0, "concurrency": 256, "draining": false,
    });
    world.redis.call::<()>(("HSET", "duly:runners", OLD_RUNNER, heartbeat.to_string()));
}

fn world_with_an_old_runner() -> World {
    let world = World::without_database();
    world.redis.run("SET duly:layout 1");
    old_runner_seen_in(&world, 60);
    world
}

#[test]
fn it_is_raised_under_running_jobs_once_the_old_runner_is_silent() {
    let world = world_with_an_old_runner();
    let runner = world.probe();
    let types = |suffix: &str| {
        ["parked", "running", "leases"]
            .map(|key| world.redis.ask::<String>(&format!("TYPE {QUEUE}:{key}{suffix}")))
    };
    let steps = json!([{ "gate": "go" }, { "write": ["RPUSH", "seen", "$id"] }]);
    let ids = [(); 3].map(|()| runner.enqueue("probe?lane=l", &steps));
    eventually(|| runner.counts("probe"), [2, 1, 0, 0]);
    let layouts = || {
        let runners = runner.api("GET", "/v1/runners", "");
        Vec::from_iter(runners["runners"].as_array().unwrap().iter().map(|it| it["layout"].clone()))
    };
    eventually(layouts, [1, 2]);
    stays(|| layout(&world), 1);
    assert_eq!(types(""), ["zset", "hash", "zset"]);

    // Of the manual's 15 s, the first 10 are the silence after which a runner counts as gone.
    old_runner_seen_in(&world, -1);
    let gone_since = std::time::Instant::now();

    eventually(|| layout(&world), 2);
    assert_within(5 * SECOND, gone_since);
    eventually(|| types(""), ["string"; 3]);
    assert_eq!(types(".2"), ["zset", "hash", "zset"]);
    world.redis.run("SET go 1");
    runner.until_done("probe", 3);
    assert_eq!(world.redis.list("seen"), ids);
}

#[test]
fn a_shared_source_is_refused_until_the_old_runner_has_stopped() {
    let world = world_with_an_old_runner();
    let runner = world.runner();
    let source = "[[sources]]\nkind = 'list'\nkey = 'in'\npush = 'right'\nshared = true";
    let manifest = format!("name = 'probe'\ncomponent = {:?}\n{source}", component("probe"));
    runner.write("probe/handler.toml", manifest);

    assert_says(runner.refused(&["deploy", "probe"]), &["older", "old-host"]);

    world.redis.run(&format!("HDEL duly:runners {OLD_RUNNER}"));
    eventually(|| layout(&world), 2);
    until("the deploy", || runner.piped(&["deploy", "probe"], b"").status.success().then_some(()));
    world.redis.run("RPUSH in []");
    runner.until_done("probe", 1);
}

#[test]
fn an_empty_redis_starts_at_the_newest() {
    let world = World::without_database();
    let _runner = world.runner();
    assert_eq!(layout(&world), 2);
}
