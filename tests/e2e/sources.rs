//! Lists and sorted sets that an application writes to.

use serde_json::json;

use crate::support::*;

/// A handler that appends each payload to the list `seen`, in order.
fn recorder(sources: &str) -> String {
    let steps = json!([{ "write": ["RPUSH", "seen", "$payload"] }]);
    format!("concurrency = 1\nsources = [{sources}]\n[config]\nsteps = '{steps}'")
}

#[test]
fn a_list_is_taken_oldest_first_from_either_end() {
    let world = World::without_database();
    let runner = world.runner();
    for (round, (command, end)) in [(1, ("RPUSH", "right")), (2, ("LPUSH", "left"))] {
        runner.deploy(
            "probe",
            &recorder(&format!("{{ kind = 'list', key = 'in', push = '{end}' }}")),
        );
        world.redis.run(&format!("{command} in a b c"));
        runner.until_done("probe", 3 * round);
    }
    assert_eq!(world.redis.list("seen"), ["a", "b", "c", "a", "b", "c"]);
    assert_eq!(runner.json(&["jobs", "probe"])["jobs"][0]["metadata"], json!({ "source": "in" }));
}

#[test]
fn a_member_stays_the_applications_until_it_is_due() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", &recorder("{ kind = 'sorted-set', key = 'due', unit = 'ms' }"));
    let (soon, far) = (world.redis.now_ms() + 1500, world.redis.now_ms() + 3_600_000);

    world.redis.run(&format!(
        "ZADD due {soon} withdrawn {soon} put-off {far} brought-forward +inf never -inf old"
    ));
    world.redis.run("ZREM due withdrawn");
    world.redis.run(&format!("ZADD due {far} put-off {} brought-forward", soon + 1));

    runner.until_done("probe", 2);
    assert_eq!(world.redis.list("seen"), ["old", "brought-forward"]);
    assert_eq!(world.redis.ask::<Vec<String>>("ZRANGE due 0 -1"), ["put-off", "never"]);
    assert_eq!(runner.queue("probe")["sources"][0]["backlog"], 2);
}

#[test]
fn a_mistaken_source_is_reported_and_stops_nothing_else() {
    let world = World::without_database();
    let runner = world.runner();
    world.redis.run("SET wrong word");
    world.redis.run(&format!("ZADD due {} in-ms 1 fine", world.redis.now_ms()));

    runner.deploy(
        "probe",
        &recorder(
            "{ kind = 'list', key = 'wrong', push = 'left' }, { kind = 'sorted-set', key = 'due' }",
        ),
    );
    runner.enqueue("probe", "direct");

    runner.until_done("probe", 2);
    assert_says(runner.duly(&["status"]), &["holds a string", "can only be milliseconds"]);
}

#[test]
fn an_item_of_any_size_is_taken_whole_or_kept_as_a_dead_letter() {
    let world = World::without_database().with_tenant("max-payload = '100KiB'");
    let runner = world.runner();
    runner.deploy("probe", &recorder("{ kind = 'list', key = 'in', push = 'right' }"));
    let (large, too_large) = ("x".repeat(100 << 10), "y".repeat(200 << 10));

    world.redis.call::<()>(("RPUSH", "in", "", &large, &too_large));

    eventually(|| runner.counts("probe"), [0, 0, 1, 2]);
    assert_eq!(world.redis.list("seen"), ["", &large]);
    let dead = runner.json(&["jobs", "probe", "--state", "dead"])["jobs"][0].clone();
    assert_says(&dead["error"], &["`max-payload`"]);
    assert_eq!(runner.job(dead["id"].as_str().unwrap())["payload"], too_large);
}

#[test]
fn an_idle_runner_is_woken_by_redis_and_does_not_poll() {
    let world = World::without_database();
    let (runner, _other) = (world.probe(), world.runner());
    runner.deploy("fed", &recorder("{ kind = 'list', key = 'in', push = 'right' }"));
    let scripts =
        || world.redis.ask::<redis::InfoDict>("INFO commandstats").get::<String>("cmdstat_evalsha");

    until("a second without scripts", || {
        let before = scripts();
        std::thread::sleep(std::time::Duration::from_secs(1));
        (scripts() == before).then_some(())
    });
    let pushed = std::time::Instant::now();
    world.redis.run("RPUSH in a");

    runner.until_done("fed", 1);
    // Without the wake-up, the runner would look again only after two minutes.
    assert_within(std::time::Duration::ZERO, pushed);
}

#[test]
fn where_tracking_is_forbidden_the_runner_polls() {
    let world = World::without_database();
    world.redis.run("ACL SETUSER default -client");
    let runner = world.runner();
    runner.deploy("probe", &recorder("{ kind = 'list', key = 'in', push = 'right' }"));

    world.redis.run("RPUSH in a");

    runner.until_done("probe", 1);
    assert_says(runner.process.log(), &["polling"]);
}
