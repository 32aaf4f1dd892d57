//! Jobs whose every effect can be counted afterwards.

use std::{collections::HashSet, ops::Range};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::{Database, Runner, seed};

/// Its jobs are to be pushed to the list `in`. Each inserts its name into the table `runs`, and
/// pushes it to the list `runs`. A tenth fail once, and a quarter have a follow-up that does the same.
pub struct Workload {
    random: StdRng,
    jobs: u64,
    expected: HashSet<String>,
}

impl Workload {
    pub fn deploy(runner: &Runner, database: &Database) -> Self {
        database.run("CREATE TABLE runs (name VARCHAR(32))");
        let manifest = "attempts = 1000\nbackoff = '5ms'\ntimeout = '5s'\n";
        runner.deploy("second", manifest);
        let source = "[[sources]]\nkind = 'list'\nkey = 'in'\npush = 'right'";
        runner.deploy("first", &format!("{manifest}{source}"));
        Self { random: StdRng::seed_from_u64(seed()), jobs: 0, expected: HashSet::new() }
    }

    /// More payloads, and the lengths that `runs` has while they are under way.
    pub fn more(&mut self, count: u64) -> (Vec<String>, Range<u64>) {
        let (numbers, before) = (self.jobs..self.jobs + count, self.effects());
        let (payloads, names): (_, Vec<_>) =
            numbers.map(|number| job(number, &mut self.random)).unzip();
        self.jobs += count;
        self.expected.extend(names.into_iter().flatten());
        (payloads, before + 1..before + count / 2)
    }

    pub fn effects(&self) -> u64 {
        self.expected.len() as u64
    }

    /// Waits for the last job, and counts. `list` reads `runs` in Redis.
    #[track_caller]
    pub fn assert_once(
        &self,
        runner: &Runner,
        database: &Database,
        list: impl Fn() -> Vec<String>,
    ) {
        runner.until_done("first", self.jobs);
        runner.until_done("second", self.effects() - self.jobs);
        for (place, runs) in [("SQL", database.run("SELECT name FROM runs")), ("Redis", list())] {
            let distinct = HashSet::from_iter(runs.iter().cloned());
            let lost = self.expected.difference(&distinct).count();
            assert_eq!((lost, runs.len() - distinct.len()), (0, 0), "lost and doubled in {place}");
        }
    }
}

/// Neither table nor list would notice a repeat by itself.
fn effects(name: &str) -> Vec<Value> {
    vec![
        json!({ "execute": ["INSERT INTO runs VALUES (?)", [name]] }),
        json!({ "write": ["RPUSH", "runs", name] }),
    ]
}

/// A job's steps, and the names of the effects that it must lead to.
fn job(number: u64, random: &mut StdRng) -> (String, Vec<String>) {
    let mut names = vec![format!("job-{number}")];
    let mut steps = effects(&names[0]);
    if random.random_ratio(1, 4) {
        names.push(format!("follow-up-{number}"));
        let lane = random.random_bool(0.5).then(|| format!("lane-{}", number % 50));
        steps.push(json!({
            "enqueue": { "queue": "second", "payload": effects(&names[1]), "lane": lane, "key": names[1] },
        }));
    }
    if random.random_ratio(1, 10) {
        let failure = if random.random_bool(0.5) {
            json!({ "panic": "chaos" })
        } else {
            json!({ "retry": ["chaos", null] })
        };
        steps.push(json!({ "on": [1, failure] }));
    }
    (json!(steps).to_string(), names)
}
