//! A data folder that the first release wrote, killed in mid-work. `tests/fixtures/format-1/make`
//! shows what each job in it does. Nothing here depends on how long ago that was.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::{embedded::ask, support::*};

/// The jobs that succeed in the default tenant, in alphabetical order.
const EFFECTS: &str = "after-committed after-refused behind-committed committed dead delayed \
    element expired finished keyless lane-1 lane-2 lane-3 large member refused resuming row-1 row-2 \
    uncommitted undeployed urgent waiting";

struct Fixture {
    runner: Runner,
    ids: Value,
}

impl Fixture {
    fn open() -> Self {
        let (folder, setup) = (repository().join("tests/fixtures/format-1"), Setup::new());
        let archive = folder.join("data.tar.gz");
        output(Command::new("tar").arg("-xzf").arg(archive).current_dir(&setup.folder));
        let config = fs::read_to_string(setup.folder.join("duly.toml")).unwrap();
        setup.write("duly.toml", format!("lease = '1s'\n{config}"));
        let ids = serde_json::from_slice(&fs::read(folder.join("jobs.json")).unwrap()).unwrap();
        Self { runner: setup.serve(), ids }
    }

    fn id(&self, name: &str) -> &str {
        self.ids[name].as_str().unwrap()
    }

    fn job(&self, name: &str) -> Value {
        self.runner.job(self.id(name))
    }

    fn list(&self, key: &str) -> Vec<String> {
        ask(&self.runner, &format!("LRANGE {key} 0 -1")).unwrap()
    }

    fn rows(&self, tenant: &str) -> Vec<String> {
        let select = ["sql", "SELECT name FROM runs ORDER BY name", "--tenant", tenant];
        let rows = self.runner.json(&select)[0]["rows"].take();
        serde_json::from_value::<Vec<[String; 1]>>(rows).unwrap().concat()
    }
}

#[test]
fn its_work_is_finished_with_every_effect_once() {
    let fixture = Fixture::open();
    let runner = &fixture.runner;
    runner.job_when(fixture.id("refused"), "blocked");

    runner.duly(&["sql", "CREATE TABLE missing (name TEXT)"]);
    ask::<()>(runner, "DEL wrong").unwrap();
    runner.duly(&["retry", fixture.id("dead"), fixture.id("refused")]);
    runner.duly(&["cancel", fixture.id("successor")]);
    runner.duly(&["rollback", "retired"]);
    for queue in ["paused", "fed", "retired"] {
        runner.duly(&["resume", queue]);
    }
    runner.duly(&["resume", "work", "--tenant", "acme"]);

    for (queue, done) in [("work", 8), ("paused", 9), ("fed", 5), ("retired", 1)] {
        runner.until_done(queue, done);
    }
    runner.of("acme").until_done("work", 1);
    let mut runs = fixture.list("runs");
    let lane = Vec::from_iter(runs.iter().filter(|name| name.starts_with("lane")));
    assert_eq!(lane, ["lane-1", "lane-2", "lane-3"]);
    let busy = ["committed", "behind-committed"].map(|name| runs.iter().position(|it| it == name));
    assert!(busy.is_sorted(), "{runs:?}");
    runs.sort();
    assert_eq!(runs.join(" "), EFFECTS, "the Redis writes");
    assert_eq!(fixture.rows("default").join(" "), EFFECTS, "the SQL");
    assert_eq!(fixture.list("steps"), ["dead", "lane-1", "uncommitted", "committed"]);
    assert_eq!([fixture.rows("acme"), fixture.list("{acme}:runs")], [["acme"]; 2]);
}

#[test]
fn its_jobs_are_found_as_they_were_left() {
    let fixture = Fixture::open();
    let runner = &fixture.runner;

    runner.job_when(fixture.id("refused"), "blocked");
    let states = ["finished", "cancelled", "dead", "waiting", "delayed", "lane-1", "lane-2"];
    assert_eq!(
        states.map(|name| fixture.job(name)["state"].take()),
        ["done", "cancelled", "dead", "waiting", "waiting", "waiting", "waiting"]
    );
    let work = runner.queue("work");
    assert_eq!([&work["dead"], &work["blocked"]], [1, 1]);
    assert_eq!(runner.counts("paused"), [10, 0, 0, 0]);
    assert_eq!(fixture.job("finished")["history"][0]["log"][0]["message"], "all is well");
    assert_eq!(fixture.job("dead")["history"].as_array().unwrap().len(), 3);
    assert_says(&runner.json(&["errors", "work"])["errors"], &["no such table"]);
    assert_says(&fixture.job("large")["payload"], &[&"0".repeat(20_000)]);
    assert_eq!(fixture.job("urgent")["priority"], 100);
    assert_eq!(fixture.job("successor")["due"], "2200-01-01T00:00:00Z");

    assert_eq!(runner.enqueue("paused?key=waiting", "duplicate"), fixture.id("waiting"));
    let found = || runner.api("GET", "jobs?key=shared", "").to_string();
    eventually(
        || ["keyless", "successor"].map(|name| found().contains(fixture.id(name))),
        [true; 2],
    );
}

#[test]
fn its_versions_settings_tokens_and_schedules_still_work() {
    let fixture = Fixture::open();
    let runner = &fixture.runner;
    let colour = || runner.probe("versioned", json!([{ "config": "colour" }]))[0].take();

    assert_eq!(runner.json(&["versions", "versioned"])["versions"][0]["canary"], 10);
    runner.duly(&["promote", "versioned"]);
    assert_eq!(colour(), "blue");
    runner.duly(&["rollback", "versioned"]);
    assert_eq!(colour(), "green");

    let settings = json!([{ "config": "greeting" }, { "config": "api-key" }]);
    assert_eq!(runner.probe("work", settings), json!(["héllo", "swordfish"]));
    assert_eq!(runner.probe_error("work", json!([{ "fatal": "swordfish" }])), "(secret)");

    let ticks = runner.counts("ticks")[3];
    until("two more ticks", || (runner.counts("ticks")[3] >= ticks + 2).then_some(()));

    let status =
        |tenant, method, path| runner.of(tenant).http_as(fixture.id("token"), method, path, b"").0;
    assert_eq!(status("acme", "GET", "status"), 200);
    assert_eq!(status("acme", "POST", "queues/work/resume"), 403);
    assert_eq!(status("default", "GET", "status"), 401);
}
