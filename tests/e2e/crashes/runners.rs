//! The runner is killed or frozen at each step of a job.

use rustix::process::Signal;
use serde_json::json;

use super::scene::*;
use crate::support::*;

crate::on_each_engine!(
    killed_after_the_claim,
    killed_before_the_commit,
    killed_between_commit_and_ack,
    killed_between_commit_and_ack_on_the_last_attempt,
    killed_before_the_commit_on_the_last_attempt,
    the_ack_is_applied_but_unanswered,
    a_cancel_loses_to_a_commit,
    a_cancel_wins_if_nothing_committed,
    frozen_before_its_sql,
    frozen_while_a_successor_runs_no_sql,
    redis_forgets_the_ack,
    two_hundred_orders_survive_a_kill_in_every_window,
);

fn killed_after_the_claim(engine: Engine) {
    let mut scene = Scene::new(engine, "");
    let claimed = scene.redis.trap(At::Reply(MARKER.into()), Then::Hold);
    let id = scene.plain_job();
    claimed.wait();
    scene.victim.process.kill();
    assert_says(scene.assert_done_once(&id).concat(), &["the runner was lost"]);
}

fn killed_before_the_commit(engine: Engine) {
    let mut scene = Scene::new(engine, "");
    let id = scene.job_at_gate(true);
    scene.victim.process.kill();
    assert_eq!(scene.assert_done_once(&id).len(), 1);
}

fn killed_between_commit_and_ack(engine: Engine) {
    let mut scene = Scene::new(engine, "");
    let id = scene.kill_between_commit_and_ack();
    assert_eq!(scene.assert_done_once(&id), [""; 0]);
}

fn killed_between_commit_and_ack_on_the_last_attempt(engine: Engine) {
    let mut scene = Scene::new(engine, "attempts = 1");
    let id = scene.kill_between_commit_and_ack();
    scene.assert_done_once(&id);
}

fn killed_before_the_commit_on_the_last_attempt(engine: Engine) {
    let mut scene = Scene::new(engine, "attempts = 1");
    let id = scene.job_at_gate(true);
    scene.victim.process.kill();

    let successor = scene.world.runner();
    assert_says(&successor.job_when(&id, "dead")["error"], &["the runner was lost"]);
    scene.assert_happened(&successor, 0);
    scene.world.redis.run("SET go 1");
    successor.duly(&["retry", &id]);
    scene.assert_done_once(&id);
}

fn the_ack_is_applied_but_unanswered(engine: Engine) {
    let scene = Scene::new(engine, "attempts = 1");
    let ack = scene.redis.trap(At::ReplyTo(scene.world.redis.script("complete")), Then::Cut);
    let repeated = scene.redis.trap(At::ReplyTo(scene.world.redis.script("complete")), Then::Hold);
    let id = scene.plain_job();
    ack.wait();
    repeated.wait();
    repeated.release();
    scene.assert_done_once(&id);
}

fn a_cancel_loses_to_a_commit(engine: Engine) {
    let mut scene = Scene::new(engine, "");
    let id = scene.kill_between_commit_and_ack();
    // A runner would settle the job at once, so the cancel's script is called directly.
    scene.world.redis.cancel("cancel", &id);
    scene.assert_done_once(&id);
}

fn a_cancel_wins_if_nothing_committed(engine: Engine) {
    let mut scene = Scene::new(engine, "");
    let id = scene.job_at_gate(true);
    scene.victim.process.kill();
    scene.world.redis.cancel("cancel", &id);

    let successor = scene.world.runner();
    successor.job_when(&id, "cancelled");
    scene.assert_happened(&successor, 0);
}

fn frozen_before_its_sql(engine: Engine) {
    let mut scene = Scene::new(engine, "");
    let id = scene.job_at_gate(false);
    scene.victim.process.signal(Signal::STOP);
    scene.assert_done_once(&id);

    scene.thaw();

    scene.assert_done_once(&id);
}

/// The successor leaves no receipt of its own, so only the fence that settling raised stops the
/// first attempt from committing after the job has ended.
fn frozen_while_a_successor_runs_no_sql(engine: Engine) {
    let mut scene = Scene::new(engine, "");
    let deaf = scene.redis.trap(At::Request(scene.world.redis.script("renew")), Then::Hold);
    let id = scene
        .victim
        .enqueue("cancel", json!([{ "on": [1, { "gate": "go" }] }, { "on": [1, restock()] }]));
    deaf.wait();
    scene.victim.process.signal(Signal::STOP);
    let successor = scene.world.runner();
    successor.job_when(&id, "done");

    scene.thaw();

    assert_eq!(scene.world.stock(), "10");
}

/// As after a failover to a replica that had not yet heard of the claim.
fn redis_forgets_the_ack(engine: Engine) {
    let scene = Scene::new(engine, "");
    let (redis, waiting) = (&scene.world.redis, "duly:{default}:default:cancel:waiting");
    scene.victim.duly(&["pause", "cancel"]);
    scene.plain_job();
    redis.run(&format!("COPY {waiting} snapshot"));
    scene.victim.duly(&["resume", "cancel"]);
    scene.victim.until_done("cancel", 1);

    redis.run("DEL cancelled");
    redis.run(&format!("RENAME snapshot {waiting}"));

    scene.victim.until_done("cancel", 2);
    assert_eq!((scene.world.stock(), redis.list("cancelled").len()), ("12".into(), 1));
}

fn two_hundred_orders_survive_a_kill_in_every_window(engine: Engine) {
    let world = World::new(engine).with_lease("1s");
    world.unpaid_orders(200);
    let (redis, database) = (Proxy::to(world.redis.port), Proxy::to(world.db().port));
    let mut runner = world.runner_via(Some(redis.port), Some(database.port));
    runner.deploy_example("cancel-order");
    let mut windows = vec![
        (&redis, At::Reply("source".into())),
        (&redis, At::Request(world.redis.script("complete"))),
    ];
    if engine != Engine::Sqlite {
        windows.insert(1, (&database, At::Request(commit_text(engine))));
    }

    let mut orders = 1..=200;
    let mut add = |count| {
        orders
            .by_ref()
            .take(count)
            .for_each(|order| world.redis.run(&format!("ZADD order:delay 1 {order}")))
    };
    for (proxy, window) in windows {
        let trap = proxy.trap(window, Then::Hold);
        add(60);
        trap.wait();
        runner.process.kill();
        [&redis, &database].iter().for_each(|proxy| proxy.cut_all());
        runner.restart();
    }
    add(200);

    runner.until_done("cancel-order", 200);
    assert_eq!(world.db().one("SELECT COUNT(*) FROM orders WHERE status = 'cancelled'"), "200");
    assert_eq!(world.stock(), "410");
    eventually(|| world.redis.leftovers(), [""; 0]);
}
