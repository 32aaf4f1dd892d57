//! No statement can leave the job's transaction, hang its connection or leave anything behind.

use serde_json::{Value, json};

use crate::support::*;

crate::on_each_engine!(
    nothing_commits_before_the_job_does,
    after_an_error_only_a_rollback_lets_the_job_go_on,
    a_mistake_does_not_hang_the_connection,
    a_deadline_stops_the_statement_on_the_server,
    the_next_job_finds_nothing_of_the_last,
    waiting_for_a_connection_is_not_the_handlers_time,
    a_changed_schema_or_a_dropped_receipts_table_costs_no_attempt,
);

fn query(sql: &str) -> Value {
    json!({ "query": [sql, []] })
}

pub fn restock() -> Value {
    query("UPDATE stock SET quantity = quantity + 2")
}

/// One connection, so that each job gets the last one's.
pub fn world(engine: Engine) -> World {
    let world = World::new(engine).with_tenant("max-db-connections = 1\nmax-rows = 100");
    world.unpaid_orders(1);
    world
}

fn nothing_commits_before_the_job_does(engine: Engine) {
    let world = world(engine);
    let runner = world.probe();
    let file = runner.folder.join("stolen");
    let everywhere = [
        "COMMIT",
        "END",
        "BEGIN",
        "SELECT 1; COMMIT",
        "CREATE TABLE t (a INT)",
        "TRUNCATE messages",
        "CALL p()",
        "SET autocommit = 1",
        "DELETE FROM duly_receipts",
    ];
    let own = match engine {
        Engine::MySql => {
            world.db().run(
                "CREATE PROCEDURE p() COMMIT; \
                 CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN CALL p(); RETURN 1; END",
            );
            vec![
                "/*!50000 commit */".into(),
                "SELECT f()".into(),
                "LOCK TABLES stock WRITE".into(),
                format!("SELECT 1 INTO OUTFILE {file:?}"),
            ]
        }
        Engine::Postgres => {
            world.db().run(
                "CREATE FUNCTION f() RETURNS INT LANGUAGE plpgsql AS 'BEGIN COMMIT; RETURN 1; END'",
            );
            ["/* /* */ select */ commit", "-- x\rcommit", "SELECT f()", "PREPARE TRANSACTION 'x'"]
                .map(String::from)
                .into()
        }
        Engine::Sqlite => vec![
            format!("ATTACH {file:?} AS other"),
            format!("VACUUM INTO {file:?}"),
            "PRAGMA writable_schema = 1".into(),
            "SELECT * FROM 'pragma_database_list'".into(),
            "SELECT load_extension('x')".into(),
            "INSERT OR ROLLBACK INTO stock VALUES (1, 0)".into(),
        ],
    };

    for sql in everywhere.into_iter().chain(own.iter().map(String::as_str)) {
        // The handler ignores both errors and claims success.
        let error = runner
            .probe_error("probe", json!([restock(), { "try": query(sql) }, { "try": restock() }]));
        assert_says(error, &["the job's SQL did not commit"]);
        assert_eq!(world.stock(), "10", "{sql}");
    }
    assert!(!file.exists());
    runner.probe("probe", json!([restock()]));
    assert_eq!(world.stock(), "12");
}

fn after_an_error_only_a_rollback_lets_the_job_go_on(engine: Engine) {
    let world = world(engine);
    let duplicate = json!({ "try": query("INSERT INTO stock VALUES (1, 0)") });

    let seen = world.probe().probe(
        "probe",
        json!([restock(), restock(), duplicate, { "try": restock() }, "rollback", restock()]),
    );

    let code = match engine {
        Engine::MySql => "1062",
        Engine::Postgres => "23505",
        Engine::Sqlite => "1555",
    };
    assert_eq!([&seen[2]["kind"], &seen[2]["code"]], ["constraint", code]);
    assert_says(&seen[3]["error"], &["call rollback first"]);
    assert_eq!(world.stock(), "12");
}

fn a_mistake_does_not_hang_the_connection(engine: Engine) {
    let world = world(engine);
    let runner = world.probe();
    let many = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900) SELECT a.i FROM n a, n b, n c";

    for (sql, params, cause) in [
        ("SELECT ?", json!([]), "has 1 parameters but got 0"),
        ("SELECT 1", json!([1]), "has 0 parameters but got 1"),
        ("SELECT 1\0", json!([]), "NUL"),
        ("SELECT 'open", json!([]), "never closed"),
        ("SELECT missing FROM stock", json!([]), "missing"),
        (many, json!([]), "`max-rows`"),
    ] {
        let seen = runner.probe(
            "probe",
            json!([
                restock(),
                { "try": { "query": [sql, params] } },
                "rollback",
                query("SELECT quantity FROM stock"),
            ]),
        );
        assert_says(&seen[1]["error"], &[cause]);
        assert_eq!(seen[3]["rows"], json!([[10]]), "{sql}");
    }
}

fn a_deadline_stops_the_statement_on_the_server(engine: Engine) {
    let world = world(engine);
    let runner = world.probe();
    runner.deploy("brief", "attempts = 1\ntimeout = '200ms'");
    let endless = match engine {
        Engine::MySql => "UPDATE stock SET quantity = SLEEP(600)",
        Engine::Postgres => "SELECT pg_sleep(600)",
        Engine::Sqlite => {
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
        }
    };
    // There, a handler can lift the server's own limit.
    let first = if engine == Engine::Postgres {
        "SELECT set_config('statement_timeout', '0', false)"
    } else {
        "SELECT 1"
    };

    let error = runner.probe_error("brief", json!([restock(), query(first), query(endless)]));

    assert_says(error, &["`timeout`"]);
    if engine != Engine::Sqlite {
        eventually(|| world.db().statements(), [""; 0]);
    }
    runner.probe("probe", json!([restock()]));
    assert_eq!(world.stock(), "12");
}

fn the_next_job_finds_nothing_of_the_last(engine: Engine) {
    let world = world(engine);
    let runner = world.probe();
    let cases: &[(&str, &str)] = match engine {
        Engine::MySql => &[
            ("SELECT @secret := 7", "SELECT @secret"),
            ("SELECT GET_LOCK('a', 0)", "SELECT IS_FREE_LOCK('a')"),
            ("SELECT `GET_LOCK`('b', 0)", "SELECT IS_FREE_LOCK('b')"),
            ("INSERT INTO serial VALUES (NULL)", "SELECT LAST_INSERT_ID()"),
        ],
        Engine::Postgres => &[
            (
                "SELECT set_config('search_path', 'nowhere', false)",
                "SELECT current_setting('search_path')",
            ),
            (
                "SELECT pg_advisory_lock(1)",
                "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'",
            ),
        ],
        Engine::Sqlite => {
            &[("INSERT INTO messages VALUES (1, 1, '')", "SELECT last_insert_rowid()")]
        }
    };
    if engine == Engine::MySql {
        world.db().run("CREATE TABLE serial (id INT AUTO_INCREMENT PRIMARY KEY)");
    }

    for (leave, look) in cases {
        let clean = runner.probe("probe", json!([query(look)]));
        assert_ne!(
            runner.probe("probe", json!([query(leave), query(look)]))[1],
            clean[0],
            "{leave}"
        );
        // A closed connection's locks go when the server notices.
        eventually(|| runner.probe("probe", json!([query(look)])), clean);
    }
}

/// With jobs queueing for the one connection, each commit opens the next job's transaction.
#[test]
fn a_transaction_that_was_opened_ahead_is_the_next_jobs_alone() {
    let world = world(Engine::MySql);
    world.db().run("CREATE TABLE serial (id INT AUTO_INCREMENT PRIMARY KEY, seen INT, job TEXT)");
    let runner = world.probe();
    runner.deploy("other", "attempts = 1\ntimeout = '1m'");
    let insert =
        |job: &str| query(&format!("INSERT INTO serial VALUES (NULL, LAST_INSERT_ID(), '{job}')"));
    let steps = [json!([insert("good")]), json!([insert("bad"), { "fatal": "no" }])];
    let jobs = Vec::from_iter((0..150).map(|n| json!({ "payload": steps[n % 3 / 2].to_string() })));

    for queue in ["probe", "other"] {
        runner.enqueue_all(queue, jobs.clone());
    }

    eventually(|| ["probe", "other"].map(|queue| runner.counts(queue)), [[0, 0, 50, 100]; 2]);
    assert_eq!(
        world.db().run("SELECT job, seen, COUNT(*) FROM serial GROUP BY 1, 2"),
        ["good 0 200"]
    );
}

fn waiting_for_a_connection_is_not_the_handlers_time(engine: Engine) {
    let world = world(engine);
    let runner = world.runner();
    runner.deploy("probe", "attempts = 1\ntimeout = '2s'");
    let steps = json!([restock(), { "wasi": { "sleep": 100 } }]);

    runner.enqueue_all("probe", vec![json!({ "payload": steps.to_string() }); 30]);

    runner.until_done("probe", 30);
}

fn a_changed_schema_or_a_dropped_receipts_table_costs_no_attempt(engine: Engine) {
    let world = world(engine);
    let runner = world.probe();
    let steps = json!([restock(), query("SELECT * FROM stock")]);
    runner.probe("probe", steps.clone());

    world.db().run("ALTER TABLE stock ADD COLUMN shelf INT DEFAULT 5; DROP TABLE duly_receipts");

    let expected = json!({ "columns": ["product_id", "quantity", "shelf"], "rows": [[1, 14, 5]] });
    assert_eq!(runner.probe("probe", steps.clone())[1], expected);
    assert_eq!(world.db().one("SELECT COUNT(*) FROM duly_receipts"), "1");

    world.db().run("ALTER TABLE stock RENAME COLUMN shelf TO aisle");
    assert_eq!(runner.probe("probe", steps)[1]["columns"][2], "aisle");
    assert!(!runner.process.log().contains("panicked"));
    let script = "SELECT * FROM stock; ALTER TABLE stock ADD COLUMN bin INT; SELECT * FROM stock";
    assert_says(runner.duly(&["sql", script]), &["bin"]);
}

#[test]
fn a_table_that_cannot_roll_back_is_read_but_written_only_if_listed() {
    let world = world(Engine::MySql);
    world.db().run("CREATE TABLE hits (n INT) ENGINE=MyISAM; INSERT INTO hits VALUES (1)");
    world.db().run(
        "CREATE VIEW seen AS SELECT n FROM hits; \
         CREATE TRIGGER t AFTER INSERT ON messages FOR EACH ROW UPDATE hits SET n = 2",
    );
    let runner = world.probe();

    for sql in [
        "INSERT INTO hits VALUES (2)",
        "UPDATE stock JOIN `shop`.hits SET n = 2",
        "DELETE FROM hits",
        "UPDATE seen SET n = 2",
        "INSERT INTO messages VALUES (1, 1, '')",
    ] {
        assert_says(
            runner.probe_error("probe", json!([query(sql)])),
            &["MyISAM", "ENGINE=InnoDB", "`non-transactional-tables`"],
        );
    }
    runner.probe("probe", json!([query("UPDATE stock SET quantity = (SELECT n FROM hits)")]));
    assert_eq!((world.stock(), world.db().one("SELECT n FROM hits")), ("1".into(), "1".into()));

    drop(runner);
    let world = world.with_tenant("non-transactional-tables = ['hits']");
    world.probe().probe("probe", json!([query("UPDATE hits SET n = 2")]));
    assert_eq!(world.db().one("SELECT n FROM hits"), "2");
}

#[test]
fn a_deferred_constraint_fails_the_attempt_at_its_commit() {
    let world = world(Engine::Postgres);
    world.db().run("CREATE TABLE seats (n INT UNIQUE DEFERRABLE INITIALLY DEFERRED)");
    let steps =
        json!([query("INSERT INTO seats VALUES (1), (1)"), { "write": ["SET", "booked", "1"] }]);
    assert_says(world.probe().probe_error("probe", steps), &["did not commit", "duplicate key"]);
    assert!(!world.redis.ask::<bool>("EXISTS booked"));
}

#[test]
fn a_tenant_without_a_database_is_told_so() {
    let world = World::without_database();
    assert_says(
        world.probe().probe_error("probe", json!([query("SELECT 1")])),
        &["no database", "`database`"],
    );
}
