//! The receipts table: who makes it, what is believed of it, and when its rows go.

use rustix::process::Signal;
use serde_json::json;

use crate::{
    sql_guard::{restock, world},
    support::*,
};

crate::on_each_engine!(
    effects_in_a_receipt_are_checked_again,
    old_receipts_go_once_their_jobs_have_ended,
);

fn receipt(engine: Engine, id: &str, effects: &[u8], written_at: u64) -> String {
    let effects = hex::encode(effects);
    let effects = if engine == Engine::Postgres {
        format!(r"'\x{effects}'")
    } else {
        format!("x'{effects}'")
    };
    format!(
        "INSERT INTO duly_receipts VALUES ('{id}', 'default', 'probe', 1, {effects}, {written_at})"
    )
}

fn effects_in_a_receipt_are_checked_again(engine: Engine) {
    let world = world(engine);
    let runner = world.probe();
    runner.probe("probe", json!([restock()]));
    let write = |words: &[&str]| {
        let fields = words
            .iter()
            .flat_map(|word| [&(word.len() as u32).to_be_bytes(), word.as_bytes()].concat());
        [1, b'W', 0, words.len() as u8].into_iter().chain(fields).collect::<Vec<u8>>()
    };

    for (effects, cause) in [
        (write(&["DEL", "duly:layout"]), "belongs to the runner"),
        (write(&["FLUSHALL"]), "not among the Redis commands"),
        (vec![9], "format 9"),
    ] {
        runner.duly(&["pause", "probe"]);
        let id = runner.enqueue("probe", json!([restock()]));
        world.db().run(&receipt(engine, &id, &effects, 0));
        runner.duly(&["resume", "probe"]);
        assert_says(&runner.job_when(&id, "dead")["error"], &["its receipt", cause]);
    }
    assert_eq!((world.stock(), world.redis.ask::<u32>("GET duly:layout")), ("12".into(), 2));
}

fn old_receipts_go_once_their_jobs_have_ended(engine: Engine) {
    let world = world(engine);
    let mut runner = world.probe();
    runner.probe("probe", json!([restock()]));
    let (now, day) = (world.redis.now_ms() / 1000, 86_400);
    let at = format!("probe?at={}", now - 3 * day);
    let [old, fresh, dead] =
        ["[]", "[]", r#"[{"fatal": "no"}]"#].map(|steps| runner.enqueue(&at, steps));
    eventually(|| runner.counts("probe"), [0, 0, 1, 3]);
    for (id, age) in [(&old, day + 60), (&fresh, day - 600), (&dead, 2 * day)] {
        world.db().run(&receipt(engine, id, &[1], now - age));
    }

    runner.restart();

    let kept =
        format!("SELECT job_id FROM duly_receipts WHERE written_at < {now} - 60 ORDER BY job_id");
    eventually(|| world.db().run(&kept), [fresh, dead]);
    assert_eq!(world.db().one("SELECT COUNT(*) FROM duly_receipts"), "3");
}

crate::on_each_server!(an_account_that_cannot_create_the_receipts_table_is_given_the_ddl);

fn an_account_that_cannot_create_the_receipts_table_is_given_the_ddl(engine: Engine) {
    let world = world(engine);
    let grant = |verb: &str, to: &str| match engine {
        Engine::MySql => {
            world.db().admin(&format!("{verb} CREATE ON shop.* {to} shop@'127.0.0.1'"))
        }
        _ => world
            .db()
            .run(&format!("{verb} CREATE ON SCHEMA public {to} pg_database_owner, PUBLIC")),
    };
    grant("REVOKE", "FROM");
    let runner = world.probe();

    let id = runner.enqueue("probe", json!([restock()]));
    let status = || runner.api("GET", "status", "");
    let error = until("the error", || status()["database_error"].as_str().map(String::from));

    runner.process.signal(Signal::STOP);
    grant("GRANT", "TO");
    world.db().run(&error[error.rfind("CREATE TABLE IF NOT EXISTS").unwrap()..]);
    grant("REVOKE", "FROM");
    runner.process.signal(Signal::CONT);
    runner.job_when(&id, "done");
    assert_eq!(world.stock(), "12");
}
