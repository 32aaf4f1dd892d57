//! Reads, staged writes and `write-now`.

use serde_json::{Value, json};

use crate::support::*;

fn words(line: &str) -> Value {
    line.split(' ').collect()
}

fn read(line: &str) -> Value {
    json!({ "read": words(line) })
}

fn write(line: &str) -> Value {
    json!({ "write": words(line) })
}

fn now(step: &str, checks: &[(&str, &str, Value)], writes: &[&str]) -> Value {
    let checks =
        checks.iter().map(|(read, comparison, operand)| json!([words(read), comparison, operand]));
    json!({
        "write-now": [step, Value::from_iter(checks), Value::from_iter(writes.iter().map(|line| words(line)))],
    })
}

#[test]
fn the_everyday_commands_work_on_every_type() {
    let world = World::without_database().with_tenant("key-prefix = 'shop:'");
    let runner = world.probe();
    let writes = [
        "SET s 1 EX 100",
        "INCRBY s 9223372036854775800",
        "MSET m1 a m2 b",
        "DEL m2",
        "HSET h f 1 g 2",
        "HINCRBYFLOAT h f 0.5",
        "RPUSH l a b c d",
        "LTRIM l 0 2",
        "LREM l 0 b",
        "LMOVE l l2 LEFT RIGHT",
        "SADD set x y",
        "SREM set y",
        "ZADD z 1.5 a 2 b 3 c",
        "ZREMRANGEBYSCORE z 3 +inf",
        "XADD x MAXLEN ~ 9 1-1 f v",
        "PEXPIRE h 100000",
    ];
    let reads = [
        ("GET s", json!("9223372036854775801")),
        ("MGET m1 m2", json!(["a", null])),
        ("HGETALL h", json!(["f", "1.5", "g", "2"])),
        ("LRANGE l 0 -1", json!(["c"])),
        ("LINDEX l2 0", json!("a")),
        ("SMEMBERS set", json!(["x"])),
        ("SISMEMBER set y", json!(0)),
        ("ZRANGE z 0 -1 WITHSCORES", json!(["a", "1.5", "b", "2"])),
        ("ZSCORE z c", json!(null)),
        ("XRANGE x - +", json!([["1-1", "f", "v"]])),
        ("TYPE x", json!("stream")),
        ("TTL l", json!(-1)),
    ];

    runner.probe("probe", writes.map(write).into());

    let seen = runner.probe("probe", reads.iter().map(|(line, _)| read(line)).collect());
    assert_eq!(seen, Value::from_iter(reads.map(|(_, reply)| reply)));
    assert!(world.redis.ask::<i64>("PTTL shop:h") > 0);
}

#[test]
fn a_refused_command_says_why() {
    let world = World::without_database();
    world.redis.run("SET word w");
    let runner = world.probe();
    for (step, kind, cause) in [
        (write("FLUSHALL"), "denied", "not among"),
        (read("KEYS *"), "denied", "not among"),
        (read("GET duly:layout"), "denied", "the runner"),
        (write("MSET fine 1 duly:layout 2"), "denied", "the runner"),
        (write("SET a b PX 0"), "invalid", "above 0"),
        (read("LLEN word"), "invalid", "WRONGTYPE"),
        (read("GET staged"), "invalid", "staged write"),
    ] {
        let seen = runner.probe("probe", json!([write("SET staged 1"), { "try": step }]));
        assert_eq!(seen[1]["kind"], kind, "{seen}");
        assert_says(&seen[1]["error"], &[cause]);
    }
}

#[test]
fn a_step_happens_once_and_later_attempts_get_its_verdict() {
    let world = World::without_database();
    world.redis.run("SET left 1");
    let runner = world.runner();
    runner.deploy("probe", "backoff = '1ms'");
    let take = |step| {
        now(
            step,
            &[("EXISTS closed", "=", json!(0)), ("GET left", ">", json!(0))],
            &["DECR left", "SET last $id", "LPOP none"],
        )
    };
    let refill = json!({ "on": [1, now("refill", &[], &["INCRBY left 5"])] });

    let seen = runner.probe(
        "probe",
        json!([take("first"), take("second"), refill, { "on": [1, { "panic": "no" }] }, "job"]),
    );

    assert_eq!(
        [&seen[0], &seen[1], &seen[4]["attempt"]],
        [&json!([0, "OK", null]), &json!({ "refused": 1 }), &json!(2)]
    );
    assert_eq!(world.redis.ask::<u32>("GET left"), 5);
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn checks_compare_exactly() {
    let world = World::without_database();
    world.redis.run("MSET big 9007199254740993 word Banana");
    world.redis.run("ZADD z 1.5 m");
    let runner = world.probe();
    for (read, comparison, operand, holds) in [
        ("GET big", ">", json!(9007199254740992i64), true),
        ("GET big", "=", json!(9007199254740992i64), false),
        ("GET none", "=", json!(0), true),
        ("GET none", "=", json!(null), true),
        ("GET none", "=", json!(""), false),
        ("GET word", "!=", json!(null), true),
        ("GET word", "<", json!("apple"), true),
        ("ZSCORE z m", "<=", json!(1), false),
        ("ZCARD z", ">=", json!(1), true),
        ("TYPE z", "=", json!("zset"), true),
    ] {
        let seen =
            runner.probe("probe", json!([now("s", &[(read, comparison, operand.clone())], &[])]));
        assert_eq!(seen[0] == json!([]), holds, "{read} {comparison} {operand}");
    }
    assert_eq!(
        runner.probe("probe", json!([now("s", &[], &["INCRBY big 2"])])),
        json!([["9007199254740995"]])
    );
}

#[test]
fn a_step_that_redis_refuses_writes_nothing() {
    let world = World::without_database();
    world.redis.run("SET word w");
    world.redis.run("RPUSH list a");
    world.redis.run("EXPIRE list 1000");
    let runner = world.probe();
    for writes in [
        &["RPUSH list b", "SADD word x"][..],
        &["RPUSH list b", "SET new 1", "INCR word"],
        &["INCR new", "DEL list", "SADD new x"],
    ] {
        assert_eq!(
            runner.probe("probe", json!([{ "try": now("s", &[], writes) }]))[0]["kind"],
            "invalid"
        );
        assert_eq!(world.redis.list("list"), ["a"], "{writes:?}");
        assert!(world.redis.ask::<i64>("TTL list") > 0 && !world.redis.ask::<bool>("EXISTS new"));
    }
}

#[test]
fn a_refused_staged_write_harms_no_other_job_and_a_retry_resumes_there() {
    let world = World::new(Engine::Sqlite);
    world.unpaid_orders(1);
    world.redis.run("SET second word");
    let runner = world.probe();
    let restock = json!({ "execute": ["UPDATE stock SET quantity = quantity + 2", []] });
    let follow_up =
        json!({ "enqueue": { "queue": "probe", "payload": [write("RPUSH third follow-up")] } });
    let healthy = vec![json!({ "payload": json!([write("INCR healthy")]).to_string() }); 20];
    runner.duly(&["pause", "probe"]);
    runner.enqueue_all("probe", healthy.clone());
    let id = runner.enqueue(
        "probe",
        json!([restock, write("RPUSH first x"), write("RPUSH second x"), follow_up]),
    );
    runner.enqueue_all("probe", healthy);
    runner.duly(&["resume", "probe"]);
    let lengths = || ["first", "third"].map(|key| world.redis.list(key).len());

    for _ in 0..2 {
        runner.until_done("probe", 40);
        assert_says(
            &runner.job_when(&id, "blocked")["error"],
            &["RPUSH second", "WRONGTYPE", "retry"],
        );
        assert_eq!(lengths(), [1, 0]);
        runner.duly(&["retry", &id]);
    }
    runner.job_when(&id, "blocked");
    world.redis.run("DEL second");
    runner.duly(&["retry", &id]);

    runner.until_done("probe", 42);
    assert_eq!(
        (lengths(), world.redis.list("second").len(), world.stock()),
        ([1, 1], 1, "12".into())
    );
    assert_eq!(world.redis.ask::<u32>("GET healthy"), 40);
    assert_eq!(world.redis.leftovers(), [""; 0]);
}
