//! Keys, lanes, priorities, rates and snoozes.

use serde_json::{Value, json};

use crate::support::*;

fn record(list: &str, value: impl ToString) -> Value {
    json!({ "write": ["RPUSH", list, value.to_string()] })
}

fn results(runner: &Runner, queue: &str) -> Vec<Value> {
    let jobs = runner.json(&["jobs", queue, "--state", "done"])["jobs"].clone();
    jobs.as_array()
        .unwrap()
        .iter()
        .rev()
        .map(|job| serde_json::from_str(job["result"].as_str().unwrap()).unwrap())
        .collect()
}

#[test]
fn a_key_drops_or_replaces_and_the_producer_is_told_which() {
    let world = World::without_database();
    let runner = world.probe();
    let enqueue = |more: &[&str]| {
        runner.json(&[&["enqueue", "probe", "[]", "--key", "order:1", "--in", "1h"], more].concat())
    };

    let [first, second, third] = [&[][..], &[], &["--replace"]].map(enqueue);

    assert_eq!(
        [&first["status"], &second["status"], &third["status"]],
        ["queued", "duplicate", "replaced"]
    );
    assert!(second["id"] == first["id"] && third["id"] != first["id"]);
    assert_eq!(runner.counts("probe"), [1, 0, 0, 0]);
    let replace = json!({
        "enqueue": { "queue": "probe", "key": "order:1", "replace": true, "payload": [record("seen", "sooner")] },
    });
    runner.probe("probe", json!([replace]));
    runner.until_done("probe", 2);
    assert_eq!(world.redis.list("seen"), ["sooner"]);
}

#[test]
fn a_key_is_free_again_however_its_job_ends() {
    let world = World::without_database();
    let runner = world.probe();
    let enqueue = |query: &str, steps: Value| {
        let answer =
            runner.api("POST", &format!("queues/probe/jobs?key=order:1{query}"), steps.to_string());
        assert_eq!(answer["status"], "queued");
        answer["id"].as_str().unwrap().to_owned()
    };

    runner.job_when(&enqueue("", json!([])), "done");
    enqueue("&in=1h", json!([]));
    assert_eq!(runner.duly(&["cancel", "--queue", "probe", "--key", "order:1"]), "1 job cancelled");
    runner.duly(&["purge", &enqueue("&in=1h", json!([]))]);
    runner.job_when(&enqueue("", json!([{ "fatal": "no" }])), "dead");

    // A running job yields its key to one successor, and does not take it back by ending.
    let running = enqueue("", json!([{ "gate": "go" }]));
    runner.job_when(&running, "running");
    let successor = enqueue("&in=1h", json!([]));
    world.redis.run("SET go 1");
    runner.job_when(&running, "done");
    assert_eq!(runner.enqueue("probe?key=order:1", ""), successor);
}

#[test]
fn lanes_keep_their_order_across_runners_through_retries_and_a_crash() {
    let world = World::without_database().with_lease("1s");
    let (mut victim, runner) = (world.runner(), world.runner());
    runner.deploy("probe", "backoff = '5ms'");
    let job = |n: u32| {
        let lane = format!("lane-{}", n % 8);
        let stumble =
            json!({ "on": [u32::from(n.is_multiple_of(7)), { "retry": ["not yet", null] }] });
        json!({
            "lane": lane,
            "payload": json!([{ "wasi": { "sleep": 5 } }, stumble, record(&lane, n)]).to_string(),
        })
    };

    runner.enqueue_all("probe", (0..800).map(job));
    for done in [100, 400] {
        until("some jobs to be done", || (runner.counts("probe")[3] >= done).then_some(()));
        victim.restart();
    }

    runner.until_done("probe", 800);
    for lane in 0..8 {
        assert_eq!(
            world.redis.ask::<Vec<u32>>(&format!("LRANGE lane-{lane} 0 -1")),
            Vec::from_iter((lane..800).step_by(8))
        );
    }
    eventually(|| world.redis.leftovers(), [""; 0]);
}

#[test]
fn a_long_line_behind_one_lane_is_out_of_the_way_of_the_others() {
    let world = World::without_database();
    let runner = world.probe();
    let holder = runner.enqueue("probe?lane=slow", json!([{ "gate": "never" }]));
    runner.job_when(&holder, "running");

    runner.enqueue_all("probe", vec![json!({ "payload": "[]", "lane": "slow" }); 20_000]);

    assert_eq!(
        world.redis.ask::<u32>("ZCARD duly:{default}:default:probe:waiting"),
        0,
        "claims would wade through them"
    );
    runner.probe("probe", json!([]));
    assert_eq!(
        runner.duly(&["cancel", "--queue", "probe", "--state", "waiting"]),
        "20000 jobs cancelled"
    );
    assert_eq!(
        runner.duly(&["cancel", "--queue", "probe", "--state", "running"]),
        "1 job cancelled"
    );
    eventually(|| world.redis.leftovers(), [""; 0]);
}

#[test]
fn among_due_jobs_a_higher_priority_runs_first() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "concurrency = 1");
    runner.duly(&["pause", "probe"]);
    runner.enqueue("probe?priority=127&in=1h", "[]");
    for (name, priority) in [("e", -128), ("c", 0), ("a", 127), ("d", 0), ("b", 1)] {
        runner.enqueue(&format!("probe?priority={priority}"), json!([record("seen", name)]));
    }

    runner.duly(&["resume", "probe"]);

    eventually(|| world.redis.list("seen").concat(), "abcde");
}

#[test]
fn with_a_concurrency_of_one_a_retry_holds_the_queue_and_lanes_and_priorities_still_order_it() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "concurrency = 1\nbackoff = '1h'");
    let fails_once = json!({ "on": [1, { "retry": ["not yet", null] }] });
    let first = runner.enqueue("probe?lane=x", json!([fails_once, record("seen", "a")]));
    eventually(|| runner.job(&first)["attempts"].take(), 1);
    runner.job_when(&first, "waiting");
    // Within lane x the order of arrival holds, whatever the priorities.
    for (name, options) in
        [("c", "lane=x"), ("d", "lane=x&priority=9"), ("e", "priority=-1"), ("b", "priority=5")]
    {
        runner.enqueue(&format!("probe?{options}"), json!([record("seen", name)]));
    }
    stays(|| world.redis.list("seen").concat(), "");

    world.redis.advance_clock(3600 * SECOND);

    eventually(|| world.redis.list("seen").concat(), "abcde");
    eventually(|| world.redis.leftovers(), [""; 0]);
}

#[test]
fn a_rate_holds_across_runners_and_uses_no_attempts() {
    let world = World::without_database();
    let (runner, _other) = (world.runner(), world.runner());
    for (queue, rate) in [("slow", "1/s"), ("fast", "10/s")] {
        runner.deploy(queue, &format!("attempts = 1\nrate = '{rate}'"));
    }

    for queue in ["slow", "fast"] {
        runner.enqueue_all(queue, vec![json!({ "payload": r#"["job"]"# }); 20]);
    }

    runner.until_done("fast", 20);
    assert!(runner.counts("slow")[3] < 15, "the fast queue waited for the slow one");
    until("the slow queue's jobs", || {
        world.redis.advance_clock(SECOND);
        (runner.counts("slow") == [0, 0, 0, 20]).then_some(())
    });
    for (queue, interval) in [("slow", 1000), ("fast", 100)] {
        let starts: Vec<_> = results(&runner, queue)
            .iter()
            .map(|seen| seen[0]["now_ms"].as_u64().unwrap())
            .collect();
        let first = *starts.iter().min().unwrap();
        assert!(starts.iter().max().unwrap() - first >= 19 * interval - 1, "{starts:?}");
    }
}

#[test]
fn a_snooze_is_free_and_a_retry_may_name_its_delay() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "attempts = 2\nbackoff = '1h'");

    let snoozing = runner.enqueue(
        "probe",
        json!([{ "write-now": ["s", [], [["SET", "seen", "1"]]] }, { "snooze": ["not ready", 1] }]),
    );
    let seen = runner.probe("probe", json!([{ "on": [1, { "retry": ["later", 300] }] }, "job"]));

    assert!(seen[1]["now_ms"].as_u64().unwrap() >= seen[1]["due_ms"].as_u64().unwrap() + 300);
    let job = runner.job(&snoozing);
    assert_eq!(
        (&job["error"], job["history"].as_array().unwrap().len()),
        (&json!("snoozed: not ready"), 1)
    );
    assert_eq!(runner.queue("probe")["failed"], 1);
}
