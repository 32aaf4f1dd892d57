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

#[test]
fn commands_on_this_machine_use_the_file_that_the_runner_was_given() {
    let setup = Setup::new();
    assert_says(setup.duly(&["doctor"]), &["no duly.toml here"]);
    let file =
        setup.write("etc/own.toml", "[tenants.default]\ndatabase = 'sqlite://own.db?mode=rwc'");
    let mut serve =
        setup.command(&["serve", "--config", "etc/own.toml", "--listen", "127.0.0.1:0"]);
    let mut runner = Process::start(&mut serve, &setup.folder.join("log"));
    runner.until_ready(|| setup.piped(&["status"], b"").status.success().then_some(()));

    assert_says(setup.duly(&["doctor"]), &[&format!("{} is valid", file.display())]);
    setup.duly(&["sql", "CREATE TABLE t (n INT)"]);
    assert!(
        setup.folder.join("own.db").exists() && !setup.folder.join(".duly/default.db").exists()
    );
    assert_eq!(setup.refused(&["sql", "SELECT * FROM u"]), "error: no such table: u\n");

    runner.signal(rustix::process::Signal::TERM);
    assert!(runner.wait().success() && !runner.log().contains("WARN"), "{}", runner.log());
}
