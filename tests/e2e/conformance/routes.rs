//! Has the guest send a value by one route, and finds what arrived at the route's other end.

use std::{path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use super::databases::{Databases, TENANTS};
use crate::support::*;

/// Prints the first attachment of the mail in a file, in hex.
const ATTACHMENT: &str = "import email, sys; \
     mail = email.message_from_bytes(open(sys.argv[1], 'rb').read()); \
     print(mail.get_payload(1).get_payload(decode=True).hex())";

pub struct Scene {
    runner: Runner,
    redis: RedisServer,
    databases: Databases,
    smtp: SmtpServer,
    echo_url: String,
    _echo_server: Runtime,
}

impl Scene {
    pub fn new(guest: &Path) -> Self {
        let (redis, databases, smtp) =
            (RedisServer::start(), Databases::start(), SmtpServer::start(None));
        let (echo_server, echo_url) = echo_server();
        let mut config = format!("redis = 'redis://127.0.0.1:{}'\n", redis.port);
        for tenant in TENANTS {
            let (database, smtp) = (databases.settings(tenant), smtp.setting());
            config +=
                &format!("[tenants.{tenant}]\n{database}\n{smtp}\nhttp-hosts = [{echo_url:?}]\n");
        }
        let runner = Setup::with_config(&config).serve();
        let manifest = "attempts = 1\ninstance = 'reuse'";
        for tenant in TENANTS {
            runner.of(tenant).deploy_file("conformance", guest, manifest);
            for (key, value) in [("file", &b"%PDF\xff\0"[..]), ("ten", b"10")] {
                redis.call::<()>(("SET", format!("{{{tenant}}}:{key}"), value));
            }
        }
        runner.of("sqlite").deploy_file("echo", guest, manifest);
        Self { runner, redis, databases, smtp, echo_url, _echo_server: echo_server }
    }

    /// Gives what arrived or else the job's error, and the list that is named after the job.
    pub fn send(
        &self,
        tenant: &str,
        (kind, text): &(String, String),
        route: &str,
    ) -> (Result<Vec<u8>, String>, Vec<String>) {
        let runner = self.runner.of(tenant);
        let (via, to) = match route.split_once(':') {
            Some((via, column)) => (via, self.databases.round_trip(tenant, column)),
            None => (route, vec![self.echo_url.clone()]),
        };
        if via == "config" {
            runner.duly(&["config", "set", "conformance", "value", text, "--tenant", tenant]);
        }
        let order = json!({ "kind": kind, "text": text, "via": via, "to": to });
        let id = runner.enqueue("conformance", order);
        let arrived = self.ended(&id).and_then(|job| self.arrived(tenant, via, &job));
        (arrived, self.list(tenant, &id))
    }

    pub fn list(&self, tenant: &str, key: &str) -> Vec<String> {
        self.redis.list(&format!("{{{tenant}}}:{key}"))
    }

    fn ended(&self, id: &str) -> Result<Value, String> {
        until("the job's end", || {
            let job = self.runner.job(id);
            match job["state"].as_str()? {
                "done" => Some(Ok(job)),
                "dead" => Some(Err(text(&job["error"]))),
                _ => None,
            }
        })
    }

    fn arrived(&self, tenant: &str, via: &str, job: &Value) -> Result<Vec<u8>, String> {
        let follow_up = || self.runner.job(&text(&job["result"]));
        let time = |value: &Value| text(value).parse::<Timestamp>().unwrap();
        Ok(match via {
            "follow-up" | "labels" => bytes(&self.ended(&text(&job["result"]))?["result"]),
            "priority" => follow_up()["priority"].to_string().into(),
            "at" => text(&follow_up()["due"]).into(),
            "delay" => {
                let delay = time(&follow_up()["due"]).duration_since(time(&job["since"]));
                // To the minute, since the two are read from the clock one after the other.
                ((delay.as_secs() + 30) / 60 * 60).to_string().into()
            }
            "redis" => self.redis.ask(&format!("GET {{{tenant}}}:value:{}", text(&job["id"]))),
            "log" => text(&job["history"][0]["log"][0]["message"]).into(),
            "mail" => {
                let mail =
                    self.runner.write("mail", text(&self.smtp.inbox().pop().unwrap()["text"]));
                let digits = output(Command::new("python3").args(["-c", ATTACHMENT]).arg(mail));
                hex::decode(digits.trim()).unwrap()
            }
            _ => bytes(&job["result"]),
        })
    }
}

/// Answers each request with its own body.
fn echo_server() -> (Runtime, String) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let echo = axum::Router::new().fallback(async |body: bytes::Bytes| body);
    runtime.spawn(async { axum::serve(listener, echo).await });
    (runtime, url)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The API gives bytes as text, or as base64 where they are not UTF-8.
fn bytes(data: &Value) -> Vec<u8> {
    match data["base64"].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap(),
        None => text(data).into(),
    }
}
