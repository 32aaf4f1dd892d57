//! The first release and this one on the same servers. `scripts/test-upgrade` builds the former,
//! names it in `DULY_OLD_BINARY`, and runs these tests.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::json;

use crate::{layouts::layout, support::*};

fn old_setup(world: &World) -> Setup {
    let mut setup = Setup::with_config(&world.config(None, None));
    setup.binary = std::env::var_os("DULY_OLD_BINARY").expect("run scripts/test-upgrade").into();
    setup
}

/// Adds a round of jobs, and returns when it is partly done.
fn load(world: &World, workload: &mut Workload) {
    let (payloads, under_way) = workload.more(150);
    world.redis.call::<()>(("RPUSH", "in", payloads));
    until("the round to be under way", || {
        (world.redis.ask::<u64>("LLEN runs") >= under_way.start).then_some(())
    });
}

fn one_runner_at_a_time_under_load_and_kills(engine: Engine) {
    let world = World::new(engine).with_lease("1s").with_tenant("max-db-connections = 8");
    let mut runners = [(); 3].map(|()| old_setup(&world).serve());
    let mut workload = Workload::deploy(&runners[0], world.db());
    let kill_each = |runners: &mut [Runner], workload: &mut Workload| {
        for runner in runners {
            load(&world, workload);
            runner.restart();
        }
    };

    for next in 0..runners.len() {
        kill_each(&mut runners, &mut workload);
        assert_eq!(layout(&world), 1);
        load(&world, &mut workload);
        runners[next].stop();
        runners[next].setup.binary = Setup::new().binary;
        runners[next].restart();
        // The old runners must be able to read what a new one deploys.
        let manifest = format!("attempts = {}\nbackoff = '5ms'\ntimeout = '5s'", 900 + next);
        runners[next].deploy("second", &manifest);
    }
    until("the raise", || {
        load(&world, &mut workload);
        (layout(&world) == 2).then_some(())
    });
    kill_each(&mut runners, &mut workload);

    workload.assert_once(&runners[0], world.db(), || world.redis.list("runs"));
    eventually(|| world.redis.leftovers(), [""; 0]);
    assert_says(old_setup(&world).refused(&["serve", "--listen", "127.0.0.1:0"]), &["layout"]);
    println!("{engine:?}: {} effects", workload.effects());
}

#[test]
#[ignore = "needs the first release: run scripts/test-upgrade"]
fn rolling_on_mysql() {
    one_runner_at_a_time_under_load_and_kills(Engine::MySql);
}

#[test]
#[ignore = "needs the first release: run scripts/test-upgrade"]
fn rolling_on_postgres() {
    one_runner_at_a_time_under_load_and_kills(Engine::Postgres);
}

#[test]
#[ignore = "needs the first release: run scripts/test-upgrade"]
fn rolling_on_sqlite() {
    one_runner_at_a_time_under_load_and_kills(Engine::Sqlite);
}

/// What each key holds, apart from the list of runners.
fn contents(redis: &RedisServer) -> BTreeMap<String, String> {
    let read = |key: String| {
        let mut items: Vec<Vec<u8>> = match &*redis.call::<String>(("TYPE", &key)) {
            "hash" => redis.call(("HGETALL", &key)),
            "zset" => redis.call(("ZRANGE", &key, 0, -1, "WITHSCORES")),
            "list" => redis.call(("LRANGE", &key, 0, -1)),
            "set" => redis.call(("SMEMBERS", &key)),
            _ => redis.call(("MGET", &key)),
        };
        items.sort();
        (key, items.join(&b' ').escape_ascii().to_string())
    };
    let keys: Vec<String> = redis.ask("KEYS *");
    keys.into_iter().filter(|key| key != "duly:runners").map(read).collect()
}

/// With a short lease its jobs have passed to the new runner by then. With a long one they are still
/// its own, so it commits their SQL and fails to ack them.
fn an_old_runner_wakes_after_the_raise(lease: &'static str) {
    let world = World::new(Engine::Postgres).with_lease(lease);
    let mut old = old_setup(&world).serve();
    let mut workload = Workload::deploy(&old, world.db());
    world.db().run("CREATE TABLE held (id TEXT)");
    old.deploy("held", "backoff = '5ms'\ntimeout = '5m'");
    let nap = json!({ "on": [1, { "wasi": { "sleep": 5000 } }] });
    let insert = json!({ "execute": ["INSERT INTO held VALUES (?)", ["$id"]] });
    let push = json!({ "write": ["RPUSH", "held", "$id"] });
    let step = json!({ "write-now": ["once", [], [["RPUSH", "steps", "$id"]]] });
    let fail = json!({ "on": [1, { "retry": ["once", null] }] });
    let mut ids = Vec::new();
    for (options, steps) in [
        ("", json!([nap, insert, push])),
        ("key=k", json!([insert, nap, push])),
        ("lane=l", json!([nap, step, insert, push])),
        ("lane=l", json!([insert, push])),
        ("", json!([nap, fail, insert, push])),
    ] {
        ids.push(old.enqueue(&format!("held?{options}"), steps));
    }
    eventually(|| old.counts("held"), [1, 4, 0, 0]);
    load(&world, &mut workload);
    old.process.signal(Signal::STOP);

    let mut new = world.runner();
    eventually(|| layout(&world), 2);
    // Work for the old runner to be tempted by: items of a source, and a queue that is new to it.
    new.deploy("late", "");
    new.enqueue("late?in=3s", "[]");
    new.stop();
    world.redis.call::<()>(("RPUSH", "in", workload.more(50).0));
    let before = contents(&world.redis);

    old.process.signal(Signal::CONT);
    old.until_logged("WRONGTYPE");
    for path in ["queues/held/jobs", "queues/late/jobs", &format!("jobs/{}/cancel", ids[3])] {
        assert!(old.http("POST", path, "[]").0 >= 400, "{path}");
    }
    for _ in 0..3 {
        stays(|| differences(&before, &contents(&world.redis)), [""; 0]);
    }
    old.process.kill();

    new.restart();
    new.until_done("late", 1);
    new.until_done("held", 5);
    workload.assert_once(&new, world.db(), || world.redis.list("runs"));
    assert_eq!(world.redis.list("steps"), [ids[2].clone()]);
    ids.sort();
    for mut seen in [world.redis.list("held"), world.db().run("SELECT id FROM held")] {
        seen.sort();
        assert_eq!(seen, ids);
    }
    eventually(|| world.redis.leftovers(), [""; 0]);
}

/// The keys that were added, changed or deleted.
fn differences(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    let keys = before.keys().chain(after.keys());
    keys.filter(|&key| before.get(key) != after.get(key)).cloned().collect()
}

#[test]
#[ignore = "needs the first release: run scripts/test-upgrade"]
fn a_frozen_old_runner_that_has_lost_its_jobs_changes_nothing() {
    an_old_runner_wakes_after_the_raise("1s");
}

#[test]
#[ignore = "needs the first release: run scripts/test-upgrade"]
fn a_frozen_old_runner_that_still_holds_its_jobs_changes_nothing() {
    an_old_runner_wakes_after_the_raise("60s");
}
