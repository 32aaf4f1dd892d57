//! Mail and HTTP cannot be undone. A fault of the host repeats them once at most, however long it
//! lasts and however many runners there are.

use serde_json::{Value, json};

use crate::support::*;

crate::on_each_server!(
    receipts_that_cannot_be_written_on_one_runner,
    receipts_that_cannot_be_written_on_two_runners,
    a_database_that_restarts,
    a_conflict_on_every_attempt,
);

// Behind a pooler, the limit that a runner meets is the pooler's.
crate::on_each_server!(direct: fewer_connections_than_the_pool_wants);

const MANIFEST: &str = "attempts = 3\nbackoff = '10ms'";

fn restock() -> Value {
    json!({ "execute": ["UPDATE stock SET quantity = quantity + 2", []] })
}

fn fleet(world: &World, size: usize) -> Vec<Runner> {
    let runners = Vec::from_iter((0..size).map(|_| world.runner()));
    runners[0].deploy("probe", MANIFEST);
    runners.iter().for_each(|runner| runner.until_logged("serving"));
    runners
}

/// A server that the tenant may call, and the step that calls it.
fn web_server(world: &mut World) -> (WebServer, Value) {
    let server = WebServer::start(&["200 OK"], None);
    let url = format!("http://127.0.0.1:{}", server.port);
    world.tenant = format!("http-hosts = [{url:?}]");
    (server, json!({ "http": [url, "hello"] }))
}

fn database_error(runners: &[Runner]) -> String {
    let error = |runner: &Runner| {
        runner.api("GET", "status", "")["database_error"].as_str().map(String::from)
    };
    until("the database's error", || runners.iter().find_map(error))
}

#[track_caller]
fn assert_done_with_no_attempt_used(runner: &Runner, id: &str) {
    runner.job_when(id, "done");
    assert_eq!(runner.queue("probe")["failed"], 0);
}

fn receipts_that_cannot_be_written_on_one_runner(engine: Engine) {
    receipts_that_cannot_be_written(engine, 1);
}

fn receipts_that_cannot_be_written_on_two_runners(engine: Engine) {
    receipts_that_cannot_be_written(engine, 2);
}

fn receipts_that_cannot_be_written(engine: Engine, runners: usize) {
    let relay = SmtpServer::start(None);
    let world = World::new(engine).with_tenant(&relay.setting());
    world.unpaid_orders(1);
    let insert = |verb: &str, to: &str| match engine {
        Engine::MySql => {
            world.db().admin(&format!("{verb} INSERT ON shop.duly_receipts {to} shop@'127.0.0.1'"))
        }
        _ => world.db().run(&format!("{verb} INSERT ON duly_receipts {to} shop")),
    };
    if engine == Engine::MySql {
        // Only a grant on the table can be taken from connections that are open.
        world.db().admin(
            "REVOKE INSERT ON shop.* FROM shop@'127.0.0.1'; \
             GRANT CREATE, INSERT ON shop.duly_receipts TO shop@'127.0.0.1'",
        );
    }
    let runners = fleet(&world, runners);
    runners[0].probe("probe", json!([restock()]));
    insert("REVOKE", "FROM");

    let mail = json!({ "mail": ["buyer@example.org", "Paid", []] });
    let id = runners[0].enqueue("probe", json!([mail, restock()]));

    eventually(|| relay.inbox().is_empty(), false);
    stays(|| relay.inbox().len(), 1);
    assert_says(database_error(&runners), &["duly_receipts"]);
    insert("GRANT", "TO");
    assert_done_with_no_attempt_used(&runners[0], &id);
    assert!(relay.inbox().len() <= 2, "{} mails", relay.inbox().len());
    assert_eq!(world.stock(), "14");
}

fn a_database_that_restarts(engine: Engine) {
    let mut world = World::new(engine);
    world.unpaid_orders(1);
    let (server, call) = web_server(&mut world);
    let runners = fleet(&world, 2);
    let ready = json!({ "write-now": ["ready", [], [["SET", "ready", "1"]]] });
    let id =
        runners[0].enqueue("probe", json!([call, restock(), ready, { "gate": "go" }, restock()]));
    eventually(|| world.redis.ask::<bool>("EXISTS ready"), true);

    world.db_mut().stop();
    world.redis.run("SET go 1");

    database_error(&runners);
    stays(|| server.requests().len(), 1);
    world.db_mut().restart();
    assert_done_with_no_attempt_used(&runners[0], &id);
    assert_eq!((server.requests().len(), world.stock()), (2, "14".into()));
}

fn fewer_connections_than_the_pool_wants(engine: Engine) {
    let mut world = World::new(engine);
    world.unpaid_orders(1);
    world.db().admin(match engine {
        Engine::MySql => "ALTER USER shop@'127.0.0.1' WITH MAX_USER_CONNECTIONS 4",
        _ => "ALTER USER shop CONNECTION LIMIT 4",
    });
    let (server, call) = web_server(&mut world);
    let runners = fleet(&world, 1);

    runners[0].enqueue_copies("probe", 40, json!([call, restock(), { "wasi": { "sleep": 20 } }]));

    runners[0].until_done("probe", 40);
    assert_eq!(server.requests().len(), 40);
    assert_says(runners[0].process.log(), &["allows fewer connections"]);
}

/// A MySQL connection keeps the database's privileges that it was opened with.
#[test]
fn an_account_that_has_lost_its_grants() {
    let mut world = World::new(Engine::MySql);
    world.unpaid_orders(1);
    world.db().admin("REVOKE INSERT, UPDATE ON shop.* FROM shop@'127.0.0.1'");
    let (server, call) = web_server(&mut world);
    let runners = fleet(&world, 1);

    let id = runners[0].enqueue("probe", json!([call, restock()]));

    database_error(&runners);
    stays(|| server.requests().len(), 0);
    world.db().admin("GRANT INSERT, UPDATE ON shop.* TO shop@'127.0.0.1'");
    assert_done_with_no_attempt_used(&runners[0], &id);
    assert_eq!((server.requests().len(), world.stock()), (1, "12".into()));
}

#[test]
fn a_step_on_a_full_redis() {
    for runners in [1, 2] {
        let mut world = World::without_database();
        let (server, call) = web_server(&mut world);
        let runners = fleet(&world, runners);
        let step = json!({ "write-now": ["once", [], [["RPUSH", "steps", "x"]]] });
        let id = runners[0].enqueue("probe", json!([call, { "gate": "go" }, step]));
        eventually(|| server.requests().len(), 1);
        let reports = || {
            let lines = |runner: &Runner| {
                runner.process.log().lines().filter(|line| line.contains("full")).count()
            };
            runners.iter().map(lines).max()
        };

        // A full Redis refuses SET, but not RENAME.
        world.redis.run("SET closed 1");
        world.redis.run("CONFIG SET maxmemory 1");
        world.redis.run("RENAME closed go");

        stays(|| server.requests().len(), 1);
        eventually(reports, Some(1));
        world.redis.run("CONFIG SET maxmemory 0");
        assert_done_with_no_attempt_used(&runners[0], &id);
        assert_eq!((server.requests().len(), world.redis.list("steps").len()), (2, 1));
    }
}

fn a_conflict_on_every_attempt(engine: Engine) {
    let mut world = World::new(engine);
    world.unpaid_orders(1);
    // No real deadlock picks the same victim every time, so a trigger raises the server's error.
    world.db().run(match engine {
        Engine::MySql => {
            "CREATE TRIGGER deadlock BEFORE UPDATE ON orders FOR EACH ROW \
             SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213"
        }
        _ => {
            "CREATE FUNCTION deadlock() RETURNS trigger LANGUAGE plpgsql \
             AS 'BEGIN RAISE deadlock_detected; END'; \
             CREATE TRIGGER deadlock BEFORE UPDATE ON orders EXECUTE FUNCTION deadlock()"
        }
    });
    let mut lock = world.db().session();
    lock.run("BEGIN; UPDATE stock SET quantity = 0");
    let (server, call) = web_server(&mut world);
    let runners = fleet(&world, 1);

    for conflict in [
        json!({ "execute": ["UPDATE orders SET status = 'paid'", []] }),
        json!({ "query": ["SELECT * FROM stock FOR UPDATE NOWAIT", []] }),
    ] {
        let before = server.requests().len();
        runners[0].probe_error("probe", json!([call, conflict]));
        let calls = server.requests().len() - before;
        assert!((3..=4).contains(&calls), "{calls} calls for {conflict}");
    }
}
