//! From `duly new` to a deployed handler in each language, outside the checkout, and the examples
//! in TypeScript and Python.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::*;

fn build(runner: &Runner) {
    // This finds a Rust with a wasm target, as an author's own would be.
    let script = r#". "$0"; cd "$1"; with_wasm_target ./build"#;
    output(
        Command::new("bash")
            .args(["-c", script])
            .arg(repository().join("scripts/lib/tools.sh"))
            .arg(runner.folder.join("greet")),
    );
}

/// The three commands, then a job.
fn from_nothing(language: &str) -> Runner {
    let runner = Setup::new().serve();
    runner.duly(&["new", "greet", "--lang", language]);
    assert_says(runner.refused(&["new", "greet", "--lang", language]), &["not empty"]);
    build(&runner);

    let tried = runner.json(&["try", "greet", "Ada"]);
    let seen = json!([
        tried["result"],
        tried["sql"][0]["rows"],
        tried["writes"],
        tried["log"][0]["message"]
    ]);
    assert_eq!(
        seen,
        json!(["Hello, Ada!", 1, [["RPUSH", "greetings", "Hello, Ada!"]], "greeted Ada"])
    );

    runner.duly(&["deploy", "greet"]);
    assert_eq!(runner.duly(&["enqueue", "greet", "世界", "--wait"]), "Hello, 世界!");
    runner.deploy("probe", "");
    assert_eq!(
        runner.probe("probe", json!([{ "read": ["LRANGE", "greetings", "0", "-1"] }])),
        json!([["Hello, 世界!"]])
    );
    runner
}

/// Replaces the handler with one that takes `{"id", "price", "do"}`, and checks what every SDK must do.
fn exercise(runner: &Runner, file: &str, source: &str) {
    runner.write(&format!("greet/{file}"), source);
    runner.write("greet/handler.toml", "name = 'greet'\ncomponent = 'greet.wasm'\nattempts = 1");
    build(runner);
    runner.duly(&["deploy", "greet"]);
    let payload = |action: &str| {
        format!(r#"{{"id": 9007199254740993, "price": 12345678901234567.89, "do": "{action}"}}"#)
    };
    let run = |action: &str| runner.http("POST", "queues/greet/jobs?wait=true", payload(action)).1;

    assert_eq!(run("echo"), "9007199254740994 12345678901234567.89");
    assert_ne!(run("random"), run("random"));
    assert_says(run("crash"), &["order 7 is odd", file]);
    assert_says(run("fatal"), &["never"]);
    assert_eq!(run("denied"), "denied");

    runner.write(
        "greet/handler.toml",
        "name = 'greet'\ncomponent = 'greet.wasm'\ninstance = 'reuse'",
    );
    runner.duly(&["deploy", "greet"]);
    assert_ne!(run("random"), run("random"));
    let snoozed = runner.enqueue("greet", payload("snooze"));
    eventually(|| runner.job(&snoozed)["error"].clone(), "snoozed: later");
}

/// Each way of asking must give up on a server that stalls, close its connection, and leave the
/// instance's next job alone.
fn gives_up_on_a_slow_server(runner: &Runner, ways: &[(&str, &str, &str)]) {
    let server = SlowServer::start();
    runner.reload(&format!("[tenants.default]\nhttp-hosts = [{:?}]", server.url));
    for (action, path, outcome) in ways {
        let order = json!({ "do": action, "url": format!("{}{path}", server.url) });
        let answer =
            runner.http("POST", "queues/greet/jobs?wait=true&timeout=20s", order.to_string());
        assert_says(format!("{action} {answer:?}"), &["200", outcome]);
        eventually(|| server.open_connections(), 0);
    }
}

#[test]
fn rust() {
    let _alone = HEAVY.lock();
    from_nothing("rust");
}

#[test]
fn javascript() {
    let _alone = HEAVY.lock();
    let runner = from_nothing("js");
    std::fs::remove_file(runner.folder.join("greet/handler.ts")).unwrap();
    exercise(
        &runner,
        "handler.js",
        r#"
        import { fatal, redis, snooze, sql } from "duly";

        export async function handle(job) {
          const { id, price, url, do: action } = job.json();
          if (url) return await ask(action, url, AbortSignal.timeout(300)).catch((it) => it.name);
          if (action === "random") return String(Math.random());
          if (action === "crash") throw new Error("order 7 is odd");
          if (action === "fatal") throw fatal("never");
          if (action === "snooze") throw snooze("later", { afterMs: 3600000 });
          if (action === "denied") try { redis.write("FLUSHALL"); } catch (error) { return error.kind; }
          const row = sql.one("SELECT ? + 1 AS id, ? AS price", id, sql.decimal(price));
          return `${row.id} ${row.price}`;
        }

        async function ask(action, url, signal) {
          if (action === "request") return await fetch(new Request(url, { signal }));
          if (action === "patient") signal = AbortSignal.timeout(60_000);
          if (action === "any") signal = AbortSignal.any([new AbortController().signal, signal]);
          if (action === "aborted") signal = AbortSignal.abort();
          const response = await fetch(url, { signal });
          if (action === "tee") return await new Response(response.body.tee()[0]).text();
          if (action !== "reader" && action !== "pipe") return await response.text();
          const body = action === "pipe" ? response.body.pipeThrough(new TransformStream()) : response.body;
          for (const reader = body.getReader(); ; ) await reader.read();
        }
    "#,
    );
    let late = "TimeoutError";
    let ways = [
        ("text", "/head", late),
        ("request", "/head", late),
        ("text", "/body", late),
        ("reader", "/body", late),
        ("any", "/head", late),
        ("aborted", "/head", "AbortError"),
        ("tee", "/body", late),
        ("pipe", "/body", late),
        ("patient", "/drip", "........."),
    ];
    gives_up_on_a_slow_server(&runner, &ways);
}

#[test]
fn python() {
    let _alone = HEAVY.lock();
    let mut runner = from_nothing("python");
    exercise(
        &runner,
        "handler.py",
        r#"
import random
from duly import Error, Fatal, Snooze, http, redis, sql

def handle(job):
    order = job.json()
    match order["do"]:
        case "random": return str(random.random())
        case "crash": raise ValueError("order 7 is odd")
        case "get":
            try: return http.get(order["url"], timeout=1).body
            except Error as error: return error.kind
        case "fatal": raise Fatal("never")
        case "snooze": raise Snooze("later", after=3600)
        case "denied":
            try: redis.write("FLUSHALL")
            except Error as error: return error.kind
    row = sql.one("SELECT ? + 1 AS id, ? AS price", order["id"], order["price"])
    return f"{row['id']} {row['price']}"
"#,
    );

    let ways = [
        ("get", "/head", "transient"),
        ("get", "/body", "transient"),
        ("get", "/drip", "........."),
    ];
    gives_up_on_a_slow_server(&runner, &ways);

    // Compiling it again would run into this limit.
    runner.write("duly.toml", "[tenants.default]\nmax-compile-time = '1ms'");
    runner.restart();
    runner.duly(&["enqueue", "greet", r#"{"do": "random"}"#, "--wait"]);
}

#[test]
fn a_webhook_is_signed_and_honours_retry_after() {
    let _alone = HEAVY.lock();
    let server = WebServer::start(&["429 Slow down\r\nretry-after: 2", "200 OK", "410 Gone"], None);
    let url = format!("http://127.0.0.1:{}", server.port);
    let world = World::without_database().with_tenant(&format!("http-hosts = [{url:?}]"));
    let runner = world.runner();
    runner.deploy_example("send-webhook");
    runner.duly(&["config", "set", "send-webhook", "secret", "hunter2", "--secret"]);
    let (payload, start) =
        (json!({ "url": url, "body": { "order": 9007199254740993u64 } }), Instant::now());

    let id = runner.enqueue("send-webhook", &payload);

    runner.job_when(&id, "done");
    assert!(start.elapsed() >= Duration::from_secs(2));
    let request = &server.requests()[1];
    let header = |name: &str| request.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let signed = runner
        .write("signed", format!("{id}.{}.{}", header("webhook-timestamp: "), payload["body"]));
    let digest = output(
        Command::new("openssl").args(["dgst", "-sha256", "-r", "-hmac", "hunter2"]).arg(signed),
    );
    assert_eq!(
        [header("idempotency-key: "), header("webhook-signature: sha256=")],
        [&id, &digest[..64]]
    );
    assert_says(runner.probe_error("send-webhook", payload), &["410"]);
}

#[test]
fn the_nightly_report_mails_the_shops_figures() {
    let _alone = HEAVY.lock();
    let server = SmtpServer::start(None);
    let world = World::new(Engine::Postgres).with_tenant(&server.setting());
    world.unpaid_orders(3);
    let runner = world.runner();
    runner.duly(&["config", "set", "nightly-report", "to", "owner@example.org"]);
    let manifest =
        std::fs::read_to_string(repository().join("guest-handlers/nightly-report/handler.toml"))
            .unwrap();
    let rest = manifest[manifest.find("[config]").unwrap()..].replace("0 2 * * *", "* * * * * *");

    runner.deploy_file("nightly-report", &component("nightly-report"), &rest);

    let mail: Value = until("the report", || server.inbox().pop());
    assert_eq!(mail["to"], json!(["owner@example.org"]));
    assert_says(&mail["text"], &["Subject: Shop report for 20", "unpaid"]);
}
