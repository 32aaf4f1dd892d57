use serde_json::json;

use crate::support::*;

#[test]
fn every_route_but_the_health_checks_needs_the_token() {
    let world = World::without_database();
    let runner = world.probe();
    let id = runner.enqueue("probe?in=1h", "[]");

    for route in [
        "GET status",
        "GET handlers",
        "PUT handlers/probe",
        "DELETE handlers/probe",
        "GET handlers/probe/versions",
        "POST handlers/probe/rollback",
        "POST queues/probe/jobs",
        "GET queues/probe/jobs",
        "POST queues/probe/bulk",
        "POST queues/probe/pause",
        "POST queues/probe/resume",
        "POST queues/probe/jobs/purge?state=waiting",
        &format!("GET jobs/{id}"),
        &format!("POST jobs/{id}/purge"),
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        for token in ["", "wrong", &runner.token[1..]] {
            assert_eq!(runner.http_as(token, method, path, b"").0, 401, "{route}");
        }
    }
    assert_eq!(runner.counts("probe"), [1, 0, 0, 0]);
    assert_eq!(
        ["/healthz", "/readyz"].map(|path| runner.http_as("", "GET", path, b"").0),
        [200, 200]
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
