//! What is particular to a pooler. The tests of SQL and of crashes run through one too.

use serde_json::{Value, json};

use crate::support::*;

fn world(database: &str, settings: &str) -> World {
    let mut world = World::new(Engine::Postgres);
    world.db_mut().add_pgbouncer(database, settings);
    world
}

fn query(sql: &str) -> Value {
    json!({ "query": [sql, []] })
}

#[test]
fn runners_that_share_a_server_connection_run_only_their_own_statements() {
    let world = world("", "default_pool_size = 1");
    world.db().run(
        "CREATE TYPE side AS ENUM ('credit', 'debit'); CREATE DOMAIN cents AS int; \
         CREATE TABLE credit (side side, amount cents); CREATE TABLE debit (LIKE credit)",
    );
    // What an application's driver has left there, under the names that drivers choose.
    let mut application = world.db().session_at(world.db().port);
    (0..4).for_each(|n| drop(application.run(&format!("PREPARE s{n} AS DELETE FROM credit"))));
    let runners = [world.runner(), world.runner()];
    for (runner, side) in runners.iter().zip(["credit", "debit"]) {
        runner.deploy(side, "attempts = 1");
        let insert = format!("INSERT INTO {side} VALUES (?, ?) RETURNING side");
        runner.enqueue_copies(side, 200, json!([{ "query": [insert, [side, true]] }]));
    }

    for side in ["credit", "debit"] {
        runners[0].until_done(side, 200);
        let rows = world.db().run(&format!("SELECT side, sum(amount) FROM {side} GROUP BY 1"));
        assert_eq!(rows, [format!("{side} 200")]);
    }
    assert_eq!(application.run("SELECT count(*) FROM pg_prepared_statements"), ["4"]);
    assert_says(runners[0].duly(&["doctor"]), &["behind a pooler"]);
}

#[test]
fn a_timeout_stops_its_own_statement_and_no_transaction_of_the_applications() {
    for is_encrypted in [false, true] {
        let (mut world, certificate) = (World::new(Engine::Postgres), Certificate::new());
        let [file, key] = world.db().install(&certificate);
        let tls = format!(
            "client_tls_sslmode = allow\nclient_tls_cert_file = {file}\nclient_tls_key_file = {key}"
        );
        let tls = if is_encrypted { &tls } else { "" };
        world.db_mut().add_pgbouncer("", &format!("default_pool_size = 2\n{tls}"));
        let runner = world.runner();
        runner.deploy("probe", "attempts = 1\ntimeout = '1s'");
        runner.probe("probe", json!([query("SELECT 1")]));
        // It takes the server connection that the runner has had so far.
        let mut application = world.db().session_at(world.db().port);
        application.run("BEGIN; INSERT INTO stock VALUES (1, 10)");

        // With the server's own limit lifted, only the runner can stop it.
        let steps = json!([
            query("SELECT set_config('statement_timeout', '0', true)"),
            query("SELECT pg_sleep(600)")
        ]);
        assert_says(runner.probe_error("probe", steps), &["`timeout`"]);

        eventually(|| world.db().statements(), [""; 0]);
        application.run("COMMIT");
        assert_eq!(world.stock(), "10");
    }
}

#[test]
fn a_job_neither_leaves_state_on_a_shared_connection_nor_takes_the_poolers_away() {
    let world = world("connect_query='SET work_mem = 1234'", "default_pool_size = 1");
    let (runner, mut application) = (world.probe(), world.db().session_at(world.db().port));
    let mut state = || {
        application.run(
            "SELECT current_setting('work_mem'), current_setting('search_path'), \
             current_setting('statement_timeout'), count(*) FROM pg_locks WHERE locktype = 'advisory'",
        )
    };
    let before = state();
    assert_says(&before[0], &["1234kB"]);
    let backend = |sql: &str| {
        runner.probe("probe", json!([query(sql), query("SELECT pg_backend_pid()")]))[1].clone()
    };

    let local = "SELECT set_config('search_path', concat('pg_', 'catalog'), true)";
    assert_eq!(backend(local), backend("SELECT 1"));
    assert_eq!(state(), before);
    for lasting in [
        "SELECT set_config('search_path', 'pg_catalog', false)",
        "SELECT set_config('work_mem', '64', NOT true)",
        "SELECT pg_advisory_lock(7)",
    ] {
        backend(lasting);
        eventually(&mut state, before.clone());
    }
}

#[test]
fn jobs_that_wait_long_in_the_poolers_queue_meet_no_outage() {
    let world = world("", "default_pool_size = 1");
    let runner = world.probe();
    let slow = runner.enqueue("probe", json!([query("SELECT pg_sleep(12)")]));
    eventually(|| world.db().statements().concat().contains("pg_sleep"), true);

    runner.enqueue_copies("probe", 20, json!([query("SELECT 1")]));

    runner.job_when(&slow, "done");
    runner.until_done("probe", 21);
    assert!(!runner.process.log().contains("unavailable"), "{}", runner.process.log());
}

#[test]
fn its_limit_on_clients_is_a_smaller_pool() {
    let world = world("", "max_client_conn = 4");
    let runner = world.probe();
    runner.enqueue_copies("probe", 100, json!([query("SELECT pg_sleep(0.02)")]));
    runner.until_done("probe", 100);
    let log = runner.process.log();
    assert!(log.contains("allows fewer connections") && !log.contains("unavailable"), "{log}");
}

#[test]
fn in_session_mode_a_small_pool_is_shared_and_given_back() {
    let world = world("pool_mode=session", "default_pool_size = 4");
    let runner = world.probe();
    runner.enqueue_copies("probe", 100, json!([query("SELECT pg_sleep(0.1)")]));
    runner.until_done("probe", 100);
    let log = runner.process.log();
    assert!(log.contains("allows fewer connections") && !log.contains("unavailable"), "{log}");

    let mut applications = [(); 4].map(|()| world.db().session_at(world.db().port));
    applications.iter_mut().for_each(|session| assert_eq!(session.run("SELECT 1"), ["1"]));
}

#[test]
fn statement_mode_is_refused() {
    assert_refused_before_claiming(&world("pool_mode=statement", ""), "`pool_mode`");
}
