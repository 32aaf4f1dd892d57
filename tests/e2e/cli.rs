use serde_json::json;

use crate::support::*;

fn waiting_payloads(runner: &Runner) -> Vec<String> {
    let jobs = runner.json(&["jobs", "probe", "--state", "waiting"]);
    jobs["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["payload"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_payload_comes_from_the_argument_a_file_or_standard_input() {
    let world = World::without_database();
    let runner = world.probe();
    runner.write("payload.txt", "from a file\n");

    let id = runner.duly(&["enqueue", "probe", "-5", "--in", "1h 30m", "--priority", "-1"]);
    runner.duly(&["enqueue", "probe", "@payload.txt", "--at", "2100-01-01T08:00:00+08:00"]);
    assert!(
        runner.piped(&["enqueue", "probe", "-", "--at", "4102444801"], b"piped").status.success()
    );

    assert_eq!(waiting_payloads(&runner), ["from a file\n", "piped", "-5"]);
    assert_says(runner.duly(&["job", &id]), &["waiting", "priority  -1"]);
    assert_eq!(runner.duly(&["enqueue", "probe", r#"[{"fill": 2}]"#, "--wait"]), r#"["xx"]"#);
    assert_eq!(runner.json(&["enqueue", "probe", "[]", "--wait"])["result"], "[]");
}

#[test]
fn lines_are_read_as_people_save_them() {
    let world = World::without_database();
    let runner = world.probe();
    let enqueue = ["enqueue", "probe", "@ids.txt", "--lines", "--in", "1h"];

    runner.write("ids.txt", "\u{feff}1\r\n\r\n 订单 2 \r\n3");
    assert_eq!(runner.duly(&enqueue), "3 jobs enqueued");
    runner.write("ids.txt", b"4\ncaf\xe9\n");
    assert_says(runner.refused(&enqueue), &["line 2", "UTF-8"]);
    assert_eq!(waiting_payloads(&runner), ["1", "订单 2", "3"]);

    runner.write("ids.txt", format!("{}{}\n5", "4\n".repeat(2500), "x".repeat(3 << 20)));
    assert_says(runner.refused(&enqueue), &["line 2501", "2500 jobs", "`max-payload`"]);
    assert_eq!(
        runner.duly(&["purge", "--queue", "probe", "--state", "waiting"]),
        "2503 jobs purged"
    );
}

#[test]
fn the_runner_is_found_by_the_environment() {
    let world = World::without_database();
    let mut setup = Setup::with_config(&world.config(None, None));
    setup.environment.push(("DULY_TOKEN".into(), "chosen".into()));
    let runner = setup.serve();
    assert!(!runner.folder.join(".duly/token").exists());

    let mut elsewhere = Setup::new();
    elsewhere.environment.push(("DULY_URL".into(), runner.url.clone()));
    assert_says(elsewhere.refused(&["status"]), &["set DULY_TOKEN"]);
    elsewhere.environment.push(("DULY_TOKEN".into(), "guessed".into()));
    assert_says(elsewhere.refused(&["status"]), &["refuses this token"]);
    elsewhere.environment.push(("DULY_TOKEN".into(), "chosen".into()));
    assert_eq!(elsewhere.json(&["status"])["queues"], json!([]));
}

#[test]
fn a_mistyped_key_gives_its_line_and_the_nearest_name() {
    let setup = Setup::with_config("lease = '5s'\nconcurency = 8\n");
    assert_says(setup.refused(&["serve"]), &["duly.toml, line 2", "did you mean `concurrency`?"]);
    setup.write("a/handler.toml", "name = 'a'\n\ncomponent = 'a.wasm'\ntime-out = '5s'\n");
    assert_says(
        setup.refused(&["deploy", "a"]),
        &["handler.toml, line 4", "did you mean `timeout`?"],
    );
}

#[test]
fn strangers_text_cannot_command_the_terminal() {
    let world = World::without_database();
    let runner = world.probe();
    let text = "\u{1b}[2J\u{9b}0m\r";
    let payload = json!([{ "log": text }, { "fatal": text }]).to_string();

    let complaint = runner.refused(&["enqueue", "probe", &payload, "--wait", "--lane", text]);

    let id = runner.json(&["jobs", "probe"])["jobs"][0]["id"].as_str().unwrap().to_owned();
    let shown = [&["jobs", "probe"][..], &["job", &id], &["job", &id, "--json"]]
        .map(|args| runner.duly(args));
    for output in shown.iter().chain([&complaint, &runner.process.log()]) {
        assert!(
            output.contains("[2J") && !output.contains(['\u{1b}', '\u{9b}', '\r']),
            "{output:?}"
        );
    }
}

#[test]
fn a_redis_that_cannot_be_used_is_named_without_its_password() {
    let redis = RedisServer::start();
    redis.run("CONFIG SET requirepass right");
    let setup = Setup::with_config(&format!("redis = 'redis://:hunter2@127.0.0.1:{}'", redis.port));
    let complaint = setup.refused(&["serve", "--listen", "127.0.0.1:0"]);
    assert_says(&complaint, &["cannot use Redis at 127.0.0.1"]);
    assert!(!complaint.contains("hunter2"));
}
