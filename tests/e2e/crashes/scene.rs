//! A job that cancels an order with no idempotency code: it adds 2 to a stock of 10, pushes to a list
//! and enqueues a follow-up. Each of the three must happen once.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

pub const MARKER: &str = "the-payload";

pub struct Scene {
    pub world: World,
    pub redis: Proxy,
    pub database: Proxy,
    /// Its connections pass through the proxies.
    pub victim: Runner,
}

pub fn restock() -> Value {
    json!({ "execute": ["UPDATE stock SET quantity = quantity + 2 WHERE product_id = 1", []] })
}

pub fn commit_text(engine: Engine) -> String {
    if engine == Engine::MySql { "XA COMMIT" } else { "COMMIT;" }.into()
}

impl Scene {
    pub fn new(engine: Engine, manifest: &str) -> Self {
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
    pub fn enqueue(&self, before: Value, after: Value) -> String {
        let effects = json!([
            { "write": ["RPUSH", "cancelled", MARKER] },
            { "enqueue": { "queue": "follow-up" } },
        ]);
        let steps = [before, json!([restock()]), after, effects]
            .map(|steps| steps.as_array().unwrap().clone());
        self.victim.enqueue("cancel", json!(steps.concat()))
    }

    pub fn plain_job(&self) -> String {
        self.enqueue(json!([]), json!([]))
    }

    /// Enqueues a job whose first attempt stops at the gate `go`, and waits until it is there.
    pub fn job_at_gate(&self, inside_transaction: bool) -> String {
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
    pub fn kill_between_commit_and_ack(&mut self) -> String {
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
    pub fn assert_happened(&self, runner: &Runner, times: u64) {
        assert_eq!(self.world.stock(), (10 + 2 * times).to_string(), "the SQL");
        assert_eq!(self.world.redis.list("cancelled").len() as u64, times, "the Redis write");
        assert_eq!(runner.counts("follow-up")[0], times, "the follow-up");
    }

    /// Another runner finishes the job. Gives the errors in its history.
    #[track_caller]
    pub fn assert_done_once(&self, id: &str) -> Vec<String> {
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
    pub fn thaw(&mut self) {
        self.world.redis.run("SET go 1");
        self.victim.process.signal(Signal::CONT);
        self.victim.process.signal(Signal::TERM);
        assert!(self.victim.process.wait().success());
    }
}
