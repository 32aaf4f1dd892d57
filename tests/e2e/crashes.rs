//! Each window in which a runner can die, freeze or go unanswered, reached on purpose.
//!
//! Every job here cancels an order with no idempotency code: it adds 2 to a stock of 10, pushes to
//! a list and enqueues a follow-up. Each of the three must happen once.

use rustix::process::Signal;
use serde_json::{Value, json};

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

const MARKER: &str = "the-payload";

struct Scene {
    world: World,
    redis: Proxy,
    database: Proxy,
    /// Its connections pass through the proxies.
    victim: Runner,
}

fn restock() -> Value {
    json!({ "execute": ["UPDATE stock SET quantity = quantity + 2 WHERE product_id = 1", []] })
}

impl Scene {
    fn new(engine: Engine, manifest: &str) -> Self {
        let world = World::new(engine).with_lease("1s");
        world.unpaid_orders(1);
        let (redis, database) = (Proxy::to(world.redis.port), Proxy::to(world.db().port));
        let victim = world.runner_via(Some(redis.port), Some(database.port));
        victim.deploy("cancel", &format!("backoff = '10ms'\n{manifest}"));
        victim.deploy("follow-up", "");
        victim.duly(&["pause", "follow-up"]);
        Self { world, redis, database, victim }
    }

    /// Enqueues the job, with steps to run before and after its SQL.
    fn enqueue(&self, before: Value, after: Value) -> String {
        let effects = json!([
            { "write": ["RPUSH", "cancelled", MARKER] },
            { "enqueue": { "queue": "follow-up" } },
        ]);
        let steps = [before, json!([restock()]), after, effects]
            .map(|steps| steps.as_array().unwrap().clone());
        self.victim.enqueue("cancel", json!(steps.concat()))
    }

    fn plain_job(&self) -> String {
        self.enqueue(json!([]), json!([]))
    }

    /// Enqueues a job whose first attempt stops at the gate `go`, and waits until it is there.
    fn job_at_gate(&self, inside_transaction: bool) -> String {
        let wait = json!([
            { "write-now": ["here", [], [["SET", "here", "1"]]] },
            { "on": [1, { "gate": "go" }] },
        ]);
        let id = match inside_transaction {
            true => self.enqueue(json!([]), wait),
            false => self.enqueue(wait, json!([])),
        };
        eventually(|| self.world.redis.ask::<bool>("EXISTS here"), true);
        id
    }

    /// Enqueues a job, and kills the runner after its COMMIT and before Redis hears of it.
    fn kill_between_commit_and_ack(&mut self) -> String {
        let ack = self.redis.trap(At::Request(self.world.redis.script("complete")), Then::Hold);
        let id = self.plain_job();
        ack.wait();
        self.victim.process.kill();
        assert_eq!(
            (self.world.stock(), self.world.redis.list("cancelled").len()),
            ("12".into(), 0)
        );
        id
    }

    #[track_caller]
    fn assert_happened(&self, runner: &Runner, times: u64) {
        assert_eq!(self.world.stock(), (10 + 2 * times).to_string(), "the SQL");
        assert_eq!(self.world.redis.list("cancelled").len() as u64, times, "the Redis write");
        assert_eq!(runner.counts("follow-up")[0], times, "the follow-up");
    }

    /// Another runner finishes the job. Gives the errors in its history.
    #[track_caller]
    fn assert_done_once(&self, id: &str) -> Vec<String> {
        let successor = self.world.runner();
        let job = successor.job_when(id, "done");
        successor.until_done("cancel", 1);
        self.assert_happened(&successor, 1);
        let left = || {
            Vec::from_iter(
                self.world.redis.leftovers().into_iter().filter(|key| key.contains(":cancel:")),
            )
        };
        eventually(left, [""; 0]);
        let errors = job["history"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|attempt| attempt["error"].as_str());
        errors.map(String::from).collect()
    }

    /// Lets a frozen victim go on, and waits until it has done all that it is going to.
    fn thaw(&mut self) {
        self.world.redis.run("SET go 1");
        self.victim.process.signal(Signal::CONT);
        self.victim.process.signal(Signal::TERM);
        assert!(self.victim.process.wait().success());
    }
}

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

fn commit_text(engine: Engine) -> String {
    if engine == Engine::MySql { "XA COMMIT" } else { "COMMIT;" }.into()
}

crate::on_each_server!(
    the_commit_never_arrives,
    the_commit_is_applied_but_unanswered,
    the_commit_arrives_after_its_runner_has_died,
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

fn the_commit_arrives_after_its_runner_has_died(engine: Engine) {
    let mut scene = Scene::new(engine, "");
    let commit = scene.database.trap(At::Request(commit_text(engine)), Then::Hold);
    let id = scene.plain_job();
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
    scene.assert_done_once(&id);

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
