//! `PUT handlers/NAME` replaces only what its sender meant to replace.

use std::{fs, io::Write, net::TcpStream};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::*;

const LIST: &str = "[[sources]]\nkind = 'list'\nkey = 'k'\npush = 'left'";

fn body(name: &str, manifest: Value) -> String {
    let wasm = BASE64_STANDARD.encode(fs::read(component(name)).unwrap());
    json!({ "component": wasm, "manifest": manifest }).to_string()
}

fn upload(runner: &Runner, path: &str, manifest: Value) -> String {
    let (status, answer) =
        runner.http("PUT", &format!("handlers/{path}"), body("send-message", manifest));
    format!("{status} {answer}")
}

#[test]
fn a_manifest_of_another_name_is_refused_but_the_cli_can_rename() {
    let world = World::without_database();
    let runner = world.runner();
    for manifest in [json!("name = 'payments'"), json!({ "name": "payments" })] {
        assert_says(upload(&runner, "mail", manifest), &["422", "the handler payments"]);
    }
    assert_eq!(runner.json(&["handlers"])["handlers"], json!([]));

    let folder = component("send-message").with_file_name("");
    let renamed = runner.duly(&["deploy", folder.to_str().unwrap(), "--name", "mail"]);
    assert_eq!(renamed, "mail: version 1 is active");
}

#[test]
fn an_upload_applies_only_to_the_versions_that_it_expects() {
    let world = World::without_database();
    let runner = world.runner();
    let attempts = |count: u32| json!({ "name": "a", "attempts": count });
    assert_says(upload(&runner, "a?active=0", attempts(1)), &["200"]);
    assert_says(upload(&runner, "a?active=0", attempts(2)), &["422", "version 1 is already"]);
    assert_says(upload(&runner, "a?active=1&canary=2", attempts(2)), &["422", "changed"]);
    assert_says(upload(&runner, "a?active=1&canary=0", attempts(2)), &["200", r#""version":2"#]);
}

#[test]
fn an_undeployed_handler_is_listed_and_keeps_the_manifest_that_was_active_last() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("a", LIST);
    runner.deploy("a", "");
    runner.duly(&["rollback", "a"]);
    runner.duly(&["undeploy", "a"]);

    let listed = runner.json(&["handlers"]);
    let newest = &listed["undeployed"][0];
    assert_eq!(
        json!([listed["handlers"], newest["name"], newest["version"], newest["active"]]),
        json!([[], "a", 2, false])
    );
    assert_says(runner.duly(&["handlers"]), &["undeployed"]);

    assert_says(upload(&runner, "a?active=0", Value::Null), &["200"]);
    assert_eq!(runner.queue("a")["sources"][0]["name"], "k");
    assert_eq!(runner.json(&["handlers"])["undeployed"], json!([]));
}

#[test]
fn a_manifests_error_gives_no_position_in_the_request() {
    let world = World::without_database();
    let runner = world.runner();
    for manifest in [json!("name = 'a'\natempts = 3"), json!({ "name": "a", "atempts": 3 })] {
        let answer = upload(&runner, "a", manifest);
        assert_says(&answer, &["400", "did you mean `attempts`?"]);
        assert!(!answer.contains("column"), "{answer}");
    }
}

#[test]
fn a_connection_that_closes_before_the_switch_deploys_and_stores_nothing() {
    let world = World::without_database();
    let runner = world.runner();
    let components = || world.redis.ask::<Vec<String>>("KEYS duly:component:*").len();
    let compiled = || fs::read_dir(runner.folder.join(".duly/compiled")).unwrap().count();
    let mut stream = TcpStream::connect(runner.url.trim_start_matches("http://")).unwrap();
    let (body, token) = (body("probe", Value::Null), &runner.token);
    let head = format!("authorization: Bearer {token}\r\ncontent-length: {}", body.len());
    let request = format!("PUT /v1/tenants/default/handlers/a HTTP/1.1\r\n{head}\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).unwrap();
    eventually(compiled, 1);

    drop(stream);

    eventually(compiled, 0);
    assert_eq!(components(), 0);
    assert_eq!(runner.json(&["handlers"]), json!({ "handlers": [], "undeployed": [] }));
}
