//! A queue or tenant that holds nothing starts a job, whatever the others hold. The slow jobs here
//! never end, so no test depends on speed.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};

use crate::support::*;

crate::on_each_server!(a_sibling_gets_a_connection_beside_slow_transactions);

const SLOW: &str = "attempts = 1\ntimeout = '1h'";

fn nap() -> Value {
    json!({ "wasi": { "sleep": 3_000_000 } })
}

/// Enqueues jobs, and gives how many of them run once that number has stopped growing.
fn occupy(runner: &Runner, queue: &str, jobs: usize, steps: Value) -> u64 {
    runner.enqueue_copies(queue, jobs, steps);
    until("the queue to take what it can", || {
        let running = runner.counts(queue)[1];
        sleep(Duration::from_millis(100));
        (running > 0 && runner.counts(queue)[1] == running).then_some(running)
    })
}

#[track_caller]
fn assert_runs(runner: &Runner, queue: &str, steps: Value) {
    runner.job_when(&runner.enqueue(queue, steps), "done");
}

#[test]
fn a_sibling_runs_beside_slow_jobs() {
    let world = World::without_database();
    let runner = world.probe();
    runner.deploy("slow", SLOW);
    let running = occupy(&runner, "slow", 300, json!([nap()]));

    runner.enqueue_copies("probe", 100, json!([]));

    runner.until_done("probe", 100);
    assert!(runner.counts("slow")[1] >= running);
}

#[test]
fn a_lone_queue_takes_every_slot_and_a_handler_deployed_later_still_runs() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("slow", SLOW);
    runner.enqueue_copies("slow", 300, json!([nap()]));
    eventually(|| runner.counts("slow"), [44, 256, 0, 0]);

    runner.deploy("later", "");

    assert_runs(&runner, "later", json!([]));
    assert_eq!(runner.counts("slow"), [44, 256, 0, 0]);
}

#[test]
fn a_tenth_tenant_runs_beside_nine_busy_ones() {
    let busy = Vec::from_iter((1..10).map(|number| format!("busy-{number}")));
    let tables = Vec::from_iter(busy.iter().map(|tenant| format!("[tenants.{tenant}]")));
    let world = World::without_database().with_tenant(&tables.join("\n"));
    let runner = world.probe();
    for tenant in &busy {
        runner.of(tenant).deploy("slow", SLOW);
        occupy(&runner, "slow", 300, json!([nap()]));
    }

    assert_runs(runner.of("default"), "probe", json!([]));
}

#[test]
fn a_sixty_fifth_queue_runs_beside_sixty_four_busy_ones() {
    let world = World::without_database();
    let runner = world.runner();
    for number in 0..64 {
        let queue = format!("slow-{number}");
        runner.deploy(&queue, SLOW);
        runner.enqueue_copies(&queue, 300, json!([nap()]));
        until(&format!("{queue} to start"), || (runner.counts(&queue)[1] > 0).then_some(()));
    }

    runner.deploy("probe", "");

    assert_runs(&runner, "probe", json!([]));
}

#[test]
fn a_sibling_runs_inside_max_concurrency_which_is_never_exceeded() {
    let world = World::without_database().with_tenant("max-concurrency = 16");
    let runner = world.probe();
    runner.deploy("slow", SLOW);
    occupy(&runner, "slow", 100, json!([nap()]));
    runner.deploy("later", "");

    for queue in ["probe", "later"] {
        let held = occupy(&runner, queue, 20, json!([{ "gate": queue }]));
        assert!(held + runner.counts("slow")[1] <= 16, "{queue} runs {held}");
        world.redis.run(&format!("SET {queue} 1"));
        runner.until_done(queue, 20);
    }
}

fn a_sibling_gets_a_connection_beside_slow_transactions(engine: Engine) {
    let world = World::new(engine);
    let runner = world.probe();
    let select = json!({ "query": ["SELECT 1", []] });
    let count = json!({ "write-now": ["open", [], [["INCR", "open"]]] });
    runner.deploy("slow", SLOW);
    occupy(&runner, "slow", 40, json!([select, count, nap()]));
    until("the transactions to take what they can", || {
        let open = || world.redis.ask::<Option<u32>>("GET open");
        let before = open()?;
        sleep(Duration::from_millis(500));
        (open() == Some(before)).then_some(())
    });
    runner.deploy("later", "");

    for queue in ["probe", "later"] {
        assert_runs(&runner, queue, json!([select]));
    }
}

#[test]
fn a_sibling_gets_a_thread_beside_spinning_jobs() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "concurrency = 1");
    runner.deploy("slow", SLOW);
    occupy(&runner, "slow", 300, json!(["spin"]));

    runner.enqueue_copies("probe", 20, json!([{ "times": [20, { "read": ["GET", "k"] }] }]));

    runner.until_done("probe", 20);
}

#[test]
fn jobs_in_doubt_hold_no_slots_while_the_database_is_down() {
    let mut world = World::new(Engine::Postgres).with_lease("1s");
    let mut runner = world.runner();
    runner.deploy("slow", "timeout = '1h'\nbackoff = '10ms'");
    runner.enqueue_copies("slow", 256, json!([{ "on": [1, nap()] }]));
    eventually(|| runner.counts("slow"), [0, 256, 0, 0]);
    runner.process.kill();
    world.db_mut().stop();

    runner.restart();
    runner.deploy("probe", "");
    eventually(|| runner.queue("slow")["in_doubt"].take(), 256);
    stays(|| runner.counts("slow"), [0, 256, 0, 0]);

    for queue in ["probe", "slow"] {
        assert_runs(&runner, queue, json!([]));
    }
    world.db_mut().restart();
    runner.until_done("slow", 257);
}

#[test]
fn an_idle_queues_spare_instances_give_way_to_a_busy_ones() {
    let world = World::without_database();
    let runner = world.runner();
    for queue in ["idle", "busy"] {
        runner.deploy(queue, "instance = 'reuse'");
    }
    runner.enqueue_copies(
        "idle",
        40,
        json!([{ "write-now": ["in", [], [["INCR", "in"]]] }, { "gate": "go" }]),
    );
    eventually(|| world.redis.ask::<Option<u32>>("GET in"), Some(40));
    world.redis.run("SET go 1");
    runner.until_done("idle", 40);

    let counts = [(); 3].map(|()| runner.probe("busy", json!(["count"]))[0].take());

    assert_eq!(counts, [1, 2, 3]);
}
