//! PostgreSQL as people configure it: without waiting for the disk, with TLS, with other logins.

use serde_json::json;

use crate::support::*;

/// A folder whose URL has this query, and a host other than the server's address if one is given.
fn with_url(world: &World, host: &str, query: &str) -> Setup {
    let config = world.config(None, None).replace("hunter2@127.0.0.1", &format!("hunter2@{host}"));
    Setup::with_config(&config.replace("/shop\"", &format!("/shop?{query}\"")))
}

fn is_encrypted(setup: &Setup) -> bool {
    let ask = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    setup.duly(&["sql", ask]).contains("true")
}

#[test]
fn a_jobs_commit_survives_a_crash_although_the_server_does_not_wait_for_the_disk() {
    let mut world = World::new(Engine::Postgres);
    world.db().run("CREATE TABLE runs (id TEXT)");
    world.db_mut().restart_with(&["--synchronous-commit=off", "--wal-writer-delay=10s"]);
    let runner = world.probe();
    let steps = json!([
        { "query": ["SELECT set_config('synchronous_commit', 'off', true)", []] },
        { "execute": ["INSERT INTO runs VALUES (?)", ["$id"]] },
    ]);
    runner.enqueue_copies("probe", 300, steps);
    runner.until_done("probe", 300);

    world.db_mut().restart();

    assert_eq!(world.db().one("SELECT count(*) FROM runs"), "300");
}

#[test]
fn what_can_still_lose_a_commit_is_named() {
    let mut world = World::new(Engine::Postgres);
    world.redis.run("CONFIG SET appendfsync always");
    let setup = Setup::with_config(&world.config(None, None));
    assert_says(setup.duly(&["doctor"]), &["rolled back", "happen exactly once."]);

    world.db_mut().restart_with(&["--fsync=off"]);
    world.db().run("CREATE UNLOGGED TABLE hits (n INT)");
    let _replica = world.db().stream_wal();
    eventually(|| world.db().admin("SELECT count(*) FROM pg_stat_replication"), ["1"]);

    let weaknesses = ["`fsync = on`", "asynchronous replica", "hits SET LOGGED"];
    assert_says(setup.duly(&["doctor"]), &[&weaknesses[..], &["except as"]].concat());
    let runner = world.probe();
    weaknesses.iter().for_each(|weakness| runner.until_logged(weakness));
}

#[test]
fn a_synchronous_standby_that_is_away_is_named() {
    let mut world = World::new(Engine::Postgres);
    world.db_mut().restart_with(&["--synchronous-standby-names=*"]);
    assert_refused_before_claiming(&world, "wait for a standby");
}

#[test]
fn tls_is_used_when_it_is_offered_and_verified_as_far_as_the_url_asks() {
    let (mut world, stranger) = (World::new(Engine::Postgres), Certificate::new());
    let at_ip = |world: &World, query: &str| with_url(world, "127.0.0.1", query);
    assert!(!is_encrypted(&at_ip(&world, "sslmode=prefer")));
    assert_says(at_ip(&world, "sslmode=require").failing_doctor(), &["has no TLS"]);

    // As PostgreSQL's manual makes one: it is marked as a CA's.
    let certificate = Certificate::with("DNS:localhost", "CA:TRUE");
    world.db_mut().require_tls(&certificate);
    let [own, other] =
        [&certificate, &stranger].map(|it| format!("sslrootcert={}", it.file.display()));

    world.probe().probe("probe", json!([{ "execute": ["INSERT INTO stock VALUES (1, 12)", []] }]));
    for query in ["", "sslmode=prefer", "sslmode=allow", &format!("sslmode=verify-ca&{own}")] {
        assert!(is_encrypted(&at_ip(&world, query)), "{query}");
    }
    for mode in ["require", "verify-full"] {
        let query = format!("sslmode={mode}&{own}&channel_binding=require");
        assert!(is_encrypted(&with_url(&world, "localhost", &query)));
        assert_says(at_ip(&world, &query).failing_doctor(), &["`sslmode=verify-ca`"]);
    }
    for query in
        ["sslmode=require", "sslmode=verify-ca", &format!("sslmode=verify-ca&{other}"), &other]
    {
        let report = with_url(&world, "localhost", query).failing_doctor();
        assert_says(report, &["`sslrootcert=FILE`", "`sslmode=prefer`"]);
    }
    assert_says(at_ip(&world, "sslmode=disable").failing_doctor(), &["no encryption"]);

    world.db_mut().admit("hostnossl all shop all scram-sha-256");
    assert!(!is_encrypted(&at_ip(&world, "")));
    assert_says(at_ip(&world, "channel_binding=require").failing_doctor(), &["pg_hba.conf"]);
}

#[test]
fn a_server_may_demand_a_client_certificate() {
    let (mut world, certificate) =
        (World::new(Engine::Postgres), Certificate::new().of_version_1());
    world.db_mut().require_tls(&certificate);
    world.db_mut().admit("hostssl all shop all scram-sha-256 clientcert=verify-ca");
    assert_refused_before_claiming(&world, "requires a valid client certificate");

    let files =
        format!("sslcert={}&sslkey={}", certificate.file.display(), certificate.key.display());
    let runner = with_url(&world, "127.0.0.1", &files).serve();
    runner.deploy("second", "");
    runner.probe("second", json!([{ "query": ["SELECT 1", []] }]));
}

#[test]
fn each_kind_of_password_login_works_and_a_wrong_password_starts_no_job() {
    let mut world = World::new(Engine::Postgres);
    let setup = Setup::with_config(&world.config(None, None));
    let wrong = Setup::with_config(&world.config(None, None).replace("hunter2", "hunter3"));
    for (stored, method) in
        [("scram-sha-256", "scram-sha-256"), ("md5", "md5"), ("md5", "password")]
    {
        world.db().admin(&format!(
            "SET password_encryption = '{stored}'; ALTER USER shop PASSWORD 'hunter2'"
        ));
        world.db_mut().admit(&format!("host all shop all {method}"));
        setup.duly(&["sql", "SELECT 1"]);
        assert_says(wrong.refused(&["sql", "SELECT 1"]), &["password authentication failed"]);
    }
    world.db().admin("ALTER USER shop PASSWORD 'another'");
    assert_refused_before_claiming(&world, "password authentication failed");
}

#[test]
fn copy_through_the_connection_is_refused_at_once() {
    let world = World::new(Engine::Postgres);
    let setup = Setup::with_config(&world.config(None, None));
    for copy in ["COPY stock FROM STDIN", "COPY stock TO STDOUT"] {
        assert_says(setup.refused(&["sql", copy]), &["STDIN or STDOUT"]);
    }
}

#[test]
fn a_url_may_name_a_socket_or_several_hosts() {
    let (mut world, sockets) = (World::new(Engine::Postgres), open_folder());
    world.db_mut().restart_with(&["-k", sockets.path().to_str().unwrap()]);
    let (port, closed, folder) = (world.db().port, free_port(), sockets.path().display());
    for url in [
        format!("postgres://shop@127.0.0.1/shop?port={port}&target_session_attrs=primary"),
        format!("postgres://shop@/shop?host={folder}&port={port}"),
        format!(
            "postgresql://shop@127.0.0.1:{closed},127.0.0.1:{port}/shop?target_session_attrs=read-write"
        ),
    ] {
        let setup = Setup::with_config(&format!("[tenants.default]\ndatabase = '{url}'"));
        assert_says(setup.duly(&["sql", "SELECT current_setting('application_name')"]), &["duly"]);
    }
}
