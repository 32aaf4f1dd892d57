use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::support::*;

#[test]
fn every_route_is_in_the_document_and_all_but_the_health_checks_need_the_token() {
    let world = World::without_database();
    let runner = world.probe();
    let id = runner.enqueue("probe?in=1h", "[]");
    let document = runner.api("GET", "/openapi.json", "");
    assert_eq!(document, runner.json(&["openapi"]));

    let mut open = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        let values = [("tenant", "default"), ("queue", "probe"), ("id", &id), ("action", "purge")];
        let fill = |path: String, (name, value)| path.replace(&format!("{{{name}}}"), value);
        let path = values.into_iter().chain([("key", "k")]).fold(path.clone(), fill);
        for method in ["get", "put", "post", "delete"].into_iter().filter(|it| item[it].is_object())
        {
            let statuses = ["", "wrong", &runner.token[1..]]
                .map(|token| runner.http_as(token, &method.to_uppercase(), &path, b"").0);
            let is_open = item[method]["security"] == json!([{}]);
            assert_eq!(statuses, [if is_open { 200 } else { 401 }; 3], "{method} {path}");
            open.extend(is_open.then(|| path.clone()));
        }
    }
    assert_eq!(open, ["/healthz", "/readyz"]);
    assert_eq!(runner.counts("probe"), [1, 0, 0, 0]);

    let text = document.to_string();
    for reference in text.split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is not defined");
    }
    let jobs = &document["paths"]["/v1/tenants/{tenant}/queues/{queue}/jobs"];
    assert_says(&jobs["post"], &["priority", "202", "scope `enqueue`"]);
    assert_says(&jobs["get"], &["limit", "JobList", "scope `read`"]);
}

#[test]
fn the_dashboards_files_need_no_token_and_every_answer_is_confined() {
    let runner = Setup::new().serve();
    for (path, status, kind) in [
        ("/", 200, "text/html"),
        ("/assets/index.html", 200, "text/html"),
        ("/assets/..%2F..%2FCargo.toml", 404, "application/json"),
        ("/v1/status", 401, "application/json"),
    ] {
        let request = ureq::get(format!("{}{path}", runner.url)).config().proxy(None);
        let response = request.http_status_as_error(false).build().call().unwrap();
        assert_eq!(response.status(), status, "{path}");
        assert_says(format!("{:?}", response.headers()), &[kind, "default-src 'none'", "nosniff"]);
    }
}

#[test]
fn an_upload_takes_a_manifest_as_toml_or_keeps_the_active_one() {
    let world = World::without_database();
    let runner = world.runner();
    let upload = |name: &str, manifest: Option<&str>| {
        let wasm = BASE64_STANDARD.encode(std::fs::read(component(name)).unwrap());
        runner.http(
            "PUT",
            "handlers/a",
            json!({ "component": wasm, "manifest": manifest }).to_string(),
        )
    };
    assert_says(upload("probe", Some("name = 'a'\natempts = 3")).1, &["line 2", "mean `attempts`"]);
    assert_eq!(upload("probe", Some("\u{feff}name = 'a'\r\nattempts = 3\r\n")).0, 200);
    assert_eq!(upload("send-message", None).0, 200);
    let active = &runner.json(&["handlers"])["handlers"][0];
    assert_eq!(
        json!([active["name"], active["version"], active["manifest"]["attempts"]]),
        json!(["a", 2, 3])
    );
}

#[test]
fn a_waiting_producer_gets_the_result_the_error_or_the_id() {
    let world = World::without_database();
    let (runner, _other) = (world.probe(), world.runner());
    let wait = |query: &str, steps: serde_json::Value| {
        runner.http("POST", &format!("queues/probe/jobs?{query}"), steps.to_string())
    };

    assert_eq!(
        wait("wait=1", json!([{ "fill": 1 << 20 }])),
        (200, json!(["x".repeat(1 << 20)]).to_string())
    );
    let (status, body) = wait("wait=true", json!([{ "fatal": "out of stock" }]));
    assert_says(format!("{status} {body}"), &["422", r#""error":"out of stock""#, r#""id""#]);
    let (status, body) = wait("wait=true&in=1h&timeout=50ms", json!([]));
    assert_says(format!("{status} {body}"), &["202", r#""id""#]);
    assert_eq!(wait("in=&at=&key=&replace=&lane=&priority=&wait=", json!([])).0, 202);

    // A duplicate waits for the job that holds its key.
    runner.enqueue("probe?key=k&in=1s", json!([{ "fill": 1 }]));
    assert_eq!(wait("wait=true&key=k", json!([{ "fill": 2 }])), (200, r#"["x"]"#.into()));
}

#[test]
fn a_bad_request_gets_its_cause_and_enqueues_nothing() {
    let world = World::without_database();
    let runner = world.probe();
    let (huge, long_key) =
        ("x".repeat(3 << 20), format!("queues/probe/jobs?key={}", "k".repeat(256)));

    for (path, body, status, cause) in [
        ("queues/probe/jobs?in=30", "", 400, "no unit"),
        ("queues/probe/jobs?in=1s&at=1", "", 400, "not both"),
        ("queues/probe/jobs?in=50000d", "", 400, "too far"),
        ("queues/probe/jobs?at=2027-01-31T18:05:00", "", 400, "no time zone"),
        ("queues/probe/jobs?priority=200", "", 400, "priority"),
        ("queues/probe/jobs?replace=true", "", 400, "needs a `key`"),
        ("queues/probe/jobs?delay=1s", "", 400, "unknown field `delay`"),
        (&long_key, "", 400, "255 bytes"),
        ("queues/probe/jobs", &huge, 413, "`max-payload`"),
        ("queues/prob/jobs", "", 404, "the queues are: probe"),
        ("queues/a%7Bb%7D/jobs", "", 400, "not a valid name"),
        (
            "queues/probe/bulk",
            r#"{"jobs": [{"payload": "a"}, {"payload": "b", "in": "soon"}]}"#,
            400,
            "job 2",
        ),
        ("/v1/tenants/acme/queues/probe/jobs", "", 404, "no tenant acme"),
        ("/nowhere", "", 404, "Not Found"),
    ] {
        let (seen, answer) = runner.http("POST", path, body);
        assert_eq!(seen, status, "{path}: {answer}");
        assert_says(
            serde_json::from_str::<serde_json::Value>(&answer).unwrap()["error"].as_str().unwrap(),
            &[cause],
        );
    }
    assert_eq!(runner.counts("probe"), [0; 4]);
}

#[test]
fn a_payload_is_any_bytes() {
    let world = World::without_database();
    let runner = world.probe();
    let id = runner.api("POST", "queues/probe/jobs?in=1h", [0, 255, 10])["id"].clone();
    assert_eq!(runner.job(id.as_str().unwrap())["payload"], json!({ "base64": "AP8K" }));
}

#[test]
fn real_answers_fit_the_document() {
    let runner = Setup::new().serve();
    let manifest = "rate = '9/s'\nbackoff = '1s'\nmemory = '64MiB'\n[[sources]]\nkind = 'list'\nkey = 'k'\npush = 'left'";
    runner.deploy("probe", manifest);
    let dead = runner.enqueue("probe?key=k", json!([{ "log": "a" }, { "fatal": "no" }]));
    runner.job_when(&dead, "dead");
    runner.duly(&["config", "set", "probe", "a", "b"]);
    runner.duly(&["token", "create", "--expires-in", "1h"]);
    let document = runner.json(&["openapi"]);

    let mut checked = 0;
    let mut check = |method: &str, path: &str, query: &str, body: serde_json::Value| {
        let real =
            path.replace("{tenant}", "default").replace("{queue}", "probe").replace("{id}", &dead);
        let (status, answer) =
            runner.http(&method.to_uppercase(), &format!("{real}?{query}"), body.to_string());
        let operation = &document["paths"][path][method];
        for (part, value) in [
            (&operation["requestBody"], Some(body)),
            (&operation["responses"][status.to_string()], serde_json::from_str(&answer).ok()),
        ] {
            assert!(
                status < 300 && operation["responses"][status.to_string()].is_object(),
                "{path}: {answer}"
            );
            if let (Some(schema), Some(value)) =
                (part["content"]["application/json"].get("schema"), value)
            {
                let schema = json!({ "allOf": [schema], "components": document["components"] });
                let fits = jsonschema::draft202012::validate(&schema, &value);
                assert_eq!(fits.map_err(|error| error.to_string()), Ok(()), "{method} {path}");
                checked += 1;
            }
        }
    };
    let within = |path: &str| format!("/v1/tenants/{{tenant}}/{path}");
    for (path, _) in
        document["paths"].as_object().unwrap().iter().filter(|(_, it)| it["get"].is_object())
    {
        check("get", path, if *path == within("jobs") { "key=k" } else { "" }, json!(null));
    }
    let wasm = BASE64_STANDARD.encode(std::fs::read(component("probe")).unwrap());
    check(
        "put",
        &within("handlers/{queue}"),
        "",
        json!({ "component": wasm, "canary": 5, "manifest": "name = 'probe'" }),
    );
    check("post", &within("queues/{queue}/jobs"), "in=1h", json!([]));
    check(
        "post",
        &within("queues/{queue}/bulk"),
        "",
        json!({ "jobs": [{ "payload": "a", "in": "1h" }] }),
    );
    check("post", &within("tokens"), "", json!({ "scope": "read", "expires_in": "1h" }));
    assert!(checked > 20, "{checked}");
}

#[test]
fn a_runner_is_not_ready_while_redis_loads() {
    let slowly = ["--key-load-delay", "100", "--loading-process-events-interval-bytes", "1024"];
    let mut redis = RedisServer::with(&slowly);
    let config = format!("redis = 'redis://127.0.0.1:{}'", redis.port);
    let runner = Setup::with_config(&config).serve();
    redis.call::<()>(("EVAL", "for n = 1, 20000 do redis.call('SET', n, 'value') end", 0));
    redis.run("SAVE");
    let port = redis.port;
    let is_loading = || {
        let client = redis::Client::open(("127.0.0.1", port)).unwrap();
        let ping = client.get_connection().and_then(|mut link| redis::cmd("PING").exec(&mut link));
        ping.is_err_and(|error| error.code() == Some("LOADING"))
    };

    std::thread::scope(|scope| {
        scope.spawn(|| redis.restart());
        until("an answer while Redis loads", || {
            let (before, status) = (is_loading(), runner.http("GET", "/readyz", "").0);
            (before && is_loading()).then(|| assert_eq!(status, 503))
        });
    });

    eventually(|| runner.http("GET", "/readyz", "").0, 200);
}
