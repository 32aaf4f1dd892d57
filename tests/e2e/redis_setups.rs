//! Redis as managed services run it: with commands forbidden, replicas, and a limit on clients.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn world(options: &[&str]) -> World {
    let mut world = World::without_database();
    world.redis = RedisServer::with(options);
    world
}

fn readiness(runner: &Runner) -> (u16, String) {
    runner.http("GET", "/readyz", "")
}

#[test]
fn where_wait_is_forbidden_jobs_run_and_still_wait_for_the_replica() {
    for (options, acl) in [(&["--rename-command", "WAIT", ""][..], "+wait"), (&[], "-wait")] {
        let world = world(options);
        let _ = world.redis.try_call(("ACL", "SETUSER", "default", acl));
        let replica = RedisServer::replica_of(world.redis.port);
        let runner = world.runner();
        let source =
            "[config]\nsteps = '[]'\n[[sources]]\nkind = 'list'\nkey = 'in'\npush = 'right'";
        runner.deploy("probe", source);
        assert_says(runner.duly(&["doctor"]), &["WAIT is forbidden"]);

        world.redis.run("RPUSH in a b c");
        runner.enqueue("probe?in=1h", "[]");
        assert_eq!(replica.ask::<u64>("ZCARD duly:{default}:default:probe:waiting"), 1);
        eventually(|| runner.counts("probe"), [1, 0, 0, 3]);

        replica.process.signal(Signal::STOP);
        world.redis.run("RPUSH in d");
        assert_eq!(runner.http("POST", "queues/probe/jobs?in=1h", "[]").0, 503);
        assert_eq!(runner.counts("probe")[3], 3);
        eventually(|| readiness(&runner).0, 503);
        replica.process.signal(Signal::CONT);
        eventually(|| (runner.counts("probe")[3], readiness(&runner).0), (4, 200));
    }
}

#[test]
fn a_primary_that_lacks_its_replicas_is_not_ready() {
    let world = world(&[]);
    let runner = world.probe();
    world.redis.run("CONFIG SET min-replicas-to-write 1");
    assert_says(readiness(&runner).1, &["no replica"]);
    assert_says(runner.failing_doctor(), &["`min-replicas-to-write`"]);

    let replica = RedisServer::replica_of(world.redis.port);
    eventually(|| readiness(&runner).0, 200);
    world.redis.run("CONFIG SET min-replicas-to-write 0");
    replica.process.signal(Signal::STOP);
    assert_says(runner.failing_doctor(), &["no replica has confirmed"]);
}

#[test]
fn a_step_is_undone_without_memory_usage() {
    let world = world(&["--rename-command", "MEMORY", ""]);
    let runner = world.probe();
    world.redis.run("MSET a 1 text x");
    world.redis.call::<()>(("RPUSH", "long", vec!["x"; 10_001]));
    let step = |first: &[&str], second: &str| {
        let step = json!({ "write-now": ["step", [], [first, ["INCR", second]]] });
        runner.probe("probe", json!([{ "try": step }]))[0].clone()
    };

    assert_says(step(&["INCR", "a"], "text"), &["not an integer"]);
    assert_eq!(step(&["INCR", "a"], "b"), json!([2, 1]));
    assert_says(step(&["RPUSH", "long", "x"], "b"), &["large key"]);
    assert_says(runner.duly(&["doctor"]), &["MEMORY USAGE is forbidden"]);
}

#[test]
fn a_forbidden_command_that_the_scripts_need_stops_the_start() {
    for (rule, named) in [
        ("-hset -zrangebylex", "HSET, ZRANGEBYLEX"),
        ("-unlink", "UNLINK"),
        ("-eval", "'eval'"),
        ("resetchannels", "PUBLISH, SUBSCRIBE"),
    ] {
        let world = world(&[]);
        world.redis.run(&format!("ACL SETUSER default {rule}"));
        let setup = Setup::with_config(&world.config(None, None));
        assert_says(setup.failing_doctor(), &[named]);
        assert_says(setup.refused(&["serve", "--listen", "127.0.0.1:0"]), &[named]);
        assert_eq!(world.redis.ask::<u64>("DBSIZE"), 0);
    }
}

#[test]
fn doctor_hears_an_expiry_without_config_and_leaves_no_key() {
    let world = world(&[]);
    let setup = Setup::with_config(&world.config(None, None));
    world.redis.run("ACL SETUSER default -config");
    assert_says(setup.duly(&["doctor"]), &["expired unheard"]);
    world.redis.run("ACL SETUSER default +config");
    world.redis.run("CONFIG SET notify-keyspace-events Kgx");
    assert!(!setup.duly(&["doctor"]).contains("expiry"));
    assert_eq!(world.redis.ask::<u64>("DBSIZE"), 0);

    world.redis.run("CONFIG SET maxmemory 1");
    assert_says(setup.failing_doctor(), &["`maxmemory`"]);
}

#[test]
fn too_many_clients_is_an_outage() {
    let world = world(&[]);
    let runner = world.probe();
    let mut only_client = world.redis.connect();
    let mut run = |words: &[&str]| redis::Cmd::new().arg(words).exec(&mut only_client).unwrap();

    run(&["CONFIG", "SET", "maxclients", "1"]);
    run(&["CLIENT", "KILL", "TYPE", "normal"]);

    // The refusal and the close of the connection race, so it is asked until it has met the first.
    until("the cause", || {
        let (status, body) = runner.http("POST", "queues/probe/jobs", "[]");
        assert_eq!(status, 503, "{body}");
        body.contains("`maxclients`").then_some(())
    });
    run(&["CONFIG", "SET", "maxclients", "100"]);
    eventually(|| readiness(&runner).0, 200);
    runner.probe("probe", json!([]));
}

#[test]
fn a_negative_limit_and_zadd_incr_are_valid() {
    let world = world(&[]);
    let runner = world.probe();
    world.redis.run("ZADD z 1 a 2 b");
    let seen = runner.probe(
        "probe",
        json!([
            { "read": ["ZRANGEBYSCORE", "z", "-inf", "+inf", "LIMIT", "0", "-1"] },
            { "read": ["ZRANGE", "z", "0", "9", "BYSCORE", "LIMIT", "1", "-1"] },
            { "write-now": ["step", [], [["ZADD", "z", "XX", "INCR", "5", "a"], ["ZADD", "z", "XX", "INCR", "5", "c"]]] },
            { "write": ["ZADD", "z", "INCR", "1", "a"] },
        ]),
    );
    assert_eq!(seen, json!([["a", "b"], ["b"], ["6", null], null]));
    assert_eq!(world.redis.ask::<u64>("ZSCORE z a"), 7);
}
