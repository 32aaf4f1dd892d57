//! Jobs that only read. Once a queue has run a few in a row, they get no transaction and no receipt.

use serde_json::{Value, json};

use crate::{
    sql_guard::{restock, world},
    support::*,
};

crate::on_each_engine!(
    a_job_that_goes_on_to_write_commits_once,
    the_receipt_of_an_earlier_run_is_honoured,
    a_runner_is_killed_before_the_ack,
);
crate::on_each_server!(
    direct: they_write_no_receipt_and_hold_no_connection,
    a_write_behind_a_view_gets_a_transaction,
    a_read_gives_what_it_would_in_a_transaction,
    a_restart_of_the_server_costs_nothing,
    a_timeout_stops_the_read_on_the_server,
);

fn query(sql: &str) -> Value {
    json!({ "query": [sql, []] })
}

fn read_stock() -> Value {
    query("SELECT quantity FROM stock WHERE product_id = 1")
}

fn push(value: &str) -> Value {
    json!({ "write": ["RPUSH", "seen", value] })
}

fn receipts(world: &World) -> String {
    world.db().one("SELECT COUNT(*) FROM duly_receipts")
}

/// Runs enough jobs that only read for the queue `probe` to expect more of them.
fn warm_up(runner: &Runner) {
    for _ in 0..20 {
        runner.probe("probe", json!([read_stock()]));
    }
}

#[test]
fn they_write_no_receipt_on_sqlite() {
    they_write_no_receipt_and_hold_no_connection(Engine::Sqlite);
}

fn they_write_no_receipt_and_hold_no_connection(engine: Engine) {
    let world = world(engine).with_tenant("max-db-connections = 1");
    let runner = world.probe();
    warm_up(&runner);
    let before = receipts(&world);

    let ready = json!({ "write-now": ["ready", [], [["SET", "ready", "1"]]] });
    let waiting =
        runner.enqueue("probe", json!([read_stock(), ready, { "gate": "go" }, read_stock()]));
    eventually(|| world.redis.ask::<bool>("EXISTS ready"), true);
    runner.enqueue_copies("probe", 500, json!([read_stock(), push("$id")]));
    eventually(|| world.redis.list("seen").len(), 500);
    world.db().run("UPDATE stock SET quantity = 7");
    world.redis.run("SET go 1");

    let seen: Value =
        runner.job_when(&waiting, "done")["result"].as_str().unwrap().parse().unwrap();
    assert_eq!([&seen[0]["rows"], &seen[3]["rows"]], [&json!([[10]]), &json!([[7]])]);
    assert_eq!(receipts(&world), before);
}

fn a_job_that_goes_on_to_write_commits_once(engine: Engine) {
    let world = world(engine).with_tenant("max-db-connections = 1");
    let runner = world.runner();
    runner.deploy("probe", "backoff = '1ms'");
    warm_up(&runner);

    let fails_once = json!({ "on": [1, { "retry": ["not yet", null] }] });
    let seen = runner.probe("probe", json!([read_stock(), restock(), read_stock(), fails_once]));

    assert_eq!([&seen[0]["rows"], &seen[2]["rows"]], [&json!([[10]]), &json!([[12]])]);
    assert_eq!(world.stock(), "12");
}

/// As after Redis is restored from a backup: the job waits again, and its first run has written.
fn the_receipt_of_an_earlier_run_is_honoured(engine: Engine) {
    let world = world(engine);
    let (runner, waiting) = (world.probe(), "duly:{default}:default:probe:waiting");
    runner.duly(&["pause", "probe"]);
    runner.duly(&[
        "config",
        "set",
        "probe",
        "steps",
        &json!([restock(), push("wrote")]).to_string(),
    ]);
    runner.enqueue("probe", "");
    world.redis.run(&format!("COPY {waiting} snapshot"));
    runner.duly(&["resume", "probe"]);
    runner.until_done("probe", 1);
    runner.duly(&[
        "config",
        "set",
        "probe",
        "steps",
        &json!([read_stock(), push("read")]).to_string(),
    ]);
    warm_up(&runner);

    world.redis.run("DEL seen");
    world.redis.run(&format!("RENAME snapshot {waiting}"));

    eventually(|| world.redis.list("seen"), ["wrote"]);
    assert_eq!(world.stock(), "12");
}

fn a_runner_is_killed_before_the_ack(engine: Engine) {
    let world = world(engine).with_lease("1s");
    let redis = Proxy::to(world.redis.port);
    let mut victim = world.runner_via(Some(redis.port), None);
    victim.deploy("probe", "");
    warm_up(&victim);
    let ack = redis.trap(At::Request(world.redis.script("complete")), Then::Hold);
    let id = victim.enqueue("probe", json!([read_stock(), push("once")]));
    ack.wait();
    victim.process.kill();

    let successor = world.runner();
    successor.job_when(&id, "done");
    ack.release();

    stays(|| world.redis.list("seen"), ["once"]);
}

fn a_write_behind_a_view_gets_a_transaction(engine: Engine) {
    let world = world(engine);
    let add = "UPDATE stock SET quantity = quantity + 2; RETURN 1;";
    let runner = world.runner();
    let function = match engine {
        Engine::MySql => format!("CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN {add} END"),
        _ => format!("CREATE FUNCTION f() RETURNS INT LANGUAGE plpgsql AS 'BEGIN {add} END'"),
    };
    runner.duly(&["sql", &format!("{function}; CREATE VIEW writes AS SELECT f() AS one")]);
    runner.deploy("probe", "backoff = '1ms'");
    warm_up(&runner);

    let fails_once = json!({ "on": [1, { "retry": ["not yet", null] }] });
    runner.probe("probe", json!([query("SELECT one FROM writes"), fails_once]));

    assert_eq!(world.stock(), "12");
    assert!(!runner.process.log().contains("unavailable"));
}

fn a_read_gives_what_it_would_in_a_transaction(engine: Engine) {
    let world = world(engine).with_tenant("time-zone = '+08:00'\nmax-rows = 2");
    let kind = if engine == Engine::MySql { "TIMESTAMP" } else { "TIMESTAMPTZ" };
    world.db().run(&format!(
        "CREATE TABLE t (at {kind}, share FLOAT8); INSERT INTO t VALUES ('2027-01-31 10:00:00', 0.1)"
    ));
    let runner = world.probe();
    let reads = [
        query("SELECT at, share FROM t"),
        json!({ "query": ["SELECT ? AS given, share FROM t WHERE share < ?", [7, 0.5]] }),
        query("SELECT missing FROM t"),
        query("SELECT 1 UNION SELECT 2 UNION SELECT 3"),
    ];
    let run = |read: &Value| runner.probe("probe", json!([{ "try": read }, "rollback"]));
    let in_a_transaction = reads.each_ref().map(run);

    let by_themselves = reads.each_ref().map(|read| {
        warm_up(&runner);
        run(read)
    });

    assert_eq!(by_themselves, in_a_transaction);
}

fn a_restart_of_the_server_costs_nothing(engine: Engine) {
    let mut world = world(engine);
    let runner = world.probe();
    warm_up(&runner);

    world.db_mut().restart();

    assert_eq!(runner.probe("probe", json!([read_stock()]))[0]["rows"], json!([[10]]));
}

fn a_timeout_stops_the_read_on_the_server(engine: Engine) {
    let world = world(engine);
    let sleep = if engine == Engine::MySql { "SLEEP(600)" } else { "pg_sleep(600)::text" };
    world.db().run(&format!("CREATE VIEW slow AS SELECT {sleep} AS slept"));
    let runner = world.runner();
    runner.deploy("probe", "attempts = 1\ntimeout = '2s'");
    warm_up(&runner);

    assert_says(
        runner.probe_error("probe", json!([query("SELECT slept FROM slow")])),
        &["`timeout`"],
    );

    eventually(|| world.db().statements(), [""; 0]);
}

#[test]
fn a_primary_that_turns_read_only_is_not_read_from_any_more() {
    let world = world(Engine::MySql);
    let runner = world.probe();
    warm_up(&runner);

    world.db().admin("SET GLOBAL read_only = 1");
    let id = runner.enqueue("probe", json!([read_stock(), push("read")]));

    runner.until_logged("read-only");
    assert_eq!(world.redis.list("seen"), [""; 0]);
    world.db().admin("SET GLOBAL read_only = 0");
    runner.job_when(&id, "done");
}

#[test]
fn found_rows_counts_the_jobs_own_last_read() {
    let world = world(Engine::MySql);
    let runner = world.probe();
    warm_up(&runner);

    let limited = query("SELECT SQL_CALC_FOUND_ROWS n FROM (SELECT 1 n UNION SELECT 2) t LIMIT 1");
    let seen = runner.probe("probe", json!([limited, query("SELECT FOUND_ROWS()")]));

    assert_eq!(seen[1]["rows"], json!([[2]]));
}
