//! A Galera cluster of two nodes, with a runner writing to each.

use serde_json::json;

use crate::support::*;

#[test]
fn every_effect_happens_once_with_conflicts_between_nodes_and_kills() {
    let mut world = World::new(Engine::MySql).with_lease("1s");
    world.unpaid_orders(1);
    let second = world.db_mut().form_galera_cluster();
    let mut runners = [world.runner(), world.runner_via(None, Some(second.port))];
    assert_says(runners[1].duly(&["doctor"]), &["rolled back"]);
    let mut workload = Workload::deploy(&runners[0], world.db());
    runners[0].deploy("restock", "attempts = 1000\nbackoff = '5ms'");
    let restock = json!([
        { "execute": ["UPDATE stock SET quantity = quantity + 1", []] },
        { "write": ["INCR", "restocked"] },
    ]);

    // A runner that is restarted before it has compiled the probe would never get to commit.
    runners[1].until_logged("serving tenant=default queue=first");

    for round in 0..6 {
        let (payloads, under_way) = workload.more(100);
        runners[0].enqueue_copies("restock", 20, restock.clone());
        world.redis.call::<()>(("RPUSH", "in", payloads));
        eventually(|| world.redis.ask::<u64>("LLEN runs") >= under_way.end, true);
        runners[round % 2].restart();
    }

    workload.assert_once(&runners[0], &second, || world.redis.list("runs"));
    runners[0].until_done("restock", 120);
    assert_eq!((world.stock(), world.redis.ask("GET restocked")), ("130".into(), 120));
    for node in [world.db(), &second] {
        let commits = node.one("SHOW GLOBAL STATUS LIKE 'wsrep_local_commits'");
        assert!(commits.rsplit(' ').next().unwrap().parse::<u32>().unwrap() > 20, "{commits}");
    }
}

#[test]
fn a_job_that_another_node_has_rolled_back_commits_no_part_of_itself() {
    let mut world = World::new(Engine::MySql);
    world.unpaid_orders(1);
    let second = world.db_mut().form_galera_cluster();
    let runner = world.probe();
    let id = runner.enqueue(
        "probe",
        json!([
            { "execute": ["UPDATE stock SET quantity = quantity + 1", []] },
            { "write-now": ["ready", [], [["SET", "ready", "1"]]] },
            { "gate": "go" },
            { "try": { "execute": ["UPDATE order_items SET quantity = quantity + 1", []] } },
        ]),
    );
    eventually(|| world.redis.ask::<bool>("EXISTS ready"), true);

    second.run("UPDATE stock SET quantity = 100");
    eventually(|| world.stock(), "100");
    world.redis.run("SET go 1");

    runner.job_when(&id, "done");
    assert_eq!([world.stock(), world.db().one("SELECT quantity FROM order_items")], ["101", "3"]);
}
