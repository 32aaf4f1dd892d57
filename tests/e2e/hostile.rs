//! Hostile handlers and uploads, beside a neighbour whose jobs must all succeed.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use rustix::process::Resource;
use serde_json::{Value, json};

use crate::support::*;

/// Runs `attack` as the tenant `evil`, on a runner whose memory is capped, while the default tenant
/// keeps sending jobs.
fn beside_a_neighbour(mut world: World, evil: &str, attack: impl FnOnce(&World, &Runner)) {
    world.tenant = format!("[tenants.evil]\n{evil}");
    world.lease = "2s";
    let mut setup = Setup::with_config(&format!("concurrency = 32\n{}", world.config(None, None)));
    setup.limit = Some((Resource::Data, 4 << 30));
    let runner = setup.serve();
    runner.deploy("neighbour", "attempts = 1");
    runner.of("evil").deploy("probe", "attempts = 1");

    let over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            while !over.load(SeqCst) && start.elapsed() < WAIT_LIMIT {
                let path = "/v1/tenants/default/queues/neighbour/jobs?wait=true";
                assert_eq!(
                    runner.http("POST", path, r#"[{"write": ["INCR", "n"]}]"#),
                    (200, "[null]".into())
                );
                thread::sleep(Duration::from_millis(10));
            }
        });
        let attacked =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| attack(&world, &runner)));
        over.store(true, SeqCst);
        attacked.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });

    assert_eq!(runner.of("default").queue("neighbour")["failed"], 0);
    assert!(
        world.redis.ask::<u32>("GET n") > 0 && !runner.process.log().contains("no address space")
    );
    assert!(runner.process.memory("VmHWM") < 600, "{} MiB", runner.process.memory("VmHWM"));
}

fn times(count: u32, step: Value) -> Value {
    json!({ "times": [count, step] })
}

#[test]
fn every_limit_on_a_job_holds_at_its_default_and_names_its_setting() {
    let world = World::new(Engine::Sqlite);
    let database = format!("database = {:?}", world.db().url(0));
    beside_a_neighbour(world, &database, |world, runner| {
        world.redis.call::<()>(("RPUSH", "{evil}:long", Vec::from_iter(0..60_000)));
        world.redis.call::<()>(("SET", "{evil}:fill", vec![b'x'; 4 << 20]));
        world.redis.call::<()>(("RPUSH", "{evil}:short", Vec::from_iter(0..20_000)));
        let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
        let mget = Value::from_iter(["MGET"].into_iter().chain(["fill"; 4000]));

        for (step, cause) in [
            (json!("allocate"), "`memory`"),
            (json!("recurse"), "`max-stack`"),
            (json!({ "fill": 3 << 20 }), "`max-result`"),
            (json!({ "query": [format!("{rows} SELECT i FROM n"), []] }), "`max-rows`"),
            (
                json!({ "query": [format!("{rows} SELECT zeroblob(1000000) FROM n"), []] }),
                "`max-reply`",
            ),
            (json!({ "query": ["SELECT zeroblob(1000000000)", []] }), "too big"),
            (json!({ "read": mget }), "`max-reply`"),
            (json!({ "read": ["LRANGE", "long", "0", "-1"] }), "`max-elements`"),
            (json!({ "read": ["SRANDMEMBER", "set", "1000000000"] }), "`max-elements`"),
            (json!({ "write": ["LREM", "long", "0", "x"] }), "`max-elements`"),
            (times(300, json!({ "write": ["LREM", "short", "0", "x"] })), "`max-elements`"),
            (json!({ "write": ["SETRANGE", "s", "500000000", "x"] }), "not among"),
            (times(20_000, json!({ "write": ["INCR", "n"] })), "`max-writes`"),
            (times(100, json!({ "write-fill": 1 << 20 })), "`max-staged`"),
            (json!({ "write-fill": 28 << 20 }), "too much data"),
            (times(5000, json!({ "enqueue": { "queue": "probe" } })), "`max-follow-ups`"),
            (json!({ "wasi": { "random": 1 << 30 } }), "exceeds limit"),
            (json!({ "wasi": "hoard" }), "resource table"),
        ] {
            assert_says(runner.probe_error("probe", json!([step])), &[cause]);
        }
        assert_eq!(runner.http("POST", "queues/probe/jobs", vec![b' '; 3 << 20]).0, 413);

        let bulk = format!(r#"{{"jobs": [{}{{}}]}}"#, "{},".repeat(5_000_000));
        assert_says(runner.http("POST", "queues/probe/bulk", bulk).1, &["at most 1000 jobs"]);

        // Up to the limits, all is well.
        let large = format!("[{{\"fill\": {}}}{}]", 1 << 20, " ".repeat(1 << 20));
        assert_eq!(
            runner.api("POST", "queues/probe/jobs?wait=true", large)[0].as_str().unwrap().len(),
            1 << 20
        );
        runner.probe(
            "probe",
            json!([
                { "read": ["LRANGE", "long", "0", "9"] },
                times(10_000, json!({ "write": ["INCR", "n"] })),
            ]),
        );
        let noisy = json!([
            times(20_000, json!({ "log": "x".repeat(1000) })),
            times(5000, json!({ "wasi": { "stdout": "y".repeat(4000) } }))
        ]);
        let log = runner.job_when(&runner.enqueue("probe", noisy), "done")["history"][0]["log"]
            .to_string();
        assert!(log.contains("`max-log`") && log.len() < 16 << 10, "{log}");
    });
}

#[test]
fn every_limit_on_a_deploy_holds_and_names_its_setting() {
    let limits = "max-timeout = '1m'\nmax-memory = '64MiB'\nmax-handlers = 3\nmax-sources = 0\nmax-compile-memory = '200MiB'";
    beside_a_neighbour(World::without_database(), limits, |world, runner| {
        let refused = |wasm: Vec<u8>, manifest: &str| {
            runner.write("bad/bad.wasm", wasm);
            runner.write(
                "bad/handler.toml",
                format!("name = 'bad'\ncomponent = 'bad.wasm'\n{manifest}"),
            );
            runner.refused(&["deploy", "bad", "--tenant", "evil"])
        };
        assert_says(refused(handler_module(""), "timeout = '2m'"), &["`max-timeout`"]);
        assert_says(refused(handler_module(""), "memory = '65MiB'"), &["`max-memory`"]);
        let cron = "[[sources]]\nkind = 'cron'\nschedule = '@daily'";
        assert_says(refused(handler_module(""), cron), &["`max-sources`"]);
        assert_says(
            refused(handler_module(""), &format!("{cron}\npayload = '{}'", "x".repeat(1 << 20))),
            &["a manifest is at most"],
        );
        assert_says(refused(handler_module("(memory 1) (memory 1)"), ""), &["memories"]);
        assert_says(refused(handler_module("(table 9000000 funcref)"), ""), &["table"]);
        let branches =
            "(if (local.get 0) (then (i32.store (local.get 0) (call $f (local.get 0)))))"
                .repeat(60_000);
        let bomb =
            handler_module(&format!("(func $f (param i32) (result i32) {branches} i32.const 0)"));
        assert_says(refused(bomb.clone(), ""), &["`max-compile-memory`"]);
        let config = format!("concurrency = 32\n{}", world.config(None, None));
        runner
            .reload(&config.replace("max-compile-memory = '200MiB'", "max-compile-time = '200ms'"));
        assert_says(refused(bomb, ""), &["`max-compile-time`"]);
        runner.reload(&config);

        // Each memory is within the limit, but not their sum.
        runner.deploy_file(
            "two",
            &runner.write("two.wasm", handler_module("(memory 16)")),
            "attempts = 1\nmemory = '1MiB'",
        );
        assert_says(runner.probe_error("two", json!([])), &["`memory`"]);
        runner.deploy("third", "");
        assert_says(refused(handler_module(""), ""), &["`max-handlers`"]);
    });
}

#[test]
fn waiting_jobs_attempts_and_connections_are_limited_for_the_tenant_as_a_whole() {
    let world = World::new(Engine::MySql);
    let database = world.db().url(world.db().port);
    let limits = format!(
        "database = {database:?}\nmax-waiting = 10\nmax-concurrency = 4\nmax-db-connections = 2"
    );
    beside_a_neighbour(world, &limits, |world, runner| {
        runner.deploy("other", "");
        let steps = json!([
            { "query": ["SELECT 1", []] },
            { "write-now": ["s", [], [["INCR", "inside"]]] },
            { "gate": "go" },
        ]);
        runner.enqueue_all("probe", vec![json!({ "payload": steps.to_string() }); 10]);
        eventually(
            || (runner.counts("probe"), world.redis.ask::<Option<u32>>("GET {evil}:inside")),
            ([6, 4, 0, 0], Some(2)),
        );

        runner.enqueue_all("other", vec![json!({ "payload": "[]", "in": "1h" }); 4]);
        let (status, answer) = runner.http("POST", "queues/other/jobs", "[]");
        assert_says(format!("{status} {answer}"), &["429", "`max-waiting`"]);
        assert_eq!(
            (runner.counts("probe"), world.redis.ask::<u32>("GET {evil}:inside")),
            ([6, 4, 0, 0], 2)
        );

        world.redis.run("SET {evil}:go 1");
        runner.until_done("probe", 10);
        assert_says(
            runner.probe_error(
                "probe",
                json!([times(7, json!({ "enqueue": { "queue": "other" } }))]),
            ),
            &["`max-waiting`"],
        );
    });
}

#[test]
fn a_timeout_ends_spinning_sleeping_instantiating_and_sql() {
    let world = World::new(Engine::MySql);
    let database = format!("database = {:?}\nmax-concurrency = 1", world.db().url(world.db().port));
    beside_a_neighbour(world, &database, |world, runner| {
        let manifest = "attempts = 1\ntimeout = '200ms'";
        runner.deploy("brief", manifest);
        runner.deploy_file(
            "stuck",
            &runner.write("stuck.wasm", handler_module("(func $f (loop (br 0))) (start $f)")),
            manifest,
        );
        for (queue, step) in [
            ("brief", json!("spin")),
            ("stuck", json!(null)),
            ("brief", json!({ "wasi": { "sleep": 60_000 } })),
            ("brief", json!({ "query": ["SELECT SLEEP(60)", []] })),
        ] {
            let start = Instant::now();
            assert_says(runner.probe_error(queue, json!([step])), &["`timeout`"]);
            eventually(|| world.db().statements(), [""; 0]);
            assert_within(Duration::from_millis(200), start);
        }
    });
}

#[test]
fn spinning_guests_and_a_dead_database_hold_up_neither_the_host_nor_a_neighbour() {
    let dead = format!("[tenants.down]\ndatabase = 'mysql://u@127.0.0.1:{}/d'", free_port());
    let world =
        World::without_database().with_lease("1s").with_tenant(&format!("[tenants.evil]\n{dead}"));
    let runner = world.probe();
    let jobs = |count, step: Value| vec![json!({ "payload": json!([step]).to_string() }); count];
    runner.of("down").deploy("probe", "attempts = 1");
    runner.enqueue_all("probe", jobs(1000, json!({ "query": ["SELECT 1", []] })));
    runner.of("evil").deploy("probe", "attempts = 1");
    runner.enqueue_all("probe", jobs(5000, json!("spin")));
    let start = Instant::now();
    eventually(|| runner.counts("probe")[1] >= 8, true);

    runner.of("default").enqueue_all("probe", jobs(100, json!("job")));

    runner.until_done("probe", 100);
    thread::sleep(Duration::from_secs(5).saturating_sub(start.elapsed()));
    let evil = runner.of("evil").queue("probe");
    assert!(
        evil["running"].as_u64().unwrap() >= 8 && evil["failed"] == 0,
        "a lease lapsed: {evil}"
    );
    assert_eq!(runner.of("down").queue("probe")["failed"], 0);
}

#[test]
fn memory_and_mappings_level_off_over_many_jobs_and_deploys() {
    let world = World::without_database();
    let runner = world.runner();
    let (module, mut samples) = (handler_module(""), Vec::new());
    for round in 1..=200u8 {
        // A custom section of its own makes it a new component.
        let file = runner.write("next.wasm", [&module[..], &[0, 3, 1, b'n', round]].concat());
        runner.deploy_file("load", &file, "[[sources]]\nkind = 'list'\nkey = 'in'\npush = 'right'");
        world.redis.call::<()>(("RPUSH", "in", vec![""; 250]));
        if round % 100 == 0 {
            runner.until_done("load", u64::from(round) * 250);
            samples.push((
                runner.process.memory("VmRSS"),
                runner.process.proc("maps").lines().count(),
            ));
        }
    }
    assert!(samples[1].0 < samples[0].0 + 20 && samples[1].1 < samples[0].1 + 300, "{samples:?}");
}

#[test]
fn with_little_address_space_the_runner_falls_back_and_says_so() {
    let world = World::without_database();
    let mut setup = Setup::with_config(&world.config(None, None));
    setup.limit = Some((Resource::As, 3 << 30));
    let runner = setup.serve();
    runner.deploy("probe", "attempts = 1");
    runner.enqueue_all("probe", vec![json!({ "payload": r#"[{"fill": 1000000}]"# }); 100]);
    runner.until_done("probe", 100);
    assert_says(runner.process.log(), &["ulimit -v", "`concurrency`"]);
}
