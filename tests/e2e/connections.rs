//! Clients that stall hold up no one, and are not kept for ever.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    thread::{self, sleep},
    time::Duration,
};

use serde_json::json;

use crate::support::*;

fn connect(runner: &Runner, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(runner.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    stream.set_write_timeout(Some(WAIT_LIMIT)).unwrap();
    stream.write_all(start.as_bytes()).unwrap();
    stream
}

/// Sends the headers of a request with a body of this length.
fn begin(runner: &Runner, method: &str, path: &str, length: usize) -> TcpStream {
    let head = format!(
        "{method} /v1/tenants/default/{path} HTTP/1.1\r\nauthorization: Bearer {}\r\n\
         connection: close\r\ncontent-length: {length}\r\n\r\n",
        runner.token
    );
    connect(runner, &head)
}

/// All that the runner sends until it closes the connection.
#[track_caller]
fn answer(mut stream: &TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection stayed open");
    }
    String::from_utf8(bytes).unwrap()
}

#[test]
fn stalled_bulks_hold_up_no_deploy_and_no_other_bulk() {
    let world = World::without_database();
    let runner = world.probe();
    let bulk = |payload: &str| json!({ "jobs": [{ "payload": payload, "in": "1h" }] }).to_string();
    // Together they are more than the runner keeps in memory.
    let (padding, end) = (vec![b' '; 9 << 20], bulk("late"));
    let stalled = [(); 8].map(|()| {
        let mut stream = begin(&runner, "POST", "queues/probe/bulk", padding.len() + end.len());
        stream.write_all(&padding).unwrap();
        stream
    });

    runner.deploy("probe", "attempts = 2");
    let payload: String = (0..200_000).map(|n| n.to_string()).collect();
    let id = runner.api("POST", "queues/probe/bulk", bulk(&payload))["jobs"][0]["id"].clone();

    assert!(runner.job(id.as_str().unwrap())["payload"] == payload);
    for mut stream in stalled {
        stream.write_all(end.as_bytes()).unwrap();
        assert_says(answer(&stream), &["202 Accepted"]);
    }
    assert_eq!(runner.counts("probe"), [9, 0, 0, 0]);
}

#[test]
fn silent_and_trickling_clients_are_cut_off_and_slow_ones_are_served() {
    let world = World::without_database();
    let runner = world.probe();
    let start = std::time::Instant::now();
    let cut_short = "GET /healthz HTTP/1.1\r\nhost: a\r\n";
    let heads = ["", cut_short].map(|start| connect(&runner, start));
    let mut reused = connect(&runner, &format!("{cut_short}\r\n"));
    reused.peek(&mut [0]).unwrap();
    reused.write_all(cut_short.as_bytes()).unwrap();
    let bodies = [
        ("POST", "queues/probe/jobs"),
        ("POST", "queues/probe/bulk"),
        ("POST", "tokens"),
        ("PUT", "handlers/probe"),
        ("PUT", "handlers/probe/config/key"),
    ]
    .map(|(method, path)| begin(&runner, method, path, 10_000));
    let trickling = begin(&runner, "POST", "queues/probe/jobs", 10_000);
    let slow = begin(&runner, "POST", "queues/probe/jobs?in=1h", 17 * 2000);
    let steps = json!([{ "gate": "go" }]).to_string();
    let mut waiting =
        begin(&runner, "POST", "queues/probe/jobs?wait=true&timeout=90s", steps.len());
    waiting.write_all(steps.as_bytes()).unwrap();

    thread::scope(|scope| {
        let drip = |mut stream: &TcpStream, bytes: usize, seconds: usize| {
            for _ in 0..seconds {
                sleep(Duration::from_secs(1));
                stream.write_all(&vec![b'x'; bytes])?;
            }
            std::io::Result::Ok(())
        };
        scope.spawn(move || {
            drip(&slow, 2000, 17).map(|()| assert_says(answer(&slow), &["202"])).unwrap()
        });
        scope.spawn(|| {
            heads.iter().for_each(|stream| assert_eq!(answer(stream), ""));
            assert_within(10 * SECOND, start);
        });
        assert!(drip(&trickling, 1, 90).is_err(), "the trickle was never cut off");
    });

    assert_says(answer(&reused), &["200 OK"]);
    bodies.iter().for_each(|stream| assert_says(answer(stream), &["408", "stalled"]));
    assert_within(15 * SECOND, start);
    world.redis.run("SET go 1");
    assert_says(answer(&waiting), &["200 OK"]);
}

#[test]
fn large_headers_are_refused_before_they_end() {
    let runner = Setup::new().serve();
    let stream = connect(&runner, &format!("GET /healthz HTTP/1.1\r\na: {}", "x".repeat(64 << 10)));
    assert_says(answer(&stream), &["431"]);
}
