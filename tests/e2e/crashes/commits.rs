//! The COMMIT is lost, late or unanswered.

use rustix::process::Signal;
use serde_json::json;

use super::scene::*;
use crate::support::*;

crate::on_each_server!(
    the_commit_never_arrives,
    the_commit_is_applied_but_unanswered,
    the_commit_arrives_after_its_runner_has_died,
    a_commit_after_its_receipt_never_arrives,
    a_commit_after_its_receipt_is_applied_but_unanswered,
    receipt_and_commit_arrive_after_the_job_is_dead,
    receipt_and_commit_arrive_after_their_own_runner_has_settled,
    frozen_inside_its_transaction,
    in_doubt_for_as_long_as_the_database_is_down,
);

fn the_commit_never_arrives(engine: Engine) {
    let scene = Scene::new(engine, "attempts = 1");
    let commit = scene.database.trap(At::Request(commit_text(engine)), Then::Cut);
    let id = scene.plain_job();
    commit.wait();
    scene.assert_done_once(&id);
}

fn the_commit_is_applied_but_unanswered(engine: Engine) {
    let scene = Scene::new(engine, "attempts = 1");
    let commit = scene.database.trap(At::ReplyTo(commit_text(engine)), Then::Cut);
    let id = scene.plain_job();
    commit.wait();
    assert_eq!(scene.assert_done_once(&id), [""; 0]);
}

/// A receipt this large does not travel with its COMMIT, which is sent once the receipt is written.
fn job_with_a_large_receipt(scene: &Scene) -> String {
    scene.enqueue(json!([]), json!([{ "write-fill": 20_000 }]))
}

fn a_commit_after_its_receipt_never_arrives(engine: Engine) {
    let scene = Scene::new(engine, "attempts = 1");
    let commit = scene.database.trap(At::Request(commit_text(engine)), Then::Cut);
    let id = job_with_a_large_receipt(&scene);
    commit.wait();
    scene.assert_done_once(&id);
}

fn a_commit_after_its_receipt_is_applied_but_unanswered(engine: Engine) {
    let scene = Scene::new(engine, "attempts = 1");
    let commit = scene.database.trap(At::ReplyTo(commit_text(engine)), Then::Cut);
    let id = job_with_a_large_receipt(&scene);
    commit.wait();
    assert_eq!(scene.assert_done_once(&id), [""; 0]);
}

/// Only the row that settling wrote stops the late packet from committing for a dead job.
fn receipt_and_commit_arrive_after_the_job_is_dead(engine: Engine) {
    let mut scene = Scene::new(engine, "attempts = 1");
    let commit = scene.database.trap(At::Request(commit_text(engine)), Then::Hold);
    let id = scene.plain_job();
    commit.wait();
    scene.victim.process.kill();
    let successor = scene.world.runner();
    successor.job_when(&id, "dead");

    commit.release();

    // This waits for the late transaction's lock.
    assert_eq!(scene.world.db().one("SELECT quantity FROM stock FOR UPDATE"), "10");
    scene.assert_happened(&successor, 0);
}

/// The row then has the late packet's own fence, and must stop it all the same.
fn receipt_and_commit_arrive_after_their_own_runner_has_settled(engine: Engine) {
    let scene = Scene::new(engine, "attempts = 1");
    let commit = scene.database.trap(At::Request(commit_text(engine)), Then::Hold);
    let id = scene.plain_job();
    commit.wait();
    scene.victim.duly(&["cancel", &id]);
    scene.victim.job_when(&id, "cancelled");

    commit.release();

    assert_eq!(scene.world.db().one("SELECT quantity FROM stock FOR UPDATE"), "10");
    scene.assert_happened(&scene.victim, 0);
}

fn the_commit_arrives_after_its_runner_has_died(engine: Engine) {
    let mut scene = Scene::new(engine, "");
    let commit = scene.database.trap(At::Request(commit_text(engine)), Then::Hold);
    let id = job_with_a_large_receipt(&scene);
    commit.wait();
    scene.victim.process.kill();

    let _successor = scene.world.runner();
    let settling = || scene.world.db().statements().concat().contains("INSERT INTO");
    eventually(settling, true);
    commit.release();

    assert_eq!(scene.assert_done_once(&id), [""; 0]);
}

/// Its locks hold up the successor until the server ends the idle transaction.
fn frozen_inside_its_transaction(engine: Engine) {
    let mut scene = Scene::new(engine, "timeout = '2s'");
    let id = scene.job_at_gate(true);
    scene.victim.process.signal(Signal::STOP);
    let frozen_since = std::time::Instant::now();
    scene.assert_done_once(&id);
    // The handler's timeout, and the 2 s after which the server ends its transaction.
    assert_within((2 + 2) * SECOND, frozen_since);

    scene.thaw();

    scene.assert_done_once(&id);
}

fn in_doubt_for_as_long_as_the_database_is_down(engine: Engine) {
    let mut scene = Scene::new(engine, "attempts = 1");
    let id = scene.kill_between_commit_and_ack();
    scene.world.db_mut().stop();

    for _ in 0..2 {
        let mut successor = scene.world.runner();
        successor.until_logged("the database is unavailable");
        std::thread::sleep(std::time::Duration::from_millis(1500));
        assert_eq!(successor.counts("cancel"), [0, 1, 0, 0]);
        successor.process.signal(Signal::TERM);
        assert!(successor.process.wait().success());
    }

    scene.world.db_mut().restart();
    scene.assert_done_once(&id);
}
