//! A primary is replaced by its replica, and each job's effects still happen once.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn config(redis: &str, database: &Database) -> String {
    let url = database.url(database.port);
    format!("redis = '{redis}'\nlease = '2s'\n[tenants.default]\ndatabase = '{url}'")
}

/// Sentinel replaces a primary that gets this signal while two runners work.
fn sentinel_fails_over(signal: Signal) {
    let (group, database) = (Sentinels::start(), Database::start(Engine::Postgres));
    let runners = [0; 2].map(|_| Setup::with_config(&config(&group.url(), &database)).serve());
    let runner = &runners[0];
    assert_says(runner.duly(&["doctor"]), &["wait for a replica, of which it has 2"]);
    let mut workload = Workload::deploy(runner, &database);
    runner.deploy("timer", "[config]\nsteps = '[]'\n[[sources]]\nkind = 'expiry'\npattern = 't:*'");
    runner.probe("timer", json!([]));

    let (old, (payloads, under_way)) = (group.primary(), workload.more(3000));
    group.servers[old].write_to_replicas(("RPUSH", "in", payloads), 2);
    let done = || group.servers[old].ask::<u64>("LLEN runs");
    until("the work to be under way", || (done() > under_way.end / 3).then_some(()));
    group.servers[old].process.signal(signal);
    // The Sentinel that the address names first is gone too.
    group.sentinels[0].process.signal(signal);
    assert!(database.run("SELECT name FROM runs").len() < workload.effects() as usize);

    let new =
        &group.servers[until("the failover", || Some(group.primary()).filter(|&it| it != old))];
    runners.iter().for_each(|runner| runner.until_logged("Redis has moved"));
    workload.assert_once(runner, &database, || new.list("runs"));

    // Wake-ups, events and results come from the new primary.
    eventually(|| new.ask::<String>("CLIENT LIST").matches("psub=1").count(), 2);
    new.run("SET t:1 x PX 50");
    runner.until_done("timer", 2);
    assert_eq!(runner.probe("timer", json!([{ "fill": 5000 }]))[0].as_str().unwrap().len(), 5000);
    eventually(|| runner.http("GET", "/readyz", "").0, 200);
}

#[test]
fn sentinel_replaces_a_killed_primary_under_load() {
    sentinel_fails_over(Signal::KILL);
}

#[test]
fn sentinel_replaces_a_frozen_primary_under_load() {
    sentinel_fails_over(Signal::STOP);
}

/// Sentinels that do not know of each other, each with its own idea of the primary.
fn sentinel_of(primary: &RedisServer, quorum: u8) -> RedisServer {
    let sentinel = RedisServer::with(&["--sentinel"]);
    sentinel.run(&format!("SENTINEL MONITOR shop 127.0.0.1 {} {quorum}", primary.port));
    sentinel
}

#[test]
fn a_sentinel_that_has_missed_a_failover_is_not_followed() {
    let (old, first) = (RedisServer::with(&[]), RedisServer::with(&[]));
    let new = RedisServer::replica_of(first.port);
    let (stale, current) = (sentinel_of(&old, 1), sentinel_of(&first, 1));
    until("a failover", || current.try_call(("SENTINEL", "FAILOVER", "shop")).ok());
    eventually(
        || current.ask::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME shop").1,
        new.port,
    );
    let url = format!("redis+sentinel://127.0.0.1:{},127.0.0.1:{}/shop", stale.port, current.port);
    let runner = Setup::with_config(&format!("redis = '{url}'")).serve();
    runner.until_logged(&format!("127.0.0.1:{}", new.port));

    current.process.signal(Signal::KILL);
    let asked = || stale.info("total_commands_processed").unwrap().parse::<u64>().unwrap();
    let mut looks = 0;
    let before = asked();
    until("the runner to ask thrice more", || {
        looks += 1;
        (asked() > before + looks + 12).then_some(())
    });
    assert!(!runner.process.log().contains("Redis has moved") && old.ask::<u64>("DBSIZE") == 0);
}

#[test]
fn a_primary_with_no_replica_is_used_only_while_a_majority_of_sentinels_names_it() {
    let redis = RedisServer::with(&[]);
    let sentinel = sentinel_of(&redis, 1);
    let config = format!("redis = 'redis+sentinel://127.0.0.1:{}/shop'", sentinel.port);
    let runner = Setup::with_config(&config).serve();
    let source = "[[sources]]\nkind = 'list'\nkey = 'in'\npush = 'right'";
    runner.deploy("probe", source);

    sentinel.run("SENTINEL SET shop quorum 2");
    let pause = || runner.http("POST", "queues/probe/pause", "").1;
    eventually(|| pause().contains("no majority of Sentinels"), true);
    runner.http("POST", "queues/probe/resume", "");
    redis.call::<()>(("RPUSH", "in", "[]"));
    eventually(|| runner.counts("probe"), [0, 1, 0, 0]);
    runner.until_logged("no majority of Sentinels");
    assert_eq!(runner.counts("probe"), [0, 1, 0, 0]);

    sentinel.run("SENTINEL SET shop quorum 1");
    runner.until_done("probe", 1);
}

/// A managed service: one address, which leads to whichever server is the primary.
struct Managed {
    world: World,
    replica: RedisServer,
    replication: Proxy,
    address: Proxy,
    runner: Runner,
}

impl Managed {
    fn start() -> Self {
        let world = World::new(Engine::MySql).with_lease("1s");
        world.unpaid_orders(1);
        let [address, replication] = [0; 2].map(|_| Proxy::to(world.redis.port));
        let replica = RedisServer::replica_of(replication.port);
        until("the copy", || world.redis.info("slave0").filter(|it| it.contains("online")));
        let runner = world.runner_via(Some(address.port), None);
        let steps = json!([
            { "execute": ["UPDATE stock SET quantity = quantity + 2", []] },
            { "write": ["RPUSH", "restocked", "$payload"] },
        ]);
        let source = "[[sources]]\nkind = 'sorted-set'\nkey = 'due'\nunit = 'ms'";
        runner.deploy("restock", &format!("[config]\nsteps = '{steps}'\n{source}"));
        Self { world, replica, replication, address, runner }
    }

    fn assert_restocked_once(&self, on: &RedisServer) {
        eventually(|| on.list("restocked"), ["1"]);
        self.runner.until_done("restock", 1);
        assert_eq!((self.world.stock(), on.list("restocked")), ("12".into(), vec!["1".into()]));
    }

    /// Adds a job, and cuts the replica off before it is claimed.
    fn claim_unconfirmed(&self) {
        self.runner.duly(&["pause", "restock"]);
        self.world.redis.write_to_replicas(("ZADD", "due", 0, 1), 1);
        self.replication.swallow(true);
        assert_says(self.runner.refused(&["resume", "restock"]), &["no replica has confirmed"]);
        eventually(|| self.runner.counts("restock"), [0, 1, 0, 0]);
        // Another write waits as long as the claim has.
        assert_eq!(self.runner.http("PUT", "handlers/restock/config/a", r#"{"value": ""}"#).0, 503);
        assert_eq!(self.world.stock(), "10");
    }
}

#[test]
fn a_swap_with_sockets_left_open_and_an_ack_lost() {
    let managed = Managed::start();
    let Managed { world, replica, address, runner, .. } = &managed;
    let ack = address.trap(At::Request(world.redis.script("complete")), Then::Hold);
    world.redis.run("ZADD due 0 1");
    ack.wait();

    replica.run("REPLICAOF NO ONE");
    ack.release();
    eventually(|| world.redis.list("restocked"), ["1"]);
    world.redis.run(&format!("REPLICAOF 127.0.0.1 {}", replica.port));
    eventually(|| runner.http("GET", "/readyz", "").0, 503);
    assert_says(runner.piped(&["doctor"], b"").stdout.escape_ascii(), &["is a replica"]);
    address.switch_to(replica.port);

    managed.assert_restocked_once(replica);
    assert_eq!(runner.http("GET", "/readyz", "").0, 200);
}

#[test]
fn an_ack_is_lost_and_the_rest_of_its_batch_reaches_the_new_primary() {
    let mut managed = Managed::start();
    let Managed { world, replica, address, runner, .. } = &mut managed;
    let job = |gate| {
        let steps = json!([{ "gate": gate }, { "write": ["RPUSH", "ran", gate] }]);
        json!({ "payload": steps.to_string() })
    };
    runner.enqueue_all("restock", ["first", "second"].map(job));
    eventually(|| replica.ask::<u64>("HLEN duly:{default}:default:restock:running.2"), 2);

    replica.run("REPLICAOF NO ONE");
    world.redis.run("SET first 1");
    eventually(|| world.redis.list("ran"), ["first"]);
    address.switch_to(replica.port);
    world.redis.process.kill();
    replica.run("MSET first 1 second 1");

    runner.until_done("restock", 2);
    assert_eq!(replica.list("ran").len(), 2);
}

#[test]
fn a_claim_that_no_replica_has_is_not_run() {
    let mut managed = Managed::start();
    managed.claim_unconfirmed();

    managed.replica.run("REPLICAOF NO ONE");
    managed.address.switch_to(managed.replica.port);
    managed.world.redis.process.kill();
    eventually(|| managed.runner.http("POST", "queues/restock/resume", "").0, 200);
    managed.assert_restocked_once(&managed.replica);
}

#[test]
fn neither_an_enqueue_nor_a_step_counts_before_a_replica_has_it() {
    let Managed { world, replica, runner, .. } = &Managed::start();
    let other = world.runner();
    let step = json!({ "write-now": ["take", [], [["INCR", "taken"]]] });
    let restock = json!({ "execute": ["UPDATE stock SET quantity = quantity + 2", []] });
    let begun = json!({ "write-now": ["begin", [], [["SET", "begun", "1"]]] });
    runner.enqueue("restock", json!([begun, { "gate": "go" }, step, restock]));
    eventually(|| replica.ask::<bool>("EXISTS begun"), true);

    replica.process.signal(Signal::STOP);
    world.redis.run("SET go 1");
    // The second is a duplicate, on a connection that has written nothing.
    for runner in [runner, &other] {
        assert_eq!(runner.http("POST", "queues/restock/jobs?key=k&in=1h", "").0, 503);
    }
    assert_eq!(world.stock(), "10");

    replica.process.signal(Signal::CONT);
    eventually(|| runner.counts("restock"), [1, 0, 0, 1]);
    assert_eq!((world.stock(), world.redis.ask::<u32>("GET taken")), ("12".into(), 1));
}

#[test]
fn a_primary_whose_last_replica_is_gone_goes_on_alone() {
    let mut managed = Managed::start();
    managed.claim_unconfirmed();

    managed.replica.process.kill();
    managed.runner.until_logged("no replica left");
    managed.assert_restocked_once(&managed.world.redis);
    assert_eq!(managed.runner.queue("restock")["failed"], 0);
}
