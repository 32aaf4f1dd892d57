//! Tenants on the shards of a Redis Cluster.

use std::{thread::sleep, time::Duration};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Their hash tags put them on the first, second and third shard.
const TENANTS: [&str; 3] = ["b", "c", "a"];

/// The first tenant has the database.
fn config(cluster: &Cluster, database: &Database) -> String {
    let (redis, url) = (cluster.url(), database.url(database.port));
    format!(
        "redis = '{redis}'\nlease = '2s'\n[tenants.b]\ndatabase = '{url}'\n[tenants.c]\n[tenants.a]"
    )
}

/// A handler that pushes its payload to `seen`, from each kind of source that lives in Redis.
fn deploy_sources(runner: &Runner) {
    let steps = json!([{ "write": ["RPUSH", "seen", "$payload"] }]);
    let sources = [
        "kind = 'sorted-set'\nkey = 'set'",
        "kind = 'list'\nkey = 'list'\npush = 'right'",
        "kind = 'expiry'\npattern = 't:*'",
    ];
    let sources = sources.map(|source| format!("[[sources]]\n{source}\n")).concat();
    runner.deploy("sources", &format!("[config]\nsteps = '{steps}'\n{sources}"));
}

/// Each write is heard at once: the runner's own look round would come later than the test waits.
fn assert_sources_wake(redis: &RedisServer, tenant: &str, runners: usize) {
    eventually(|| redis.ask::<String>("CLIENT LIST").matches("psub=1").count() >= runners, true);
    for (write, payload) in
        [("ZADD {}:set 0 z", "z"), ("RPUSH {}:list l", "l"), ("SET {}:t:x x PX 20", "t:x")]
    {
        redis.run(&format!("DEL {{{tenant}}}:seen"));
        redis.run(&write.replace("{}", &format!("{{{tenant}}}")));
        eventually(|| redis.list(&format!("{{{tenant}}}:seen")), [payload]);
    }
}

#[test]
fn everything_works_on_every_shard() {
    let (cluster, database) = (Cluster::start(), Database::start(Engine::Sqlite));
    let mut runner = Setup::with_config(&config(&cluster, &database)).serve();
    assert_eq!(runner.duly(&["doctor"]).matches("version ").count(), 3);

    for (shard, tenant) in TENANTS.into_iter().enumerate() {
        assert_eq!(cluster.owner(&format!("{{{tenant}}}")), shard);
        let (runner, redis) = (runner.of(tenant), &cluster.nodes[shard]);
        deploy_sources(runner);
        assert_sources_wake(redis, tenant, 1);
        runner
            .deploy("tick", "[[sources]]\nkind = 'cron'\nschedule = '* * * * * *'\npayload = '[]'");
        runner.deploy("probe", "attempts = 2\nbackoff = '1ms'");

        // Braces in a key, a lane or a handler's own key decide no slot.
        let steps = json!([
            { "write-now": ["step", [], [["INCR", "a{x}"], ["INCR", "{}"]]] },
            { "read": ["MGET", "a{x}", "{}", ""] },
            { "on": [1, { "retry": ["once", null] }] },
            { "enqueue": { "queue": "sources", "payload": [], "key": "{y}", "lane": "{z}" } },
        ]);
        assert_eq!(runner.probe("probe", steps)[1], json!(["1", "1", null]));
        runner.until_done("sources", 4);
        let dead = runner.enqueue("probe?key=a%7Bb%7D", json!([{ "fatal": "no" }]));
        runner.job_when(&dead, "dead");
        runner.api("POST", "queues/probe/pause", "");
        for action in ["retry", "cancel", "purge"] {
            runner.api("POST", &format!("jobs/{dead}/{action}"), "");
        }
        runner.api("POST", "queues/probe/resume", "");
        for name in ["a%7Bb%7D", "%7B%7D"] {
            assert_says(
                runner.http("POST", &format!("queues/{name}/jobs"), "").1,
                &["not a valid name"],
            );
        }
        eventually(|| runner.counts("tick")[3] > 0, true);
        runner.api("GET", "history", "");
        runner.job_when(&runner.enqueue("probe", json!([{ "gate": "open" }])), "running");
    }

    runner.restart();
    for (redis, tenant) in cluster.nodes.iter().zip(TENANTS) {
        redis.run(&format!("SET {{{tenant}}}:open 1"));
        runner.of(tenant).until_done("probe", 2);
    }
    runner.reload(&config(&cluster, &database).replace("[tenants.a]", ""));
    let left = || {
        runner.duly(&["purge-tenant", "a", "--yes"]);
        cluster.nodes[2].ask::<Vec<String>>("KEYS *{a}*")
    };
    eventually(left, [""; 0]);
}

#[test]
fn a_slot_moves_under_load() {
    let (cluster, database) = (Cluster::start(), Database::start(Engine::Postgres));
    let runners = [0; 2].map(|_| Setup::with_config(&config(&cluster, &database)).serve());
    let runner = runners[0].of("b");
    let mut workload = Workload::deploy(runner, &database);
    deploy_sources(runner);

    for to in [1, 2] {
        let (redis, (payloads, under_way)) = (cluster.at("{b}"), workload.more(1500));
        redis.call::<()>(("RPUSH", "{b}:in", payloads));
        until("the work to be under way", || {
            (redis.ask::<u64>("LLEN {b}:runs") >= under_way.start).then_some(())
        });
        // Slowly, so that leases run out and every step meets a slot that is half moved.
        cluster.begin_move("{b}", to);
        cluster.move_keys("{b}", to - 1, to, || sleep(Duration::from_millis(100)));
        cluster.end_move("{b}", to - 1, to);
    }
    workload.assert_once(runner, &database, || cluster.nodes[2].list("{b}:runs"));
    assert_sources_wake(&cluster.nodes[2], "b", 2);
}

#[test]
fn keys_that_expire_or_are_deleted_while_their_slot_moves_do_as_they_always_do() {
    let (cluster, database) = (Cluster::start(), Database::start(Engine::Sqlite));
    let runner = Setup::with_config(&config(&cluster, &database)).serve();
    deploy_sources(runner.of("b"));
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    for key in ["moved", "deleted-here", "deleted-there"] {
        source.run(&format!("SET {{b}}:t:{key} x PX 8000"));
    }
    eventually(|| runner.queue("sources")["sources"][2]["backlog"].clone(), 3);
    let end = source.now_ms() + 8000;

    cluster.begin_move("{b}", 1);
    eventually(|| target.ask::<String>("CLIENT LIST").contains("psub=1"), true);
    source.run("DEL {b}:t:deleted-here");
    cluster.move_keys("{b}", 0, 1, || ());
    target.run_asking("DEL {b}:t:deleted-there");
    target.run_asking("SET {b}:t:brief x PX 1");
    until("every timer to be due", || (target.now_ms() > end).then_some(()));
    cluster.end_move("{b}", 0, 1);

    runner.until_done("sources", 2);
    assert_sources_wake(target, "b", 1);
    runner.until_done("sources", 5);
    let done = runner.api("GET", "queues/sources/jobs?state=done", "").to_string();
    assert_says(done, &["t:moved", "t:brief"]);
}

#[test]
fn a_frozen_shard_fails_over_and_the_others_go_on_meanwhile() {
    let (mut cluster, database) = (Cluster::start(), Database::start(Engine::Postgres));
    let replica = cluster.add_replica(0);
    // So few slots that the claims of a shard which is down could hold them all.
    let runner =
        Setup::with_config(&format!("concurrency = 8\n{}", config(&cluster, &database))).serve();
    runner.of("c").deploy("probe", "");
    let mut workload = Workload::deploy(runner.of("b"), &database);
    let (old, new) = (&cluster.nodes[0], &cluster.nodes[replica]);
    new.run("CONFIG SET cluster-replica-no-failover yes");

    let (payloads, under_way) = workload.more(1000);
    old.write_to_replicas(("RPUSH", "{b}:in", payloads), 1);
    until("the work to be under way", || {
        (old.ask::<u64>("LLEN {b}:runs") >= under_way.start).then_some(())
    });
    old.process.signal(Signal::STOP);
    eventually(|| runner.http("GET", "/readyz", "").0, 503);
    assert_eq!(runner.of("c").probe("probe", json!([{ "fill": 1 }])), json!(["x"]));
    assert_says(
        runner.http("GET", "/metrics", "").1,
        &[r#"redis_up{tenant="b"} 0"#, r#"redis_up{tenant="c"} 1"#],
    );
    assert_says(runner.duly(&["status", "--all-tenants"]), &["Redis does not answer"]);

    new.run("CONFIG SET cluster-replica-no-failover no");
    workload.assert_once(runner.of("b"), &database, || new.list("{b}:runs"));
    eventually(|| runner.http("GET", "/readyz", "").0, 200);
}

#[test]
fn a_set_up_that_cannot_work_on_a_cluster_is_refused_with_the_mend() {
    let cluster = Cluster::start();
    let (url, single) = (cluster.url(), cluster.url().replace("+cluster", ""));
    Setup::with_config(&format!("redis = '{url}'\n[tenants.a]")).serve();
    for (config, fix) in [
        (format!("redis = '{url}'"), r#"key-prefix = "{default}:""#),
        (
            format!("redis = '{url}'\n[tenants.b]\nkey-prefix = '{{}}{{b}}'"),
            r#"key-prefix = "{b}:""#,
        ),
        (format!("redis = '{url}'\n[tenants.a]\nkey-prefix = '{{z}}'"), r#"key-prefix = "{a}:""#),
        (format!("redis = '{single}'"), "redis+cluster://"),
    ] {
        let setup = Setup::with_config(&config);
        assert_says(setup.refused(&["serve", "--listen", "127.0.0.1:0"]), &[fix]);
        assert_says(String::from_utf8(setup.piped(&["doctor"], b"").stdout).unwrap(), &[fix]);
    }
    assert_eq!(cluster.at("duly:prefixes").ask::<Vec<String>>("HKEYS duly:prefixes"), ["{a}:"]);
}
