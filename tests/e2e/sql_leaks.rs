//! What `docs/tenants.md` says of a handler's SQL is true.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn attempt(runner: &Runner, sql: &str) -> Value {
    runner.probe("probe", json!([{ "try": { "query": [sql, []] } }, "rollback"]))[0].take()
}

crate::on_each_engine!(a_handler_makes_no_object_and_sees_no_address);

fn a_handler_makes_no_object_and_sees_no_address(engine: Engine) {
    let world = World::new(engine);
    let runner = world.probe();
    let (denied, allowed): (&[&str], &[&str]) = match engine {
        Engine::MySql => (
            &[
                "SELECT @@hostname",
                "SELECT @@GLOBAL.`bind_address`",
                "SELECT USER()",
                "SELECT host FROM information_schema.processlist",
                "SELECT * FROM `information_schema` . global_variables",
                "SELECT * FROM performance_schema.session_account_connect_attrs",
                "SELECT * FROM mysql.user",
            ],
            &["SELECT @@session.time_zone, @@version", "SELECT 1 FROM information_schema.tables"],
        ),
        Engine::Postgres => (
            &[
                "SELECT 1 AS x INTO t",
                "SELECT 1 AS x INTO TEMP t",
                "(SELECT 1. INTO UNLOGGED t)",
                "SELECT (1) insert INTO t",
                "WITH insert AS (INSERT INTO stock VALUES (9, 9)) SELECT 1 INTO t",
                "SELECT lo_from_bytea(0, 'x')",
                "SELECT (0::oid).lo_create",
                r#"SELECT U&"lo\005fcreate"(0)"#,
                "SELECT query_to_xml('SELECT lo_create(0)', true, true, '')",
                "SELECT pg_logical_emit_message(false, 'a', 'b')",
            ],
            &["WITH a AS (SELECT 1) INSERT INTO stock SELECT 1, 1 FROM a;", "SELECT 1 AS into"],
        ),
        Engine::Sqlite => (
            &["DELETE FROM 'duly_receipts'", "SELECT file FROM pragma_database_list"],
            &["SELECT name FROM sqlite_schema WHERE name <> 'duly_receipts'"],
        ),
    };
    for sql in denied {
        let refusal = attempt(&runner, sql);
        assert_eq!(refusal["kind"], "denied", "{sql}: {refusal}");
        assert!(!refusal.to_string().contains("127.0.0.1"), "{refusal}");
    }
    for sql in allowed {
        assert_eq!(attempt(&runner, sql)["error"], Value::Null, "{sql}");
    }
    if engine == Engine::Postgres {
        // The server now ends a string elsewhere than the runner's lexer does.
        let steps = [
            "SELECT set_config('standard_conforming_strings', 'off', true)",
            r"SELECT 'a\'' AS x INTO t --'",
        ];
        let steps = steps.map(|sql| json!({ "query": [sql, []] }));
        assert_says(runner.probe_error("probe", steps.into()), &["no DDL"]);
        runner.duly(&["sql", "SELECT 1 AS x INTO t"]);
    }
}

#[test]
fn the_manuals_grants_hide_what_only_postgres_can() {
    let world = World::new(Engine::Postgres);
    let manual = fs::read_to_string(repository().join("docs/tenants.md")).unwrap();
    let blocks = manual.split("```sql\n").filter_map(|rest| rest.split("```").next());
    let blocks = Vec::from_iter(blocks.skip(1));
    let account = blocks[0].split_once("-- PostgreSQL").unwrap().1.replace("...", "hunter2");
    account.split_inclusive(';').for_each(|statement| drop(world.db().admin(statement)));
    let config = world.config(None, None).replace("shop", "acme");
    Setup::with_config(&config.replace("acme:hunter2", "admin")).duly(&["sql", blocks[1]]);
    let runner = Setup::with_config(&config).serve();
    runner.deploy("probe", "attempts = 1");

    for hidden in [
        "* FROM pg_roles",
        "* FROM pg_user",
        "* FROM pg_database",
        "* FROM pg_stat_database",
        "* FROM pg_stat_activity",
        "* FROM pg_settings",
        "* FROM pg_shadow",
        "inet_server_addr()",
        "inet_server_port()",
        "inet_client_addr()",
        "current_setting('listen_addresses')",
        "current_setting('port', true)",
        "pg_stat_get_backend_client_addr(1)",
        "pg_read_file('postgresql.conf')",
    ] {
        assert_eq!(attempt(&runner, &format!("SELECT {hidden}"))["code"], "42501", "{hidden}");
    }
    assert_says(runner.refused(&["sql", "SELECT lo_create(0)"]), &["permission denied"]);

    // The runner itself needs none of that: it commits, reads a table source and ends a statement.
    runner.duly(&["sql", "CREATE TABLE queue (id INT, message TEXT, at DATE)"]);
    runner.duly(&["doctor"]);
    let source = "[[sources]]\nkind = 'table'\ntable = 'queue'\ndue-column = 'at'";
    runner.deploy("rows", source);
    runner.duly(&["sql", "INSERT INTO queue VALUES (1, '[]', '2020-01-01')"]);
    runner.until_done("rows", 1);
    runner.deploy("brief", "attempts = 1\ntimeout = '200ms'");
    let steps = ["SELECT set_config('statement_timeout', '0', false)", "SELECT pg_sleep(600)"];
    runner.probe_error("brief", steps.map(|sql| json!({ "query": [sql, []] })).into());
    let sleeping = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually(|| world.db().admin(sleeping), [""; 0]);
}
