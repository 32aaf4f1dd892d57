//! Connections to HTTP servers and relays are used again, by one tenant only, and never at the cost of
//! sending anything twice.

use std::{
    collections::HashSet,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use crate::support::*;

/// Keeps its connections open, except that it hangs up on a request for `/hang-up`.
struct Server {
    url: String,
    /// Each request's path, with a number for its connection.
    requests: Arc<Mutex<Vec<(String, usize)>>>,
    /// Each connection that is open holds a clone.
    open: Arc<()>,
}

impl Server {
    fn start() -> Self {
        let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, requests: Arc::default(), open: Arc::default() };
        let (requests, open) = (server.requests.clone(), Arc::downgrade(&server.open));
        thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate() {
                let (requests, open) = (requests.clone(), open.upgrade());
                let note = move |path: &str| requests.lock().unwrap().push((path.into(), number));
                thread::spawn(move || drop((serve(&stream, note), open)));
            }
        });
        server
    }

    fn post(&self, path: &str) -> Value {
        json!({ "http": [format!("{}{path}", self.url), "\n"] })
    }

    fn connections_of(&self, wanted: &str) -> Vec<usize> {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|(path, _)| path == wanted).map(|&(_, number)| number).collect()
    }

    fn world(&self) -> World {
        let hosts = format!("http-hosts = [{:?}]", self.url);
        World::without_database().with_tenant(&format!("{hosts}\n[tenants.acme]\n{hosts}"))
    }
}

/// Each request's body is one line break.
fn serve(mut stream: &TcpStream, note: impl Fn(&str)) -> Option<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    loop {
        let path = lines.next()?.split(' ').nth(1)?.to_owned();
        lines.find(String::is_empty).and(lines.next())?;
        note(&path);
        (path != "/hang-up").then_some(())?;
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").ok()?;
    }
}

#[test]
fn a_tenants_jobs_share_http_connections_with_no_other_tenant_until_they_idle() {
    let server = Server::start();
    let world = server.world();
    let runner = world.runner();
    for tenant in ["default", "acme"] {
        runner.of(tenant).deploy("probe", "concurrency = 1");
    }

    for tenant in ["default", "acme"] {
        runner.of(tenant).enqueue_copies("probe", 50, json!([server.post(&format!("/{tenant}"))]));
    }

    let [ours, theirs] = ["default", "acme"].map(|tenant| {
        runner.of(tenant).until_done("probe", 50);
        HashSet::<usize>::from_iter(server.connections_of(&format!("/{tenant}")))
    });
    assert!(ours.len() < 25 && ours.is_disjoint(&theirs), "{ours:?} {theirs:?}");
    eventually(|| Arc::strong_count(&server.open), 1);
}

#[test]
fn a_request_is_not_sent_again_when_its_kept_connection_breaks() {
    let server = Server::start();
    let world = server.world();
    let runner = world.probe();

    let id = runner.enqueue("probe", json!([server.post("/first"), server.post("/hang-up")]));

    assert_says(&runner.job_when(&id, "dead")["history"], &["the request got no answer"]);
    assert_eq!(server.connections_of("/hang-up").len(), 1);
    assert_eq!(runner.probe("probe", json!([server.post("/next")])), json!([[200, "ok"]]));
}

#[test]
fn mails_share_a_connection_unless_the_relay_takes_only_one_on_each() {
    for (fault, expected) in [("", 1..10), ("one-mail", 20..21)] {
        let relay = SmtpServer::start(None);
        relay.set_fault(fault);
        let world = World::without_database().with_tenant(&relay.setting());
        let runner = world.runner();
        runner.deploy("probe", "attempts = 1\nconcurrency = 1");

        runner.enqueue_copies("probe", 20, json!([{ "mail": ["a@example.org", "Paid", []] }]));

        runner.until_done("probe", 20);
        let inbox = relay.inbox();
        let connections = HashSet::<&Value>::from_iter(inbox.iter().map(|it| &it["connection"]));
        assert!(inbox.len() == 20 && expected.contains(&connections.len()), "{connections:?}");
    }
}
