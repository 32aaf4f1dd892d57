//! Random faults against three runners. Whatever happens, each job's SQL, Redis write and follow-up
//! happen once, and nothing is left over in Redis.
//!
//! `DULY_CHAOS_JOBS` and `DULY_CHAOS_FAULTS` make it longer, as `scripts/test-long` does.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::Signal;
use serde_json::json;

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

const JOBS_PER_ORDERED: u64 = 4;
/// Of the ordered jobs, one in this many uses SQL.
const SQL_EVERY: u64 = 4;

/// Its UPDATE counts the row up only in its own turn. A repeat or an early start spoils the row for good.
fn ordered_job(number: u64) -> String {
    let mut steps = vec![json!({ "write": ["RPUSH", "turns", number.to_string()] })];
    if number.is_multiple_of(SQL_EVERY) {
        let update = "UPDATE turns SET next = CASE WHEN next = ? THEN next + 1 ELSE -1 END";
        steps.push(json!({ "execute": [update, [number / SQL_EVERY]] }));
    }
    json!(steps).to_string()
}

fn every_effect_happens_once(engine: Engine) {
    let (jobs, faults) = (setting("JOBS", 2400), setting("FAULTS", 16));
    let (mut random, start) = (StdRng::seed_from_u64(seed()), Instant::now());
    let world = World::new(engine).with_lease("1s").with_tenant("max-db-connections = 8");
    let (redis, database) = (Proxy::to(world.redis.port), Proxy::to(world.db().port));
    let runners =
        Vec::from_iter((0..3).map(|_| world.runner_via(Some(redis.port), Some(database.port))));
    let mut workload = Workload::deploy(&runners[0], world.db());
    // Beside them run jobs that only read, and so have no receipt.
    let steps = json!([
        { "query": ["SELECT COUNT(*) FROM stock", []] }, { "write": ["RPUSH", "read", "$payload"] },
    ]);
    let source = "[[sources]]\nkind = 'list'\nkey = 'to-read'\npush = 'right'";
    runners[0].deploy(
        "reader",
        &format!("attempts = 1000\nbackoff = '5ms'\n{source}\n[config]\nsteps = '{steps}'"),
    );
    // And jobs that run in order, which do so on the strength of a handover in place of a claim.
    world.db().run("CREATE TABLE turns (next INT); INSERT INTO turns VALUES (0)");
    let source = source.replace("to-read", "in-turn");
    runners[0]
        .deploy("ordered", &format!("concurrency = 1\nattempts = 1000\nbackoff = '5ms'\n{source}"));
    let mut fleet = Fleet { world, redis, database, runners };

    // SQLite has no server to cut off or restart.
    let kinds = &FAULTS[..if engine == Engine::Sqlite { 6 } else { 8 }];
    let mut inflicted = BTreeMap::new();
    for round in 0..faults {
        // Each fault strikes when a round of jobs is partly done.
        let numbers = round * jobs / faults..(round + 1) * jobs / faults;
        let (payloads, under_way) = workload.more(numbers.end - numbers.start);
        let turns = numbers.start / JOBS_PER_ORDERED..numbers.end / JOBS_PER_ORDERED;
        let turns = Vec::from_iter(turns.map(ordered_job));
        fleet.world.redis.call::<()>(("RPUSH", "in-turn", turns));
        fleet.world.redis.call::<()>(("RPUSH", "to-read", Vec::from_iter(numbers)));
        let partly = random.random_range(under_way);
        fleet.world.redis.call::<()>(("RPUSH", "in", payloads));
        until("the round to be under way", || (fleet.done() >= partly).then_some(()));

        let first_pass = kinds.get(round as usize).copied();
        let fault = first_pass.unwrap_or_else(|| kinds[random.random_range(0..kinds.len())]);
        fleet.inflict(fault, &mut random);
        *inflicted.entry(fault).or_insert(0) += 1;
    }

    let runner = &fleet.runners[0];
    workload.assert_once(runner, fleet.world.db(), || fleet.world.redis.list("runs"));
    runner.until_done("reader", jobs);
    let mut read: Vec<u64> = fleet.world.redis.ask("LRANGE read 0 -1");
    read.sort_unstable();
    assert!(read.into_iter().eq(0..jobs), "a reader's write was lost or doubled");
    // One at a time, they fall behind the others. Each step of their backlog gets the usual time.
    let ordered = jobs / JOBS_PER_ORDERED;
    for step in (0..ordered).step_by(500) {
        eventually(|| runner.counts("ordered")[3].min(step), step);
    }
    runner.until_done("ordered", ordered);
    let turns: Vec<u64> = fleet.world.redis.ask("LRANGE turns 0 -1");
    assert!(turns.into_iter().eq(0..ordered), "an ordered write was lost, doubled or out of turn");
    let next = fleet.world.db().run("SELECT next FROM turns");
    assert_eq!(next, [ordered.div_ceil(SQL_EVERY).to_string()], "ordered SQL ran out of turn");
    eventually(|| fleet.world.redis.leftovers(), [""; 0]);
    let failed = &runner.queue("first")["failed"];
    println!(
        "{engine:?}: {jobs} jobs, {} effects, {failed} failed attempts, {inflicted:?}, {:.0?}",
        workload.effects(),
        start.elapsed()
    );
}
