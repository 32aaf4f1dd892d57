//! A runner with no configuration: a private Redis and SQLite, in the data folder.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

pub fn ask<T: redis::FromRedisValue>(runner: &Runner, line: &str) -> redis::RedisResult<T> {
    let client =
        redis::Client::open(format!("redis+unix://{}/.duly/redis.sock", runner.folder.display()))?;
    redis::Cmd::new().arg(Vec::from_iter(line.split(' '))).query(&mut client.get_connection()?)
}

#[test]
fn it_comes_back_whole_after_kill_9() {
    let mut runner = Setup::with_config("lease = '1s'").serve();
    runner.duly(&["sql", "CREATE TABLE counter (n INT); INSERT INTO counter VALUES (0)"]);
    runner.deploy("probe", "");
    let steps =
        json!([{ "execute": ["UPDATE counter SET n = n + 1", []] }, { "write": ["INCR", "n"] }]);
    runner.enqueue_all("probe", vec![json!({ "payload": steps.to_string() }); 600]);
    let delayed = runner.enqueue("probe?in=1h", "kept");

    for done in [1, 100, 200] {
        until("some jobs to be done", || (runner.counts("probe")[3] >= done).then_some(()));
        runner.restart();
    }

    eventually(|| runner.counts("probe"), [1, 0, 0, 600]);
    assert_eq!(runner.json(&["sql", "SELECT n FROM counter"])[0]["rows"], json!([[600]]));
    assert_eq!(ask(&runner, "GET n"), Ok(600));
    assert_eq!(runner.job(&delayed)["payload"], "kept");
}

#[test]
fn its_folder_is_private_and_locked_and_its_redis_ends_with_it() {
    let mut runner = Setup::new().serve();
    let mode = |name| fs::metadata(runner.folder.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([".duly", ".duly/token", ".duly/redis.sock"].map(mode), [0o700, 0o600, 0o600]);
    for (name, value) in [("appendfsync", "always"), ("appendonly", "yes"), ("port", "0")] {
        assert_eq!(
            ask(&runner, &format!("CONFIG GET {name}")),
            Ok(vec![name.to_owned(), value.into()])
        );
    }
    assert_says(
        runner.refused(&["serve", "--listen", "127.0.0.1:0"]),
        &["another runner", "--data-dir"],
    );
    let redis: u32 = ask::<redis::InfoDict>(&runner, "INFO").unwrap().get("process_id").unwrap();

    runner.process.signal(Signal::INT);

    assert!(runner.process.wait().success());
    assert!(!Path::new(&format!("/proc/{redis}")).exists());
    assert_says(runner.refused(&["status"]), &["no runner", "duly serve"]);
}

#[test]
fn its_redis_is_started_again_if_it_stops() {
    let runner = Setup::new().serve();
    runner.deploy("probe", "");
    let id = runner.enqueue("probe?in=500ms", "[]");

    assert!(ask::<()>(&runner, "SHUTDOWN NOSAVE").is_err());

    runner.job_when(&id, "done");
}

#[test]
fn a_folder_too_deep_for_a_socket_works() {
    let mut setup = Setup::new();
    setup.folder =
        setup.write(&format!("{}/100% odd?/file", "deep".repeat(30)), "").with_file_name("");
    let runner = setup.serve();
    runner.deploy("probe", "");
    assert_eq!(
        runner.probe("probe", json!([{ "query": ["SELECT 1", []] }]))[0]["rows"],
        json!([[1]])
    );
}

#[test]
fn without_a_redis_server_it_says_what_to_install() {
    let mut setup = Setup::new();
    setup.environment.push(("PATH".into(), "/nowhere".into()));
    assert_says(setup.refused(&["serve", "--listen", "127.0.0.1:0"]), &["redis-server", "PATH"]);
}

/// A limit on the size of files stands in for a full disk, which only root could mount.
#[test]
fn a_folder_that_cannot_be_written_to_is_named_with_the_cause() {
    for (bytes, what) in [(0, "the data folder .duly"), (60, "the private Redis")] {
        let setup = Setup::new();
        let serve = setup.command(&["serve", "--listen", "127.0.0.1:0"]);
        // With the limit's signal ignored, a write over it fails as one to a full disk does.
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!("trap '' XFSZ; exec prlimit --fsize={bytes} \"$@\""), "sh"]);
        limited.arg(serve.get_program()).args(serve.get_args()).env_remove("DULY_DATA_DIR");

        let complaint = limited.current_dir(&setup.folder).output().unwrap().stderr;

        assert_says(String::from_utf8_lossy(&complaint), &[what, "File too large"]);
    }
}
