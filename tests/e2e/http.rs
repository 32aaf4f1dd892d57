//! Outgoing HTTP, against servers that the tests start on loopback.

use serde_json::json;

use crate::support::*;

fn post(url: &str) -> serde_json::Value {
    json!([{ "http": [url, "hello"] }])
}

/// The error and the log of a request that must fail.
fn refusal(runner: &Runner, url: &str) -> String {
    runner.job_when(&runner.enqueue("probe", post(url)), "dead")["history"].to_string()
}

#[test]
fn only_listed_hosts_are_reached_and_redirects_are_not_followed() {
    let other = WebServer::start(&["200 OK"], None);
    let redirect = format!("302 Found\r\nlocation: http://127.0.0.1:{}/", other.port);
    let listed = WebServer::start(&["201 Created", &redirect], None);
    let url = format!("http://127.0.0.1:{}", listed.port);
    let world =
        World::without_database().with_tenant(&format!("http-hosts = [{url:?}]\n[tenants.acme]"));
    let runner = world.probe();

    assert_eq!(runner.probe("probe", post(&format!("{url}/hook?a=1"))), json!([[201, "thanks"]]));
    assert_says(&listed.requests()[0], &["POST /hook?a=1 HTTP/1.1", "x-job: ", "\r\n\r\nhello"]);
    assert_eq!(runner.probe("probe", post(&url))[0][0], 302);
    assert_says(
        refusal(&runner, &format!("http://127.0.0.1:{}", other.port)),
        &["HttpRequestDenied", "`http-hosts`"],
    );

    runner.of("acme").deploy("probe", "attempts = 1");
    assert_says(refusal(&runner, &url), &["HttpRequestDenied"]);
    assert_eq!((listed.requests().len(), other.requests().len()), (2, 0));
}

#[test]
fn a_name_with_a_private_address_needs_that_address_listed_and_a_trusted_certificate() {
    let certificate = Certificate::new();
    let server = WebServer::start(&["200 OK"], Some(&certificate));
    let [name, address] =
        ["localhost", "127.0.0.1"].map(|host| format!("https://{host}:{}", server.port));
    let world = World::without_database();
    let config = |hosts: &[&String]| format!("{}http-hosts = {hosts:?}", world.config(None, None));
    let mut runner = Setup::with_config(&config(&[&name])).serve();
    runner.deploy("probe", "attempts = 1");

    assert_says(refusal(&runner, &name), &["DestinationIpProhibited", "not public"]);
    runner.reload(&config(&[&name, &address]));
    assert_says(refusal(&runner, &name), &["TLS with localhost failed"]);
    assert_eq!(server.requests(), [""; 0]);

    runner.setup.environment.push(certificate.trust());
    runner.restart();
    assert_eq!(runner.probe("probe", post(&name)), json!([[200, "thanks"]]));
}

#[test]
fn a_request_has_a_user_agent_and_its_own_jobs_trace_context() {
    let server = WebServer::start(&["200 OK"], None);
    let url = format!("http://127.0.0.1:{}", server.port);
    let world = World::without_database().with_tenant(&format!("http-hosts = [{url:?}]"));
    let runner = world.runner();
    runner.deploy("probe", "instance = 'reuse'");
    let parent = |digit: &str| format!("00-{}-{}-01", digit.repeat(32), digit.repeat(16));
    let traced = [
        vec![("TRACEPARENT", parent("1")), ("TRACESTATE", "a=b".into())],
        vec![("TRACEPARENT", parent("2"))],
        vec![],
    ];

    for variables in traced {
        output(
            runner
                .command(&["enqueue", "probe", &post(&url).to_string(), "--wait"])
                .envs(variables),
        );
    }

    let traces = |request: &String| {
        assert_says(request, &["user-agent: duly/"]);
        Vec::from_iter(request.lines().filter(|line| line.starts_with("trace"))).join(" ")
    };
    let expected = [
        format!("traceparent: {} tracestate: a=b", parent("1")),
        format!("traceparent: {}", parent("2")),
        String::new(),
    ];
    assert_eq!(Vec::from_iter(server.requests().iter().map(traces)), expected);
}
