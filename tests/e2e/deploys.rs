use std::fs;

use serde_json::json;

use crate::support::*;

fn edition(name: &str) -> String {
    format!("[config]\nedition = '{name}'")
}

#[test]
fn a_running_attempt_finishes_on_its_version_and_rollback_returns_to_it() {
    let world = World::without_database();
    let (runner, other) = (world.runner(), world.runner());
    let ask = || other.probe("greet", json!([{ "config": "edition" }]));
    assert_eq!(runner.deploy("greet", &edition("first")), "greet: version 1 is active");
    let slow = runner.enqueue("greet", json!([{ "gate": "go" }, { "config": "edition" }]));
    runner.job_when(&slow, "running");

    assert_eq!(runner.deploy("greet", &edition("second")), "greet: version 2 is active (was 1)");
    assert_eq!(ask(), json!(["second"]));
    world.redis.run("SET go 1");
    let slow = runner.job_when(&slow, "done");
    assert_eq!((&slow["version"], &slow["result"]), (&json!(1), &json!(r#"[null,"first"]"#)));

    assert_says(runner.deploy("greet", &edition("second")), &["already active; nothing changed"]);
    assert_eq!(other.duly(&["rollback", "greet"]), "greet: version 1 is active (was 2)");
    assert_eq!(ask(), json!(["first"]));
    assert_says(runner.refused(&["rollback", "greet"]), &["no earlier version"]);
    let versions = runner.json(&["versions", "greet"])["versions"].clone();
    assert_eq!([&versions[0]["active"], &versions[1]["active"]], [false, true]);
}

#[test]
fn a_broken_upload_is_refused_with_its_cause_and_the_active_version_stays() {
    let world = World::without_database().with_tenant("max-component = '1MiB'");
    let runner = world.probe();
    let probe = fs::read(component("probe")).unwrap();
    let wat = |text: &str| wat::parse_str(text).unwrap();
    let other_handle = r#"(component (core module $m (func (export "f"))) (core instance $i (instantiate $m))
        (func (export "handle") (canon lift (core func $i "f"))))"#;
    let unknown_import =
        wat(r#"(component (import "acme:bank/vault" (instance (export "open" (func)))))"#);

    for (wasm, cause) in [
        (b"<?php echo 1;".to_vec(), "not WebAssembly"),
        (Vec::new(), "not WebAssembly"),
        (probe[..probe.len() / 2].to_vec(), "cut short"),
        (unknown_import[..unknown_import.len() - 3].to_vec(), "cut short"),
        (wat("(component)"), "not built for the world"),
        (wat(other_handle), "not built for the world"),
        (wat("(module)"), "not built for the world"),
        (unknown_import, "acme:bank/vault"),
        (wat(r#"(module (import "env" "system" (func)))"#), "env"),
        (vec![0; (1 << 20) + 1], "`max-component`"),
        (vec![0; 20 << 20], "`max-component`"),
    ] {
        runner.write("broken.wasm", wasm);
        assert_says(
            runner.refused(&["deploy", "broken.wasm", "--name", "probe"]),
            &["not deployed", cause],
        );
    }

    assert_eq!(runner.json(&["versions", "probe"])["versions"].as_array().unwrap().len(), 1);
    assert_eq!(runner.probe("probe", json!([])), json!([]));
    assert_eq!(world.redis.ask::<Vec<String>>("KEYS duly:component:*").len(), 1);
    assert_eq!(fs::read_dir(runner.folder.join(".duly/compiled")).unwrap().count(), 1);
}

#[test]
fn undeploying_keeps_the_waiting_jobs_and_refuses_new_ones() {
    let world = World::without_database();
    let runner = world.probe();
    runner.deploy("mail", "");
    runner.duly(&["pause", "mail"]);
    runner.enqueue("mail", "[]");

    runner.duly(&["undeploy", "mail"]);
    runner.duly(&["resume", "mail"]);

    assert_says(
        runner.refused(&["enqueue", "mail", "[]"]),
        &["no handler", "the queues are: probe"],
    );
    assert_says(
        runner.probe_error("probe", json!([{ "enqueue": { "queue": "nail" } }])),
        &["nail", "the queues are: probe"],
    );
    assert_says(runner.duly(&["status"]), &["undeployed"]);
    assert_eq!(runner.json(&["handlers"])["handlers"].as_array().unwrap().len(), 1);
    assert_eq!(runner.counts("mail"), [1, 0, 0, 0]);

    runner.deploy("mail", "");
    runner.until_done("mail", 1);
}

#[test]
fn a_component_leaves_redis_with_its_last_version() {
    let world = World::without_database().with_tenant("max-versions = 2");
    let runner = world.runner();
    let components = || world.redis.ask::<Vec<String>>("KEYS duly:component:*").len();
    runner.deploy_file("a", &component("send-message"), "");
    runner.deploy("a", &edition("second"));
    assert_eq!(components(), 2);

    runner.deploy("a", &edition("third"));

    assert_eq!(components(), 1);
    assert_eq!(runner.json(&["versions", "a"])["versions"].as_array().unwrap().len(), 2);
}

#[test]
fn a_wasm_file_takes_the_manifest_that_names_it() {
    let world = World::without_database();
    let runner = world.runner();
    runner.duly(&["deploy", component("cancel-order").to_str().unwrap()]);
    runner.duly(&["deploy", component("probe").to_str().unwrap()]);
    assert_says(runner.duly(&["handlers"]), &["cancel-order", "order:delay", "probe"]);
}

#[test]
fn a_runner_refuses_a_layout_that_is_newer_than_itself() {
    let world = World::without_database();
    world.redis.run("SET duly:layout 3");
    assert_says(
        Setup::with_config(&world.config(None, None)).refused(&[
            "serve",
            "--listen",
            "127.0.0.1:0",
        ]),
        &["layout 3", "upgrade"],
    );
}
