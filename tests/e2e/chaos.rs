//! Random faults against three runners. Whatever happens, each job's SQL, Redis write and follow-up
//! happen once, and nothing is left over in Redis.
//!
//! `DULY_CHAOS_JOBS`, `DULY_CHAOS_FAULTS` and `DULY_CHAOS_SEED` make it longer or different.

use std::{
    collections::{BTreeMap, HashSet},
    thread::sleep,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

crate::on_each_engine!(every_effect_happens_once);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Freeze,
    CutRedis,
    RestartRedis,
    CutDatabase,
    RestartDatabase,
}

const FAULTS: [Fault; 8] = {
    use Fault::*;
    [Kill, Kill, Kill, Freeze, CutRedis, RestartRedis, CutDatabase, RestartDatabase]
};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("DULY_CHAOS_{name}")).map_or(default, |value| value.parse().unwrap())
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

struct Fleet {
    world: World,
    redis: Proxy,
    database: Proxy,
    runners: Vec<Runner>,
}

impl Fleet {
    fn inflict(&mut self, fault: Fault, random: &mut StdRng) {
        let victim = &mut self.runners[random.random_range(0..3)];
        match fault {
            Fault::Kill => victim.restart(),
            Fault::Freeze => {
                victim.process.signal(Signal::STOP);
                sleep(Duration::from_millis(random.random_range(200..1800)));
                victim.process.signal(Signal::CONT);
            }
            Fault::CutRedis => self.redis.cut_all(),
            Fault::CutDatabase => self.database.cut_all(),
            Fault::RestartRedis => self.world.redis.restart(),
            Fault::RestartDatabase => self.world.db_mut().restart(),
        }
    }

    fn done(&self) -> u64 {
        self.world.redis.ask("LLEN runs")
    }
}

fn every_effect_happens_once(engine: Engine) {
    let (jobs, faults, seed) = (setting("JOBS", 2400), setting("FAULTS", 16), setting("SEED", 1));
    let (mut random, start) = (StdRng::seed_from_u64(seed), Instant::now());
    let world = World::new(engine).with_lease("1s").with_tenant("max-db-connections = 8");
    world.db().run("CREATE TABLE runs (name VARCHAR(32))");
    let (redis, database) = (Proxy::to(world.redis.port), Proxy::to(world.db().port));
    let runners =
        Vec::from_iter((0..3).map(|_| world.runner_via(Some(redis.port), Some(database.port))));
    let manifest = "attempts = 1000\nbackoff = '5ms'\ntimeout = '5s'\n";
    runners[0].deploy("second", manifest);
    runners[0].deploy(
        "first",
        &format!("{manifest}[[sources]]\nkind = 'list'\nkey = 'in'\npush = 'right'"),
    );
    let mut fleet = Fleet { world, redis, database, runners };

    // SQLite has no server to cut off or restart.
    let kinds = &FAULTS[..if engine == Engine::Sqlite { 6 } else { 8 }];
    let (mut expected, mut inflicted) = (HashSet::new(), BTreeMap::new());
    for round in 0..faults {
        // Each fault strikes when a round of jobs is partly done.
        let before = expected.len() as u64;
        let (payloads, names): (Vec<_>, Vec<_>) = (round * jobs / faults
            ..(round + 1) * jobs / faults)
            .map(|number| job(number, &mut random))
            .unzip();
        expected.extend(names.into_iter().flatten());
        let partly = before + random.random_range(1..=payloads.len() as u64 / 2);
        fleet.world.redis.call::<()>(("RPUSH", "in", payloads));
        until("the round to be under way", || (fleet.done() >= partly).then_some(()));

        let first_pass = kinds.get(round as usize).copied();
        let fault = first_pass.unwrap_or_else(|| kinds[random.random_range(0..kinds.len())]);
        fleet.inflict(fault, &mut random);
        *inflicted.entry(fault).or_insert(0) += 1;
    }

    let runner = &fleet.runners[0];
    runner.until_done("first", jobs);
    runner.until_done("second", expected.len() as u64 - jobs);
    for (place, runs) in [
        ("SQL", fleet.world.db().run("SELECT name FROM runs")),
        ("Redis", fleet.world.redis.list("runs")),
    ] {
        let distinct = HashSet::from_iter(runs.iter().cloned());
        let (lost, doubled) = (expected.difference(&distinct).count(), runs.len() - distinct.len());
        assert_eq!((lost, doubled), (0, 0), "lost and doubled in {place}, with seed {seed}");
    }
    eventually(|| fleet.world.redis.leftovers(), [""; 0]);
    let failed = &runner.queue("first")["failed"];
    println!(
        "{engine:?}: {jobs} jobs, {} effects, {failed} failed attempts, {inflicted:?}, {:.0?}",
        expected.len(),
        start.elapsed()
    );
}
