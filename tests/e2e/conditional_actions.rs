//! An operator finds every job, and an action applies only to what was shown.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::*;

fn bury(runner: &Runner, error: &str) -> String {
    let id = runner.enqueue("probe", json!([{ "fatal": error }]));
    runner.job_when(&id, "dead");
    id
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[test]
fn an_action_on_a_job_that_has_changed_since_it_was_shown_is_refused() {
    let world = World::without_database();
    let runner = world.probe();
    let id = bury(&runner, "no");
    let purge = |query: &str| runner.http("POST", &format!("jobs/{id}/purge?{query}"), "").0;
    let as_shown = || format!("state=dead&since={}", text(&runner.job(&id)["since"]));
    let first_death = as_shown();

    runner.duly(&["pause", "probe"]);
    runner.duly(&["retry", &id]);
    assert_eq!([purge("state=dead"), purge(&first_death)], [409; 2]);

    runner.duly(&["resume", "probe"]);
    runner.job_when(&id, "dead");
    assert_eq!(purge(&first_death), 409);
    assert_eq!(purge(&as_shown()), 200);
    assert_eq!(runner.counts("probe"), [0; 4]);
}

#[test]
fn a_bulk_action_spares_jobs_that_died_after_it_was_shown() {
    let world = World::without_database();
    let runner = world.probe();
    for by_error in [false, true] {
        let shown = [(); 3].map(|()| bury(&runner, "no"));
        let errors = runner.api("GET", "queues/probe/errors", "");
        let query = match by_error {
            true => {
                let group = text(&errors["errors"][0]["id"]);
                format!("error={group}&before={}", text(&errors["as_of"]))
            }
            false => format!("state=dead&before={}", text(&runner.queue("probe")["as_of"])),
        };
        // One of those that were shown is retried and dies again, and another is new.
        runner.duly(&["retry", &shown[0]]);
        runner.job_when(&shown[0], "dead");
        let newer = bury(&runner, "no");

        let purged = runner.api("POST", &format!("queues/probe/jobs/purge?{query}&limit=3"), "");

        assert_eq!(purged["count"], 2, "{query}");
        assert_eq!(runner.queue("probe")["dead"], 2);
        runner.duly(&["purge", &shown[0], &newer]);
    }
}

#[test]
fn error_groups_past_the_hundredth_are_counted_listed_and_acted_on() {
    let world = World::without_database();
    let runner = world.probe();
    let errors =
        ('a'..='m').flat_map(|first| ('a'..='j').map(move |last| format!("{first}{last}")));
    let job = |error| json!({ "payload": json!([{ "fatal": error }]).to_string() });
    runner.enqueue_all("probe", errors.map(job));
    eventually(|| runner.counts("probe"), [0, 0, 130, 0]);
    let page = |query: &str| {
        let page = runner.api("GET", &format!("queues/probe/errors?{query}"), "");
        assert_eq!(page["total"], 130);
        let groups = page["errors"].as_array().unwrap();
        Vec::from_iter(groups.iter().map(|group| text(&group["id"]).to_owned()))
    };

    let (first, rest) = (page(""), page("offset=100"));

    assert_eq!([first.len(), rest.len(), page("limit=1000").len()], [100, 30, 130]);
    assert_eq!(HashSet::<_>::from_iter(first.iter().chain(&rest)).len(), 130);
    assert_says(runner.duly(&["errors", "probe"]), &[&rest[29]]);
    runner.duly(&["purge", "--queue", "probe", "--error", &rest[29]]);
    assert_eq!(runner.queue("probe")["dead"], 129);
}

#[test]
fn a_retried_job_is_found_by_the_key_that_a_successor_holds() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "backoff = '1h'");
    let dead = runner.enqueue("probe?key=order-7", json!([{ "fatal": "no" }]));
    runner.job_when(&dead, "dead");
    let failing = json!([{ "gate": "go" }, { "retry": ["later", null] }]);
    let failed = runner.enqueue("probe?key=order-7", failing);
    runner.job_when(&failed, "running");
    let successor = runner.enqueue("probe?key=order-7&in=1h", "[]");

    world.redis.run("SET go 1");
    runner.job_when(&failed, "waiting");
    runner.duly(&["pause", "probe"]);
    runner.duly(&["retry", &dead]);

    assert_says(runner.api("GET", "jobs?key=order-7", ""), &[&dead, &failed, &successor]);
    assert_says(runner.duly(&["job", "order-7"]), &[&dead, &failed, &successor]);
    assert_says(runner.refused(&["job", "order-8"]), &["order-8"]);
    runner.duly(&["cancel", &dead, &failed, &successor]);
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn a_purge_by_key_passes_over_the_running_holder() {
    let world = World::without_database();
    let runner = world.probe();
    let dead = runner.enqueue("probe?key=order-7", json!([{ "fatal": "no" }]));
    runner.job_when(&dead, "dead");
    let running = runner.enqueue("probe?key=order-7", json!([{ "gate": "go" }]));
    runner.job_when(&running, "running");

    let purged = runner.duly(&["purge", "--queue", "probe", "--key", "order-7"]);

    assert_eq!((&*purged, runner.counts("probe")), ("1 job purged", [0, 1, 0, 0]));
}

#[test]
fn a_job_that_has_finished_since_it_was_seen_is_not_purged() {
    let world = World::without_database();
    let runner = world.probe();
    let id = runner.enqueue("probe", "[]");
    let since = runner.job_when(&id, "done")["since"].take();
    let purge = |since: &str| runner.http("POST", &format!("jobs/{id}/purge?since={since}"), "").0;

    assert_eq!([purge("2020-01-01T00:00:00Z"), purge(since.as_str().unwrap())], [409, 200]);
}
