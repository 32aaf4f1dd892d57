//! MySQL and MariaDB as people configure them: with limits, read-only, with a binary log.

use serde_json::{Value, json};

use crate::support::*;

fn world(options: &[&str]) -> World {
    let mut world = World::new(Engine::MySql);
    world.unpaid_orders(1);
    world.db_mut().restart_with(options);
    world
}

fn restock() -> Value {
    json!({ "execute": ["UPDATE stock SET quantity = quantity + ?", [1]] })
}

#[test]
fn a_server_with_ten_connections_is_a_smaller_pool() {
    let server = WebServer::start(&["200 OK"], None);
    let url = format!("http://127.0.0.1:{}", server.port);
    let world = world(&["--max-connections=10"]).with_tenant(&format!("http-hosts = [{url:?}]"));
    let runner = world.probe();

    let steps = json!([{ "http": [url, ""] }, restock(), { "wasi": { "sleep": 5 } }]);
    runner.enqueue_copies("probe", 300, steps);

    runner.until_done("probe", 300);
    let log = runner.process.log();
    assert!(log.contains("allows fewer connections") && !log.contains("unavailable"), "{log}");
    assert_eq!(server.requests().len(), 300);
}

#[test]
fn innodb_read_only_is_an_outage() {
    let mut world = world(&[]);
    let runner = world.probe();
    runner.probe("probe", json!([restock()]));
    world.db_mut().shut_down();
    world.db_mut().restart_with(&["--innodb-read-only"]);

    runner.enqueue_copies("probe", 10, json!([restock()]));

    eventually(|| runner.duly(&["status"]).contains("read-only"), true);
    stays(|| runner.counts("probe")[2..].to_vec(), [0, 1]);
    assert_says(runner.failing_doctor(), &["read-only"]);
    world.db_mut().restart_with(&["--innodb-read-only=0"]);
    runner.until_done("probe", 11);
    assert_eq!(world.stock(), "21");
}

#[test]
fn a_server_with_few_prepared_statements_kills_no_job() {
    let world = world(&["--max-prepared-stmt-count=10"]);
    let runner = world.probe();
    let job = |n| json!({ "payload": json!([{ "query": [format!("SELECT {n}"), []] }, restock()]).to_string() });

    runner.enqueue_all("probe", (0..600).map(job));

    runner.until_done("probe", 600);
    assert_eq!(world.stock(), "610");
    world.db().admin("SET GLOBAL max_prepared_stmt_count = 0");
    assert_says(runner.failing_doctor(), &["Raise the server's `max_prepared_stmt_count`"]);
}

#[test]
fn a_statement_or_a_receipt_over_max_allowed_packet_costs_an_attempt() {
    let world = world(&["--max-allowed-packet=64K"]);
    let runner = world.runner();
    runner.deploy("probe", "attempts = 2\nbackoff = '1ms'");
    let text = |bytes| "x".repeat(bytes);
    let length_of = |bytes| json!({ "query": ["SELECT LENGTH(?)", [text(bytes)]] });
    assert_says(runner.probe("probe", json!([length_of(65_500)])), &["65500"]);

    for (name, step) in [
        ("parameter", length_of(65_536)),
        ("statement", json!({ "query": [format!("SELECT '{}'", text(70_000)), []] })),
        ("receipt", json!({ "write-fill": 70_000 })),
    ] {
        let error = runner.probe_error("probe", json!([{ "log": name }, restock(), step]));
        assert_says(error, &["`max_allowed_packet`"]);
        assert_eq!(runner.process.log().matches(&format!("line=\"{name}\"")).count(), 2);
    }
    assert_eq!(world.stock(), "10");
}

#[test]
fn a_binary_log_of_statements_is_refused_until_it_is_changed() {
    let world = world(&["--log-bin=log", "--server-id=1", "--binlog-format=STATEMENT"]);
    assert_refused_before_claiming(&world, "`binlog_format` of MIXED or ROW");

    let runner = world.runner();
    runner.until_logged("binlog_format");
    world.db().admin("SET GLOBAL binlog_format = MIXED");
    runner.until_done("probe", 1);
    runner.probe("probe", json!([restock()]));
    assert_eq!(world.stock(), "11");
}

#[test]
fn what_can_lose_a_commit_is_named() {
    let options =
        ["--innodb-flush-log-at-trx-commit=2", "--log-bin=log", "--server-id=1", "--sync-binlog=0"];
    let world = world(&options);
    let setup = Setup::with_config(&world.config(None, None));
    let mut replica = Database::start(Engine::MySql);
    replica.restart_with(&["--server-id=2"]);
    replica.replicate(world.db());

    let weaknesses =
        ["`innodb_flush_log_at_trx_commit = 1`", "`sync_binlog = 1`", "asynchronous replica"];
    eventually(|| setup.duly(&["doctor"]).contains(weaknesses[2]), true);
    assert_says(setup.duly(&["doctor"]), &weaknesses);
    assert_eq!(world.db().run("SHOW TABLES LIKE 'duly%'"), [""; 0]);
    let runner = world.probe();
    weaknesses.iter().for_each(|weakness| runner.until_logged(weakness));
}

#[test]
fn roots_that_are_given_are_used() {
    let (mut world, certificate, stranger) = (world(&[]), Certificate::new(), Certificate::new());
    world.db_mut().require_tls(&certificate);
    let trusting = |it: &Certificate| {
        let roots = format!("ssl-ca={}", it.file.display());
        Setup::with_config(&world.config(None, None).replace("ssl-mode=disabled", &roots))
    };
    trusting(&certificate).duly(&["sql", "SELECT 1"]);
    assert_says(trusting(&stranger).failing_doctor(), &["`ssl-ca=FILE`"]);
}

#[test]
fn a_url_needs_a_database_and_its_utf8_has_emoji() {
    let world = World::new(Engine::MySql);
    let with = |end: &str| Setup::with_config(&world.config(None, None).replace("/shop?", end));
    assert_says(with("/?").failing_doctor(), &["with the name of one"]);
    assert_says(
        with("/shop?charset=utf8&").duly(&["sql", "SELECT @@character_set_client"]),
        &["utf8mb4"],
    );
}

#[test]
fn a_refusal_in_another_language_shows_no_address() {
    let world = world(&["--lc-messages=de_DE"]);
    let steps = json!([{ "query": ["SELECT * FROM mysql.db", []] }]);
    let error = world.probe().probe_error("probe", steps);
    assert!(error.contains("'shop'") && error.contains("1142"), "{error}");
    assert!(!error.contains("denied") && !error.contains("127.0.0.1"), "{error}");
}
