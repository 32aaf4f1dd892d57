//! No form of a secret reaches a log, an error or `duly try`.

use serde_json::{Value, json};

use crate::support::*;

crate::on_each_server!(an_sql_error_shows_none_of_a_secret);

/// Every word of each secret here has `zq` in it, which no other text has.
const AWKWARD: &str = "zq1\"zq2\\zq3 é\nzq4'zq5%41\nzq";

fn set(runner: &Runner, value: &str) {
    runner.duly(&["config", "set", "probe", "key", value, "--secret"]);
}

/// Checks all that is shown of a dead job but its payload.
#[track_caller]
fn assert_hidden(runner: &Runner, id: &str) {
    let mut job = runner.job_when(id, "dead");
    job["payload"].take();
    let shown = format!("{job}{}{}", runner.json(&["errors", "probe"]), runner.process.log());
    assert_says(job, &["(secret)"]);
    assert!(!shown.contains("zq"), "{shown:.3000}");
}

fn careless(text: &str) -> Value {
    json!([{ "log": text }, { "wasi": { "stdout": text } }, { "fatal": text }])
}

#[test]
fn a_secret_is_hidden_when_it_is_printed_in_lines_or_escaped() {
    let world = World::without_database();
    let runner = world.probe();
    set(&runner, AWKWARD);
    let json = json!(AWKWARD).to_string();
    let url = url::form_urlencoded::byte_serialize(AWKWARD.as_bytes()).collect();

    for text in [AWKWARD.into(), format!("{json:?}"), json, format!("{AWKWARD:?}"), url] {
        assert_hidden(&runner, &runner.enqueue("probe", careless(&text)));
        let steps = careless(&text).to_string();
        let tried = runner.piped(&["try", "probe", &steps, "--json"], b"").stdout;
        let tried = String::from_utf8(tried).unwrap();
        assert!(tried.contains("(secret)") && !tried.contains("zq"), "{tried}");
    }
}

#[test]
fn a_secret_is_hidden_when_a_limit_cuts_it() {
    let world = World::without_database().with_tenant("max-log = '4KiB'");
    let runner = world.probe();
    let secret: String = (0..1000).map(|n| format!("zq{n}")).collect();
    set(&runner, &secret);

    // A line is cut at 2,048 bytes and an error at 4,096.
    for start in [0, 2046] {
        let line = ".".repeat(start) + &secret;
        for step in [json!({ "log": line }), json!({ "wasi": { "stdout": line } })] {
            let steps = json!([step, { "fatal": ".".repeat(2 * start) + &secret }]);
            let id = runner.enqueue("probe", steps);
            let mut job = runner.job_when(&id, "dead");
            job["payload"].take();
            assert!(!job.to_string().contains("zq"), "{job}");
        }
    }
    assert_hidden(&runner, &runner.enqueue("probe", careless(&secret)));
}

fn an_sql_error_shows_none_of_a_secret(engine: Engine) {
    let world = World::new(engine);
    let secret: String = (0..60).map(|n| format!("zq{n}")).collect();
    let deferred =
        if matches!(engine, Engine::Postgres) { "DEFERRABLE INITIALLY DEFERRED" } else { "" };
    world.db().run(&format!("CREATE TABLE vault (k VARCHAR(300) UNIQUE {deferred}, n INT)"));
    let runner = world.probe();
    set(&runner, &secret);
    let insert = |column| json!({ "execute": [format!("INSERT INTO vault ({column}) VALUES (?)"), [secret]] });

    assert_hidden(&runner, &runner.enqueue("probe", json!([insert("n")])));
    // PostgreSQL refuses this one only at the commit, and MariaDB truncates the value.
    let twice = json!([{ "log": secret }, insert("k"), insert("k")]);
    assert_hidden(&runner, &runner.enqueue("probe", twice));
    if matches!(engine, Engine::Postgres) {
        assert_hidden(&runner, &runner.enqueue("probe", json!([{ "try": insert("n") }])));
    }
}

#[test]
fn a_job_that_runs_across_a_rotation_shows_neither_value() {
    let world = World::without_database();
    let runner = world.probe();
    set(&runner, "zq-old");
    let both = "zq-old, then zq-new";
    let slow =
        runner.enqueue("probe", json!([{ "log": both }, { "gate": "go" }, { "fatal": both }]));
    runner.job_when(&slow, "running");

    set(&runner, "zq-new");

    assert_hidden(&runner, &runner.enqueue("probe", careless(both)));
    world.redis.run("SET go 1");
    assert_hidden(&runner, &slow);
}

#[test]
fn a_blocked_jobs_error_names_its_key_unless_that_holds_a_secret() {
    let world = World::without_database();
    let runner = world.probe();
    set(&runner, "zq-token");
    let error = |key: &str| {
        world.redis.run(&format!("SET {key} text"));
        let id = runner.enqueue("probe", json!([{ "write": ["RPUSH", key, "x"] }]));
        let mut job = runner.job_when(&id, "blocked");
        job["payload"].take();
        assert!(!job.to_string().contains("zq"), "{job}");
        job["error"].take()
    };

    assert_says(error("by:zq-token"), &["RPUSH (secret): WRONGTYPE"]);
    assert_says(error("by:name"), &["RPUSH by:name: WRONGTYPE"]);
}
