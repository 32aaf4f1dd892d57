//! The `cron` and `expiry` sources.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};

use crate::support::*;

const EVERY_SECOND: &str =
    "[[sources]]\nkind = 'cron'\nschedule = '* * * * * *'\ntime-zone = 'Asia/Shanghai'";

/// The due second of each of the queue's jobs, oldest first.
fn ticks(runner: &Runner) -> Vec<i64> {
    let jobs = runner.json(&["jobs", "tick"])["jobs"].clone();
    let second =
        |job: &Value| job["due"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let mut ticks: Vec<_> = jobs.as_array().unwrap().iter().map(second).collect();
    ticks.sort_unstable();
    ticks
}

#[test]
fn a_tick_fires_once_for_the_fleet_and_of_missed_ones_only_the_latest() {
    let world = World::without_database();
    let mut runners = [(); 3].map(|()| world.runner());
    // A tick whose job fails for good must not stop the next.
    runners[0].deploy("tick", &format!("{EVERY_SECOND}\npayload = '[{{\"fatal\": \"no\"}}]'"));

    eventually(|| runners[0].counts("tick")[2] >= 10, true);
    runners.iter_mut().for_each(|runner| runner.process.kill());
    let stopped = (world.redis.now_ms() / 1000) as i64;
    world.redis.advance_clock(5 * SECOND);
    runners[0].restart();
    until("ticks after the restart", || {
        (ticks(&runners[0]).last()? > &(stopped + 6)).then_some(())
    });

    let (before, after): (Vec<_>, Vec<_>) =
        ticks(&runners[0]).into_iter().partition(|&tick| tick <= stopped);
    for run in [&before, &after] {
        assert!(run.windows(2).all(|pair| pair[1] == pair[0] + 1), "{before:?} {after:?}");
    }
    assert!(before.len() >= 10 && after[0] >= stopped + 5, "{before:?} {after:?}");
}

#[test]
fn a_yearly_tick_that_was_missed_is_made_up_once_and_a_removed_source_is_forgotten() {
    let world = World::without_database();
    let mut runner = world.runner();
    let meta = "duly:{default}:default:tick:meta";
    let cursors = || {
        Vec::from_iter(
            world
                .redis
                .ask::<Vec<String>>(&format!("HKEYS {meta}"))
                .into_iter()
                .filter(|field| field.starts_with("cursor")),
        )
    };
    runner.deploy("tick", "[[sources]]\nkind = 'cron'\nschedule = '@yearly'\npayload = '[]'");
    until("the cursor", || cursors().pop());
    runner.process.kill();

    world.redis.advance_clock(3 * 366 * DAY);
    runner.restart();

    runner.until_done("tick", 1);
    runner.deploy("tick", "");
    assert_eq!((cursors().len(), runner.counts("tick")), (0, [0, 0, 0, 1]));
}

#[test]
fn no_tick_runs_from_the_time_when_there_was_no_handler() {
    let world = World::without_database();
    let (runner, meta) = (world.runner(), "duly:{default}:default:tick:meta");
    let yearly = "[[sources]]\nkind = 'cron'\nschedule = '@yearly'\npayload = '[]'";
    runner.deploy("tick", yearly);
    let cursor = until("the cursor", || {
        let fields = world.redis.ask::<Vec<String>>(&format!("HKEYS {meta}"));
        fields.into_iter().find(|field| field.starts_with("cursor"))
    });
    let long_ago = world.redis.now_ms() - 3 * 366 * 86_400_000;

    for command in ["deploy", "rollback"] {
        runner.duly(&["undeploy", "tick"]);
        world.redis.run(&format!("HSET {meta} {cursor} {long_ago}"));
        runner.duly(&[command, "tick"]);

        // A runner that has not run the source before reads the cursor afresh.
        let _other = world.runner();
        until("the cursor to move", || {
            let last_ms = world.redis.ask::<Option<u64>>(&format!("HGET {meta} {cursor}"));
            last_ms.filter(|&last_ms| last_ms > long_ago)
        });
        assert_eq!(runner.counts("tick"), [0; 4], "{command}");
    }
}

fn listener(kind: &str) -> String {
    let steps = json!([{ "write": ["RPUSH", kind, "$payload"] }]);
    format!(
        "[config]\nsteps = '{steps}'\n[[sources]]\nkind = 'expiry'\npattern = 'order:{kind}*'\nstrip-prefix = 'order:'"
    )
}

fn listening(world: &World, subscriptions: usize) {
    let clients = || world.redis.ask::<String>("CLIENT LIST").matches("psub=1").count();
    eventually(clients, subscriptions);
}

#[test]
fn without_notifications_deploy_names_the_setting() {
    let world = World::without_database();
    world.redis.run("CONFIG SET notify-keyspace-events Ex");
    let runner = world.runner();
    runner.write(
        "a/handler.toml",
        format!("name = 'a'\ncomponent = {:?}\n{}", component("probe"), listener("HD")),
    );
    assert_says(runner.refused(&["deploy", "a"]), &["notify-keyspace-events xEKg"]);
}

#[test]
fn each_expiry_fires_once_and_an_extended_or_deleted_key_does_not() {
    let world = World::without_database().with_tenant("key-prefix = 's[1]:'");
    world.redis.run("CONFIG SET notify-keyspace-events Kgx");
    let (runner, _other) = (world.runner(), world.runner());
    ["HD", "DD"].iter().for_each(|kind| drop(runner.deploy(kind, &listener(kind))));
    listening(&world, 4);

    for key in ["HD-extended", "HD-deleted", "HD-kept", "HD-overwritten", "DD-plain", "XX-other"] {
        world.redis.run(&format!("SET s[1]:order:{key} 1 PX 2000"));
    }
    eventually(|| runner.queue("HD")["sources"][0]["backlog"].clone(), 4);
    for command in [
        "PEXPIRE s[1]:order:HD-extended 4000",
        "DEL s[1]:order:HD-deleted",
        "PERSIST s[1]:order:HD-kept",
        "SET s[1]:order:HD-overwritten 1",
    ] {
        world.redis.run(command);
    }
    (0..50).for_each(|n| world.redis.run(&format!("SET s[1]:order:DD-{n} 1 PX {}", n + 1)));

    runner.until_done("HD", 1);
    assert!(!world.redis.ask::<bool>("EXISTS s[1]:order:HD-extended"));
    assert_eq!(world.redis.list("s[1]:HD"), ["HD-extended"]);
    runner.until_done("DD", 51);
    world.redis.run("SET s[1]:order:DD-plain 1 PX 100");
    runner.until_done("DD", 52);
}

#[test]
fn a_key_that_was_seen_or_is_found_fires_even_if_no_runner_hears_it_expire() {
    let world = World::without_database();
    world.redis.run("CONFIG SET notify-keyspace-events KA");
    world.redis.run("SET order:HD-scanned 1 PX 600000");
    let mut runner = world.runner();
    runner.deploy("HD", &listener("HD"));
    listening(&world, 1);
    world.redis.run("SET order:HD-heard 1 PX 2000");
    eventually(|| runner.queue("HD")["sources"][0]["backlog"].clone(), 2);

    runner.process.kill();
    eventually(|| world.redis.ask::<bool>("EXISTS order:HD-heard"), false);
    world.redis.run("SET order:HD-found 1 PX 3000");
    runner.restart();

    runner.until_done("HD", 2);
    assert_eq!(world.redis.list("HD"), ["HD-heard", "HD-found"]);
}

#[test]
fn a_key_that_is_made_again_at_once_fires_for_each_life() {
    let world = World::without_database();
    world.redis.run("CONFIG SET notify-keyspace-events Kgx");
    let (runner, _other) = (world.runner(), world.runner());
    runner.deploy("HD", &listener("HD"));
    listening(&world, 2);

    for _ in 0..6 {
        while world.redis.ask::<Option<String>>("SET order:HD 1 NX PX 600").is_none() {
            sleep(Duration::from_millis(1));
        }
    }

    eventually(|| world.redis.ask::<bool>("EXISTS order:HD"), false);
    runner.until_done("HD", 6);
}

/// The order of calls that the test above meets only now and then, made with no runner's help.
#[test]
fn a_timer_that_finds_the_keys_next_life_does_not_hide_the_end_of_the_last() {
    let redis = RedisServer::start();
    let (script, heartbeat) = (redis.script("expire"), redis.now_ms());
    let keys = [RedisServer::queue_keys("q"), vec!["timers".into(), "fired".into()]].concat();
    let hear = |event: Option<&str>| {
        let event = event.map(|event| ("k", event, heartbeat));
        redis.call::<()>(("EVALSHA", &script, keys.len(), &keys, ("nonce!", "", "", "", 1), event));
    };
    let live_and_expire = || {
        redis.run("SET k 1 PX 1000");
        hear(Some("Changed"));
        eventually(|| redis.ask::<bool>("EXISTS k"), false);
    };

    live_and_expire();
    hear(Some("Expired"));
    live_and_expire();
    redis.run("SET k 1 EX 3600");
    hear(None);
    // Once from each of two runners.
    (0..2).for_each(|_| hear(Some("Expired")));

    assert_eq!(redis.call::<u32>(("ZCARD", &keys[0])), 2);
}

#[test]
fn a_source_that_cannot_listen_says_so_in_the_status_until_it_can() {
    let world = World::without_database();
    world.redis.run("CONFIG SET notify-keyspace-events Kgx");
    world.redis.run("ACL SETUSER default -psubscribe");
    let runner = world.runner();
    runner.deploy("HD", &listener("HD"));
    let has_error = || runner.queue("HD")["sources"][0]["error"].is_string();

    eventually(has_error, true);
    world.redis.run("ACL SETUSER default +psubscribe");
    eventually(has_error, false);
}

#[test]
fn an_evicted_key_fires_at_its_time() {
    let world = World::without_database();
    world.redis.run("CONFIG SET notify-keyspace-events KEA");
    world.redis.run("CONFIG SET maxmemory-policy volatile-lru");
    let runner = world.runner();
    runner.deploy("HD", &listener("HD"));
    listening(&world, 1);
    let due_ms = world.redis.now_ms() + 5000;
    (0..20).for_each(|n| world.redis.run(&format!("SET order:HD-{n} 1 PXAT {due_ms}")));
    eventually(|| runner.queue("HD")["sources"][0]["backlog"].clone(), 20);

    world.redis.run("CONFIG SET maxmemory 1");
    eventually(|| world.redis.info("evicted_keys").unwrap(), "20");
    world.redis.run("CONFIG SET maxmemory 0");

    until("the first job", || world.redis.list("HD").pop());
    assert!(world.redis.now_ms() >= due_ms);
    runner.until_done("HD", 20);
}

#[test]
fn where_config_is_forbidden_a_probe_finds_that_notifications_are_off() {
    let redis = RedisServer::start();
    redis.run("ACL SETUSER duly on >pw ~* &* +@all -config");
    let config = format!("redis = 'redis://duly:pw@127.0.0.1:{}'", redis.port);
    let runner = Setup::with_config(&config).serve();
    let manifest = format!("name = 'HD'\ncomponent = {:?}\n{}", component("probe"), listener("HD"));
    runner.write("HD/handler.toml", manifest);
    for too_few in ["", "Kx", "Kg", "EA"] {
        redis.call::<()>(("CONFIG", "SET", "notify-keyspace-events", too_few));
        assert_says(runner.refused(&["deploy", "HD"]), &["notify-keyspace-events", "Kgx"]);
    }
    redis.run("CONFIG SET notify-keyspace-events Kgx");
    runner.duly(&["deploy", "HD"]);
    let source = || runner.queue("HD")["sources"][0].clone();

    redis.call::<()>(("CONFIG", "SET", "notify-keyspace-events", ""));
    let error = until("the error", || source()["error"].as_str().map(String::from));
    assert_says(error, &["does not announce expiries"]);
    runner.until_logged("does not announce expiries");

    redis.run("SET order:HD-unheard 1 EX 3600");
    redis.run("CONFIG SET notify-keyspace-events Kgx");
    eventually(|| json!([source()["error"], source()["backlog"]]), json!([null, 1]));
}
