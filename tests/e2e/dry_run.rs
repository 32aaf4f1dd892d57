//! `duly try`.

use serde_json::{Value, json};

use crate::support::*;

crate::on_each_engine!(it_shows_everything_and_commits_nothing);

fn it_shows_everything_and_commits_nothing(engine: Engine) {
    let (web, smtp) = (WebServer::start(&["500 No"], None), SmtpServer::start(None));
    let url = format!("http://127.0.0.1:{}", web.port);
    let world =
        World::new(engine).with_tenant(&format!("http-hosts = [{url:?}]\n{}", smtp.setting()));
    world.unpaid_orders(1);
    world.redis.run("SET left 1");
    let (setup, probe) = (Setup::with_config(&world.config(None, None)), component("probe"));
    let steps = json!([
        { "execute": ["UPDATE stock SET quantity = quantity + ?", [2]] },
        { "query": ["SELECT quantity FROM stock", []] },
        { "write-now": ["take", [[["GET", "left"], ">", 0]], [["DECR", "left"]]] },
        { "write": ["RPUSH", "seen", "x"] },
        { "enqueue": { "queue": "later", "payload": "p", "after_ms": 90_000 } },
        { "mail": ["a@example.org", "Hello", []] },
        { "http": [url, "body"] },
        { "log": "a line" },
    ]);
    let args = ["try", probe.to_str().unwrap(), &steps.to_string()];

    let (text, json) = (setup.duly(&args), setup.json(&args));

    assert_says(
        text,
        &[
            "quantity + ?  [2]",
            "1 row",
            "[12]",
            "take: DECR left",
            "RPUSH seen x",
            "later in 1m 30s: p",
            "to a@example.org",
            "POST http",
            "a line",
            "would fail: no handler is deployed for the queue \"later\"",
            "done in",
        ],
    );
    assert_eq!(
        json!([json["outcome"], json["sql"][1]["sample"], json["writes"]]),
        json!(["done", [[12]], [["RPUSH", "seen", "x"]]])
    );
    assert_eq!(
        (world.stock(), world.redis.ask::<u32>("GET left"), world.redis.list("seen").len()),
        ("10".into(), 1, 0)
    );
    assert_eq!(
        (web.requests().len(), smtp.inbox().len(), world.redis.leftovers().len()),
        (0, 0, 0)
    );
    assert_says(setup.refused(&["sql", "SELECT * FROM duly_receipts"]), &["duly_receipts"]);
}

#[test]
fn it_works_on_the_embedded_defaults_with_or_without_a_runner_and_on_a_dead_letter() {
    let (setup, probe) = (Setup::new(), component("probe"));
    let probe = probe.to_str().unwrap();
    let failed = setup.piped(&["try", probe, r#"[{"fatal": "no"}]"#, "--json"], b"");
    let report: Value = serde_json::from_slice(&failed.stdout).unwrap();
    assert_eq!(
        json!([failed.status.success(), report["outcome"], report["error"]]),
        json!([false, "fatal", "no"])
    );

    let snoozed = setup.piped(&["try", probe, r#"[{"snooze": ["later", 3000]}]"#], b"");
    assert_says(String::from_utf8(snoozed.stdout).unwrap(), &["snoozed: later (again in 3s)"]);

    let runner = setup.serve();
    runner.deploy("probe", "attempts = 1");
    runner.duly(&["config", "set", "probe", "key", "hunter2", "--secret"]);
    let steps = json!(["job", { "config": "key" }, { "query": ["SELECT * FROM fixed", []] }]);
    let id = runner.probe(
        "probe",
        json!([{ "enqueue": { "queue": "probe", "payload": steps, "metadata": [["a", "b"]] } }]),
    )[0]
    .clone();
    let id = id.as_str().unwrap();
    runner.job_when(id, "dead");
    runner.duly(&["sql", "CREATE TABLE fixed (n INT)"]);

    let report = runner.json(&["try", probe, "--job", id]);

    assert_says(report["result"].as_str().unwrap(), &[id, r#""metadata":[["a","b"]]"#, "(secret)"]);
    assert_eq!(runner.job(id)["state"], "dead");
}

#[test]
fn inside_a_handlers_folder_commands_work_on_the_set_up_above_it() {
    let setup = Setup::with_config("[tenants.default]\ndatabase = 'sqlite://shop.db'");
    setup.write("shop.db", "");
    setup.duly(&["sql", "CREATE TABLE names (name TEXT); INSERT INTO names VALUES ('Ada')"]);
    let steps = json!([{ "query": ["SELECT name FROM names", []] }, { "config": "mood" }]);
    let manifest = format!("name = 'greet'\ncomponent = 'greet.wasm'\n[config]\nsteps = '{steps}'");
    let mut inside = Setup::new();
    inside.folder = setup.write("greet/handler.toml", manifest).with_file_name("");
    inside.write("greet.wasm", std::fs::read(component("probe")).unwrap());

    assert_says(inside.duly(&["try", ".", "x"]), &["Ada"]);
    assert!(!inside.folder.join(".duly").exists());

    // Earlier releases left this behind.
    inside.write(".duly/format", "1");
    let runner = setup.serve();
    runner.duly(&["config", "set", "greet", "mood", "merry"]);
    assert_says(inside.duly(&["try", "."]), &["Ada", "merry"]);
    assert_eq!(inside.duly(&["deploy", "."]), "greet: version 1 is active");
    assert_says(inside.duly(&["enqueue", "greet", "x", "--wait"]), &["Ada"]);
}
