use crate::support::*;

fn failing(setup: &Setup) -> String {
    let output = setup.piped(&["doctor"], b"");
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(!output.status.success() && !report.contains("hunter2"), "{report}");
    report
}

#[test]
fn the_defaults_give_the_whole_promise_and_nothing_is_made() {
    let setup = Setup::new();
    assert_says(
        setup.duly(&["doctor"]),
        &["every write fsynced", "SQLite", "happen exactly once."],
    );
    assert!(!setup.folder.join(".duly").exists());
    assert_says(setup.duly(&["completions", "bash"]), &["purge-tenant"]);
}

#[test]
fn a_weaker_promise_is_a_finding_and_what_cannot_work_is_a_failure() {
    let mut world = World::new(Engine::MySql).with_tenant("non-transactional-tables = ['hits']");
    world
        .db()
        .run("CREATE TABLE hits (n INT) ENGINE=MyISAM; CREATE TABLE old (n INT) ENGINE=MyISAM");
    let setup = Setup::with_config(&world.config(None, None));
    let findings = [
        "`appendfsync always`",
        "notify-keyspace-events",
        "more than once: ALTER TABLE hits",
        "refused: ALTER TABLE old",
        "except as",
    ];
    assert_says(setup.duly(&["doctor"]), &findings);

    world.redis.run("CONFIG SET maxmemory-policy allkeys-lru");
    world.db_mut().stop();
    assert_says(failing(&setup), &["noeviction", "mend `database`", "does not work"]);
    world.redis.process.kill();
    assert_says(failing(&setup), &["mend `redis`"]);
    assert_says(failing(&Setup::with_config("leese = '1s'")), &["did you mean `lease`?"]);
}

crate::on_each_server!(missing_grants_on_the_receipts_table_are_found);

fn missing_grants_on_the_receipts_table_are_found(engine: Engine) {
    let world = World::new(engine);
    let setup = Setup::with_config(&world.config(None, None));
    let revoke = |privilege: &str, on: &str| match engine {
        Engine::MySql => {
            world.db().admin(&format!("REVOKE {privilege} ON shop.* FROM shop@'127.0.0.1'"))
        }
        _ => world.db().run(&format!("REVOKE {privilege} ON {on}")),
    };
    setup.duly(&["doctor"]);
    assert_says(setup.refused(&["sql", "SELECT * FROM duly_receipts"]), &["duly_receipts"]);

    world.probe().probe("probe", serde_json::json!([{ "query": ["SELECT 1", []] }]));
    revoke("CREATE", "SCHEMA public FROM pg_database_owner, PUBLIC");
    setup.duly(&["doctor"]);
    revoke("DELETE", "duly_receipts FROM shop");
    assert_says(failing(&setup), &["grant SELECT, INSERT, UPDATE and DELETE"]);
    world.db().run("DROP TABLE duly_receipts");
    assert_says(failing(&setup), &["CREATE TABLE IF NOT EXISTS"]);
}
