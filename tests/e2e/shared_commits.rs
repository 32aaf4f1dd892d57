//! On SQLite, jobs that queue for the one writer share a commit.

use serde_json::json;

use crate::support::*;

#[test]
fn no_kind_of_failure_costs_another_job_its_row_or_its_attempt() {
    let world = World::new(Engine::Sqlite);
    world.db().run(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, parent REFERENCES t DEFERRABLE INITIALLY DEFERRED)",
    );
    let runner = world.runner();
    runner.deploy("probe", "attempts = 1");
    let execute = |sql: String| json!({ "execute": [sql, []] });
    let job = |n: u32| {
        let then = match n % 20 {
            3 => json!({ "fatal": "no" }),
            8 => execute(format!("INSERT OR ROLLBACK INTO t (id) VALUES ({n})")),
            13 => execute(format!("UPDATE t SET parent = -1 WHERE id = {n}")),
            18 => json!({ "panic": "no" }),
            _ => json!({ "write": ["RPUSH", "done", n.to_string()] }),
        };
        let steps = json!([execute(format!("INSERT INTO t (id) VALUES ({n})")), then]);
        json!({ "payload": steps.to_string() })
    };

    runner.enqueue_all("probe", (0..1000).map(job));

    eventually(|| runner.counts("probe"), [0, 0, 200, 800]);
    let expected = Vec::from_iter((0..1000).filter(|n| n % 5 != 3));
    let mut pushed: Vec<u32> = world.redis.ask("LRANGE done 0 -1");
    pushed.sort_unstable();
    assert_eq!(pushed, expected);
    let rows = world.db().run("SELECT id FROM t ORDER BY id");
    assert_eq!(rows, Vec::from_iter(expected.iter().map(u32::to_string)));
}

#[test]
fn a_runner_that_dies_inside_a_shared_transaction_has_applied_none_of_its_effects() {
    let world = World::new(Engine::Sqlite).with_lease("1s");
    world.db().run("CREATE TABLE t (n INT)");
    let mut runner = world.runner();
    runner.deploy("probe", "attempts = 100\nbackoff = '5ms'");
    let job = |n: u32| {
        let mut steps = vec![
            json!({ "execute": ["INSERT INTO t VALUES (?)", [n]] }),
            json!({ "write": ["RPUSH", "done", n.to_string()] }),
        ];
        if n == 100 {
            steps.push(json!({ "write-now": ["stuck", [], [["SET", "stuck", "1"]]] }));
            steps.push(json!({ "gate": "go" }));
        }
        json!({ "payload": json!(steps).to_string() })
    };
    let rows = || world.db().run("SELECT n FROM t ORDER BY n");
    runner.enqueue_all("probe", (0..200).map(job));
    eventually(|| world.redis.ask::<bool>("EXISTS stuck"), true);

    runner.process.kill();

    let committed = rows();
    assert!(world.redis.list("done").iter().all(|n| committed.contains(n)));
    world.redis.run("SET go 1");
    runner.restart();
    runner.until_done("probe", 200);
    assert_eq!(rows(), Vec::from_iter((0..200).map(|n| n.to_string())));
    assert_eq!(world.redis.list("done").len(), 200);
}
