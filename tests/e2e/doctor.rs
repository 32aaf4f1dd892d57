use crate::support::*;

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
    assert_says(setup.failing_doctor(), &["noeviction", "fix `database`", "does not work"]);
    world.redis.process.kill();
    assert_says(setup.failing_doctor(), &["fix `redis`"]);
    assert_says(Setup::with_config("leese = '1s'").failing_doctor(), &["did you mean `lease`?"]);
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
    assert_says(setup.failing_doctor(), &["grant SELECT, INSERT, UPDATE and DELETE"]);
    world.db().run("DROP TABLE duly_receipts");
    assert_says(setup.failing_doctor(), &["CREATE TABLE IF NOT EXISTS"]);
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

#[test]
fn a_parameter_that_is_not_understood_is_refused_in_every_url() {
    let database = |url: &str| format!("[tenants.a]\ndatabase = '{url}'");
    let mysql = |query: &str| database(&format!("mysql://u:hunter2@127.0.0.1:1/shop?{query}"));
    let postgres =
        |query: &str| database(&format!("postgres://u:hunter2@127.0.0.1:1/shop?{query}"));
    for (config, complaint) in [
        (mysql("ssl_mode=VERIFY_IDENTITY"), r#"no parameter "ssl_mode": it takes ssl-mode,"#),
        (mysql("sslaccept=strict"), r#"no parameter "sslaccept""#),
        (mysql("tls=true"), r#"no parameter "tls""#),
        (mysql("ssl-mode=verify-full"), "verify_identity"),
        (mysql("ssl-mode=verify_identity&ssl-mode=disabled"), "twice"),
        (mysql("ssl-mode=verify_identity&sslmode=disabled"), "twice"),
        (mysql("charset=latin1"), "utf8mb4"),
        (mysql("ssl-ca=nowhere"), "cannot read `ssl-ca`"),
        (database("mysql://u:a?hunter2@127.0.0.1:1/shop"), "%XX"),
        (postgres("ssl=true"), r#"no parameter "ssl": it takes sslmode,"#),
        (postgres("sslmode=strict"), "verify-full"),
        (postgres("sslcert=duly.toml"), "both `sslcert` and `sslkey`"),
        (database("sqlite://shop.db?journal=off"), "`journal`"),
        ("redis = 'redis://:hunter2@127.0.0.1:1?ssl=true'".into(), r#"no parameter "ssl""#),
        ("[tenants.a]\nsmtp = { url = 'smtp://u:hunter2@127.0.0.1:1?starttls=true', sender = 'a@b.example' }".into(), r#"no parameter "starttls""#),
        ("[tenants.a]\nhttp-proxy = 'http://u:hunter2@127.0.0.1:1?tls=true'".into(), "no path or parameter"),
    ] {
        let setup = Setup::with_config(&config);
        assert_says(setup.failing_doctor(), &[complaint]);
        assert_says(setup.refused(&["serve", "--listen", "127.0.0.1:0"]), &[complaint]);
    }
}

#[test]
fn an_sqlite_file_is_tried_and_not_made() {
    let setup = Setup::with_config("[tenants.default]\ndatabase = 'sqlite://data/shop.db'");
    assert_says(setup.failing_doctor(), &["cannot make a file in"]);
    std::fs::create_dir(setup.folder.join("data")).unwrap();
    assert_says(setup.duly(&["doctor"]), &["rolled back"]);
    assert_eq!(std::fs::read_dir(setup.folder.join("data")).unwrap().count(), 0);

    setup.duly(&["sql", "CREATE TABLE t (n INT)"]);
    setup.duly(&["doctor"]);
    assert_says(setup.refused(&["sql", "SELECT * FROM duly_receipts"]), &["no such table"]);
}
