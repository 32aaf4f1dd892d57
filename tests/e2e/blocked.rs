//! Jobs whose SQL has committed, and one of whose Redis writes was refused.

use serde_json::{Value, json};

use crate::support::*;

struct Scene {
    world: World,
    runner: Runner,
    id: String,
}

/// The keys `wrong` and `worse` hold strings, so Redis refuses to push to them.
fn steps(keys: &[&str]) -> Value {
    let restock = json!({ "execute": ["UPDATE stock SET quantity = quantity + 2", []] });
    let pushes = keys.iter().map(|key| json!({ "write": ["RPUSH", key, "x"] }));
    let follow_up = json!({ "enqueue": { "queue": "follow-up", "payload": [] } });
    [restock].into_iter().chain(pushes).chain([follow_up]).collect()
}

impl Scene {
    fn new(tenant: &str, keys: &[&str]) -> Self {
        let world = World::new(Engine::Sqlite).with_tenant(tenant);
        world.unpaid_orders(1);
        world.redis.run("MSET wrong type worse type");
        let runner = world.probe();
        runner.deploy("follow-up", "");
        let id = runner.enqueue("probe?key=k", steps(keys));
        runner.job_when(&id, "blocked");
        Self { world, runner, id }
    }

    #[track_caller]
    fn assert_done_once(&self, lists: &[&str]) {
        self.runner.job_when(&self.id, "done");
        self.runner.until_done("follow-up", 1);
        assert_eq!(self.world.stock(), "12");
        for key in lists {
            assert_eq!(self.world.redis.list(key), ["x"], "{key}");
        }
        assert_eq!(self.runner.queue("probe")["blocked"], 0);
        assert_eq!(self.world.redis.leftovers(), [""; 0]);
    }
}

#[test]
fn it_is_counted_apart_and_survives_every_purge_of_other_jobs() {
    let scene = Scene::new("", &["first", "wrong", "last"]);
    let Scene { runner, id, .. } = &scene;
    let bury = || runner.job_when(&runner.enqueue("probe?key=k", r#"[{"fatal": "no"}]"#), "dead");
    let purge = |query: &str| {
        runner.api("POST", &format!("queues/probe/jobs/purge?{query}"), "")["count"].take()
    };
    bury();
    let queue = runner.queue("probe");
    assert_eq!([&queue["blocked"], &queue["dead"]], [1, 1]);
    assert_says(runner.duly(&["jobs", "probe", "--state", "blocked"]), &[id, "RPUSH wrong"]);
    assert!(!runner.duly(&["jobs", "probe", "--state", "dead"]).contains(id));

    assert_eq!(purge("state=dead"), 1);
    bury();
    assert_eq!(purge("key=k"), 1);
    bury();
    for group in runner.json(&["errors", "probe"])["errors"].as_array().unwrap() {
        assert_eq!(purge(&format!("error={}", group["id"].as_str().unwrap())), 1);
    }
    for state in ["waiting", "done", "cancelled"] {
        assert_eq!(purge(&format!("state={state}")), 0);
    }

    assert_eq!(runner.counts("follow-up"), [0; 4]);
    scene.world.redis.run("DEL wrong");
    runner.duly(&["retry", id]);
    scene.assert_done_once(&["first", "wrong", "last"]);
}

#[test]
fn its_effects_survive_a_purge_of_waiting_jobs_while_it_waits_to_resume() {
    let scene = Scene::new("", &["wrong", "last"]);
    let Scene { runner, id, .. } = &scene;
    scene.world.redis.run("DEL wrong");
    runner.duly(&["pause", "probe"]);
    runner.duly(&["retry", id]);

    for action in ["purge", "cancel"] {
        runner.api("POST", &format!("queues/probe/jobs/{action}?state=waiting"), "");
    }

    runner.duly(&["resume", "probe"]);
    scene.assert_done_once(&["wrong", "last"]);
}

#[test]
fn skip_drops_one_refused_write_and_keeps_the_rest() {
    let scene = Scene::new("", &["first", "wrong", "between", "worse", "last"]);
    let Scene { runner, id, .. } = &scene;

    assert_says(runner.duly(&["skip", id]), &[id, "without the refused write"]);
    until("the next refusal", || {
        let job = runner.job(id);
        (job["state"] == "blocked" && job["error"].to_string().contains("worse")).then_some(())
    });
    assert_eq!(runner.counts("follow-up"), [0; 4]);
    assert_eq!(runner.api("POST", &format!("jobs/{id}/skip"), "")["status"], "skipped");

    scene.assert_done_once(&["first", "between", "last"]);
    assert_eq!(scene.world.redis.ask::<Vec<String>>("MGET wrong worse"), ["type"; 2]);
    assert_eq!(runner.http("POST", &format!("jobs/{id}/skip"), "").0, 409);
}

#[test]
fn they_are_retried_and_purged_by_their_own_state() {
    let scene = Scene::new("", &["wrong"]);
    let Scene { runner, id, .. } = &scene;
    assert_says(runner.probe_error("probe", steps(&["worse"])), &["RPUSH worse"]);
    scene.world.redis.run("DEL wrong");

    runner.duly(&["retry", "--queue", "probe", "--state", "blocked"]);
    runner.job_when(id, "done");
    eventually(|| runner.queue("probe")["blocked"].take(), 1);
    runner.duly(&["purge", "--queue", "probe", "--state", "blocked"]);

    runner.until_done("follow-up", 1);
    assert_eq!(scene.world.stock(), "14");
    assert_eq!(scene.world.redis.leftovers(), [""; 0]);
}

#[test]
fn it_counts_toward_max_waiting() {
    let Scene { world: _world, runner, id } = Scene::new("max-waiting = 1", &["wrong"]);
    let enqueue = || runner.http("POST", "queues/follow-up/jobs", "[]").0;
    eventually(|| runner.counts("follow-up")[..2] == [0, 0] && enqueue() == 429, true);
    stays(enqueue, 429);

    runner.duly(&["purge", &id]);

    eventually(enqueue, 202);
}
