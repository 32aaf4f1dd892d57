//! Tenants among runners whose files differ, and on a Redis that has forgotten them.

use std::fs;

use serde_json::json;

use crate::support::*;

crate::on_each_engine!(a_runner_with_another_database_stands_back_until_the_first_has_stopped);
crate::on_each_server!(the_same_database_at_another_address_is_no_disagreement);

const ACME: &str = "[tenants.acme]";
/// A job at a gate must outlast another runner's compiling.
const PATIENT: &str = "attempts = 1\ntimeout = '5m'";

fn without_acme(world: &World) -> String {
    world.config(None, None).replace(ACME, "")
}

#[test]
fn a_tenant_cannot_be_purged_while_any_runner_serves_it() {
    let world = World::without_database().with_tenant(ACME);
    let (unaware, serving) = (Setup::with_config(&without_acme(&world)).serve(), world.runner());
    serving.of("acme").deploy("probe", "");
    let id = serving.enqueue("probe?in=1h", "");
    let purge = || unaware.http("DELETE", "/v1/tenants/acme", "").0;

    assert_eq!(purge(), 409);

    assert_eq!(serving.job(&id)["state"], "waiting");
    serving.reload(&without_acme(&world));
    eventually(purge, 200);
    assert_eq!(world.redis.ask::<Vec<String>>("KEYS duly:{acme}*"), [""; 0]);
}

/// Two runners that each run one job at a time, the later with another database.
struct Disagreement {
    world: World,
    other_database: Database,
    first: Runner,
    later: Runner,
    later_config: String,
}

impl Disagreement {
    fn new(engine: Engine) -> Self {
        let world = World::new(engine).with_tenant("max-concurrency = 1");
        let other_database = Database::start(engine);
        for database in [world.db(), &other_database] {
            database.run("CREATE TABLE runs (id VARCHAR(64))");
        }
        let [url, other_url] = [world.db(), &other_database].map(|it| it.url(it.port));
        let later_config = world.config(None, None).replace(&url, &other_url);
        let first = world.runner();
        first.deploy("probe", PATIENT);
        let later = Setup::with_config(&later_config).serve();
        later.until_logged("disagrees");
        Self { world, other_database, first, later, later_config }
    }

    fn rows(&self) -> [String; 2] {
        [self.world.db(), &self.other_database].map(|it| it.one("SELECT COUNT(*) FROM runs"))
    }
}

fn enqueue_two_at_the_gate(runner: &Runner) {
    let steps = json!([{ "gate": "go" }, { "execute": ["INSERT INTO runs VALUES (?)", ["$id"]] }]);
    runner.enqueue_copies("probe", 2, steps);
}

fn a_runner_with_another_database_stands_back_until_the_first_has_stopped(engine: Engine) {
    let mut fleet = Disagreement::new(engine);
    enqueue_two_at_the_gate(&fleet.first);
    eventually(|| fleet.first.counts("probe"), [1, 1, 0, 0]);
    stays(|| fleet.first.counts("probe"), [1, 1, 0, 0]);
    fleet.world.redis.run("SET go 1");
    fleet.first.until_done("probe", 2);
    assert_eq!(fleet.rows(), ["2", "0"]);
    assert!(!fleet.later.process.log().contains("hunter2"));

    fleet.first.stop();

    enqueue_two_at_the_gate(&fleet.later);
    fleet.later.until_done("probe", 4);
    assert_eq!(fleet.rows(), ["2", "2"]);
}

#[test]
fn a_runner_with_another_database_does_not_take_over_during_a_restart() {
    let mut fleet = Disagreement::new(Engine::Sqlite);
    fleet.world.redis.run("SET go 1");

    fleet.first.stop();
    enqueue_two_at_the_gate(&fleet.later);
    stays(|| fleet.later.counts("probe"), [2, 0, 0, 0]);
    let restarted = fleet.world.runner();

    restarted.until_done("probe", 2);
    assert_eq!(fleet.rows(), ["2", "0"]);
}

#[test]
fn a_runner_with_another_database_leaves_a_crashed_runners_jobs_alone() {
    let mut fleet = Disagreement::new(Engine::Sqlite);
    fleet.first.deploy("probe", "attempts = 2\ntimeout = '5m'");
    enqueue_two_at_the_gate(&fleet.first);
    eventually(|| fleet.first.counts("probe"), [1, 1, 0, 0]);

    fleet.first.process.kill();
    fleet.world.redis.run("SET go 1");

    fleet.later.until_logged("has died with jobs running");
    fleet.world.runner().until_done("probe", 2);
    assert_eq!(fleet.rows(), ["2", "0"]);
}

#[test]
fn a_new_prefix_cannot_take_the_key_of_another_tenants_source() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "[[sources]]\nkind = 'list'\nkey = 'order:paid'\npush = 'right'");
    let with_orders = world.config(None, None) + "\n[tenants.orders]\nkey-prefix = 'order:'";

    assert_says(runner.reload(&with_orders), &["would take", "order:paid"]);

    world.redis.run("RPUSH order:paid []");
    runner.until_done("probe", 1);
    runner.duly(&["undeploy", "probe"]);
    assert_says(runner.reload(&with_orders), &["is reloaded"]);
}

#[test]
fn a_database_is_moved_by_reloading_each_runner() {
    let fleet = Disagreement::new(Engine::Postgres);

    assert_says(fleet.first.reload(&fleet.later_config), &["is reloaded"]);

    enqueue_two_at_the_gate(&fleet.first);
    eventually(|| fleet.first.counts("probe"), [0, 2, 0, 0]);
    fleet.world.redis.run("SET go 1");
    fleet.first.until_done("probe", 2);
    assert_eq!(fleet.rows(), ["0", "2"]);
}

fn the_same_database_at_another_address_is_no_disagreement(engine: Engine) {
    let world = World::new(engine).with_tenant("max-concurrency = 1");
    let proxy = Proxy::to(world.db().port);
    let (first, later) = (world.runner(), world.runner_via(None, Some(proxy.port)));
    first.deploy("probe", PATIENT);

    enqueue_two_at_the_gate(&first);

    eventually(|| first.counts("probe"), [0, 2, 0, 0]);
    assert!(!later.process.log().contains("disagrees"));
}

fn world_that_forgets() -> World {
    let mut world = World::without_database().with_tenant(ACME);
    world.redis = RedisServer::with(&[]);
    world
}

/// Deploys the probe again, as the log advises after Redis has come back empty.
#[track_caller]
fn assert_acme_is_out_of_reach(world: &World, runner: &Runner) {
    const KEY: &str = "{acme}:secret";
    world.redis.run(&format!("SET {KEY} theirs"));
    until("the deploy", || runner.piped(&["deploy", "probe"], b"").status.success().then_some(()));
    for step in [json!({ "read": ["GET", KEY] }), json!({ "write": ["SET", KEY, "mine"] })] {
        assert_says(runner.probe_error("probe", json!([step])), &["another tenant"]);
    }
    assert_eq!(world.redis.ask::<String>(&format!("GET {KEY}")), "theirs");
    assert_eq!(runner.probe("probe", json!([{ "read": ["GET", "own"] }])), json!([null]));
}

#[test]
fn a_tenants_keys_stay_its_own_after_redis_restarts_empty() {
    let mut world = world_that_forgets();
    let runner = world.probe();

    world.redis.restart();

    assert_acme_is_out_of_reach(&world, &runner);
}

#[test]
fn they_stay_its_own_on_a_runner_that_never_served_it_and_after_that_one_restarts() {
    let mut world = world_that_forgets();
    world.runner().stop();
    let mut runner = Setup::with_config(&without_acme(&world)).serve();
    runner.deploy("probe", "attempts = 1");

    world.redis.restart();
    assert_acme_is_out_of_reach(&world, &runner);

    runner.process.kill();
    world.redis.restart();
    runner.restart();
    assert_acme_is_out_of_reach(&world, &runner);
}

#[test]
fn a_purged_tenants_compiled_code_leaves_every_runner_unless_it_is_shared() {
    let world = World::without_database().with_tenant(ACME);
    let runners = [world.probe(), world.runner()];
    let compiled = || {
        runners.each_ref().map(|runner| {
            let files = fs::read_dir(runner.folder.join(".duly/compiled")).unwrap();
            let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
            // Compiled code is named after its component's digest.
            Vec::from_iter(names.filter(|name| name.starts_with(|c: char| c.is_ascii_hexdigit())))
        })
    };
    eventually(|| compiled().map(|files| files.len()), [1, 1]);
    let shared = compiled();
    runners[0].of("acme").deploy("probe", "");
    runners[0].deploy_file("own", &component("noop"), "");
    eventually(|| compiled().map(|files| files.len()), [2, 2]);
    for runner in &runners {
        runner.reload(&without_acme(&world));
    }

    eventually(|| runners[0].http("DELETE", "/v1/tenants/acme", "").0, 200);

    eventually(compiled, shared);
    assert_eq!(runners[0].of("default").probe("probe", json!([])), json!([]));
}
