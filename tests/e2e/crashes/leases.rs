//! What leases, fences and the count of attempts do without a receipt's help.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::scene::*;
use crate::support::*;

#[test]
fn a_claim_that_goes_unanswered_costs_no_attempt() {
    let scene = Scene::new(Engine::Sqlite, "attempts = 1");
    let claimed = scene.redis.trap(At::Reply(MARKER.into()), Then::Cut);
    let id = scene.plain_job();
    claimed.wait();
    assert_eq!(scene.assert_done_once(&id), [""; 0]);
}

/// With no SQL there is no receipt, and only the fence keeps the two attempts apart.
#[test]
fn a_late_ack_or_write_now_is_refused_while_the_successor_runs() {
    let mut scene = Scene::new(Engine::Sqlite, "");
    let deaf = scene.redis.trap(At::Request(scene.world.redis.script("renew")), Then::Hold);
    let on = |attempt: u32, step: Value| json!({ "on": [attempt, step] });
    let ids = [
        json!({ "write": ["RPUSH", "seen", "late"] }),
        json!({ "write-now": ["s", [], [["RPUSH", "seen", "late"]]] }),
    ]
    .map(|late| {
        let second = [
            json!({ "write-now": ["in", [], [["INCR", "second"]]] }),
            json!({ "gate": "finish" }),
            json!({ "write": ["RPUSH", "seen", "owner"] }),
        ];
        let steps = [on(1, json!({ "gate": "go" })), on(1, late)]
            .into_iter()
            .chain(second.map(|step| on(2, step)));
        scene.victim.enqueue("cancel", Value::from_iter(steps))
    });
    eventually(|| scene.victim.counts("cancel")[1], 2);
    deaf.wait();
    scene.victim.process.signal(Signal::STOP);
    let successor = scene.world.runner();
    eventually(|| scene.world.redis.ask::<Option<u32>>("GET second"), Some(2));

    scene.thaw();
    scene.world.redis.run("SET finish 1");

    ids.iter().for_each(|id| drop(successor.job_when(id, "done")));
    assert_eq!(scene.world.redis.list("seen"), ["owner", "owner"]);
}

#[test]
fn a_slow_job_keeps_its_lease() {
    let world = World::without_database().with_lease("1s");
    let (runner, _other) = (world.probe(), world.runner());
    assert_eq!(
        runner.probe("probe", json!([{ "wasi": { "sleep": 5000 } }, "job"]))[1]["attempt"],
        1
    );
    runner.until_done("probe", 1);
}

#[test]
fn a_job_that_takes_its_runner_down_runs_out_of_attempts_and_shows_every_reason() {
    let world = World::new(Engine::Sqlite).with_lease("1s");
    let mut runner = world.runner();
    runner.deploy("probe", "attempts = 4\nbackoff = '10ms'\ntimeout = '5s'");
    let stay = |attempt: u32| {
        json!({
            "on": [attempt, { "write-now": [attempt.to_string(), [], [["INCR", "kills"]]] }],
        })
    };
    let id = runner.enqueue(
        "probe",
        json!([{ "on": [1, { "query": ["SELECT nothing", []] }] }, stay(3), stay(4), "spin"]),
    );

    for kills in [1, 2] {
        eventually(|| world.redis.ask::<Option<u32>>("GET kills"), Some(kills));
        runner.restart();
    }

    runner.job_when(&id, "dead");
    let shown = runner.duly(&["job", &id]);
    let attempts: Vec<_> = shown.split("\nattempt ").skip(1).collect();
    assert_eq!(attempts.len(), 4, "{shown}");
    for (attempt, reason) in
        attempts.iter().zip(["syntax error", "`timeout`", "runner was lost", "runner was lost"])
    {
        assert_says(attempt, &["version 1", reason]);
    }
}

#[test]
fn a_job_that_allocates_without_end_dies_alone() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "attempts = 3\nbackoff = '10ms'");
    let payload = |n| json!({ "payload": if n == 25 { r#"["allocate"]"# } else { "[]" } });

    runner.enqueue_all("probe", (0..51).map(payload));

    eventually(|| runner.counts("probe"), [0, 0, 1, 50]);
    let dead = &runner.json(&["jobs", "probe", "--state", "dead"])["jobs"][0];
    assert_eq!(dead["attempts"], 3);
    assert_says(&dead["error"], &["out of memory"]);
}
