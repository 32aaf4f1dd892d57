//! A table as the queue.

use serde_json::json;

use crate::support::*;

crate::on_each_engine!(
    a_row_becomes_a_job_only_if_its_transaction_commits,
    rows_move_once_though_the_runner_dies_before_redis_hears_of_them,
    a_row_waits_for_its_due_time_or_unix_seconds,
    what_is_wrong_with_a_table_is_reported,
);

fn recorder(more: &str) -> String {
    let steps = json!([{ "write": ["RPUSH", "seen", "$payload"] }]);
    format!(
        "concurrency = 1\n[config]\nsteps = '{steps}'\n[[sources]]\nkind = 'table'\ntable = 'queue'\n{more}"
    )
}

fn world(engine: Engine, more_columns: &str) -> World {
    let world = World::new(engine).with_lease("1s");
    world
        .db()
        .run(&format!("CREATE TABLE queue (id BIGINT PRIMARY KEY, message TEXT{more_columns})"));
    world
}

fn a_row_becomes_a_job_only_if_its_transaction_commits(engine: Engine) {
    let world = world(engine, "");
    let (runner, _other) = (world.runner(), world.runner());
    runner.deploy("probe", &recorder(""));
    let mut producer = world.db().session();

    producer.run("BEGIN; INSERT INTO queue VALUES (1, 'rolled back'); ROLLBACK");
    producer.run("BEGIN; INSERT INTO queue VALUES (2, 'slow')");
    let mut expected = vec!["slow"];
    // SQLite has one writer at a time, so nothing can overtake.
    if engine != Engine::Sqlite {
        world.db().run("INSERT INTO queue VALUES (3, 'overtakes')");
        expected.insert(0, "overtakes");
    }
    std::thread::sleep(std::time::Duration::from_secs(2));
    eventually(|| world.redis.list("seen"), &expected[..expected.len() - 1]);
    producer.run("COMMIT");
    drop(producer);

    runner.until_done("probe", expected.len() as u64);
    assert_eq!(world.redis.list("seen"), expected);
    assert_eq!(world.db().one("SELECT COUNT(*) FROM queue"), "0");
}

fn rows_move_once_though_the_runner_dies_before_redis_hears_of_them(engine: Engine) {
    let world = world(engine, "");
    let rows = Vec::from_iter((0..1200).map(|n| format!("({n}, 'row-{n}')")));
    world.db().run(&format!("INSERT INTO queue VALUES {}", rows.join(", ")));
    let proxy = Proxy::to(world.redis.port);
    let mut victim = world.runner_via(Some(proxy.port), None);
    let ack = proxy.trap(At::Request("row-0".into()), Then::Hold);
    victim.deploy("probe", &recorder(""));
    ack.wait();
    victim.process.kill();
    assert_eq!(world.db().one("SELECT COUNT(*) FROM queue"), "700");

    let (runner, _other) = (world.runner(), world.runner());

    runner.until_done("probe", 1200);
    assert_eq!(world.redis.list("seen"), Vec::from_iter((0..1200).map(|n| format!("row-{n}"))));
    eventually(|| world.redis.leftovers(), [""; 0]);
}

fn a_row_waits_for_its_due_time_or_unix_seconds(engine: Engine) {
    let (kind, in_seconds) = match engine {
        Engine::MySql => ("DATETIME(6)", "NOW(6) + INTERVAL N SECOND"),
        Engine::Postgres => ("TIMESTAMP", "now() + interval 'N seconds'"),
        Engine::Sqlite => ("DATETIME", "datetime('now', '+N seconds', 'subsec')"),
    };
    let world = world(engine, &format!(", run_at {kind}, run_unix BIGINT"));
    let runner = world.runner();
    for (round, column) in [(1, "run_at"), (2, "run_unix")] {
        runner.deploy("probe", &recorder(&format!("due-column = '{column}'")));
        let start = world.redis.now_ms();
        let [soon, far] = [2, 3600].map(|n| {
            if round == 1 {
                in_seconds
                    .replace(" N ", &format!(" {n} "))
                    .replace("N seconds", &format!("{n} seconds"))
            } else {
                (start / 1000 + 1 + n).to_string()
            }
        });

        world.db().run(&format!("INSERT INTO queue (id, message, {column}) VALUES (1, 'far', {far}), (2, 'soon', {soon}), (3, 'now', NULL)"));

        runner.until_done("probe", 2 * round);
        assert!(world.redis.now_ms() >= start + 2000);
        assert_eq!(runner.queue("probe")["sources"][0]["backlog"], 1);
        world.db().run("DELETE FROM queue");
    }
    assert!(!world.redis.list("seen").contains(&"far".into()));
}

fn what_is_wrong_with_a_table_is_reported(engine: Engine) {
    let world = World::new(engine).with_tenant("max-payload = '1KiB'");
    let runner = world.runner();
    runner.deploy("probe", &recorder(""));
    let error = || runner.queue("probe")["sources"][0]["error"].to_string();
    assert_says(error(), &["queue"]);

    world.db().run("CREATE TABLE queue (id BIGINT, message TEXT)");
    world.db().run(&format!("INSERT INTO queue VALUES (1, '{}'), (2, 'fits')", "x".repeat(2000)));
    runner.until_done("probe", 1);
    assert_says(error(), &["1 rows", "`max-payload`"]);

    // Deleting by this id would take along the row that is too large.
    world.db().run("INSERT INTO queue VALUES (1, 'twin')");
    until("the import to fail", || error().contains("not unique").then_some(()));
    assert_eq!(world.db().one("SELECT COUNT(*) FROM queue"), "2");
}
