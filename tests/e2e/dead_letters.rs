//! A dead letter stays until someone acts on it. What bounds their number is that intake stops.

use serde_json::json;

use crate::support::*;

const DEAD: &str = "duly:{default}:default:probe:dead";

fn dead_letter(runner: &Runner) -> String {
    let id = runner.enqueue("probe", json!([{ "fatal": "no" }]));
    runner.job_when(&id, "dead");
    id
}

#[test]
fn the_oldest_stays_however_many_follow_it() {
    let world = World::without_database();
    let runner = world.probe();
    let oldest = dead_letter(&runner);
    // Bare ids stand for the letters in between, which would take long to make.
    let died = world.redis.now_ms() + 1;
    let ids = Vec::from_iter((0..100_000).map(|number| (died, format!("{number:018}"))));
    world.redis.call::<()>(("ZADD", DEAD, ids));

    dead_letter(&runner);

    assert_eq!(runner.queue("probe")["dead"], 100_002);
    assert_eq!(runner.job(&oldest)["state"], "dead");
}

#[test]
fn an_old_one_outlives_the_sweep() {
    let world = World::new(Engine::Sqlite);
    let mut runner = world.probe();
    runner.probe("probe", json!([{ "execute": ["INSERT INTO stock VALUES (1, 1)", []] }]));
    let id = dead_letter(&runner);
    world.redis.advance_clock(400 * DAY);
    // The same sweep deletes old receipts last, so this one shows when it has run.
    world.db().run(&format!("UPDATE duly_receipts SET written_at = 0, job_id = '{:036}'", 1));

    runner.restart();

    eventually(|| world.db().one("SELECT COUNT(*) FROM duly_receipts"), "0");
    assert_eq!(runner.job(&id)["state"], "dead");
}

#[test]
fn they_expire_if_the_operator_asks() {
    let world = World::without_database().with_tenant("dead-retention = '7d'");
    let mut runner = world.probe();
    let [old, recent] = [2, 6].map(|days_later| {
        let id = dead_letter(&runner);
        world.redis.advance_clock(days_later * DAY);
        id
    });

    runner.restart();

    eventually(|| runner.http("GET", &format!("jobs/{old}"), "").0, 404);
    assert_eq!(runner.job(&recent)["state"], "dead");
}

#[test]
fn they_count_toward_max_waiting_so_intake_stops_until_a_purge() {
    const ITEMS: u64 = 3000;
    let world = World::without_database().with_tenant("max-waiting = 50");
    let runner = world.runner();
    runner.deploy("probe", "[[sources]]\nkind = 'list'\nkey = 'in'\npush = 'right'");
    runner.deploy("sibling", "");
    runner.duly(&["config", "set", "probe", "steps", r#"[{"fatal": "a bug"}]"#]);
    let left = || world.redis.ask::<u64>("LLEN in");

    world.redis.call::<()>(("RPUSH", "in", vec!["item"; ITEMS as usize]));

    let held = until("the hold", || runner.queue("probe")["held"].as_str().map(String::from));
    assert_says(held, &["max-waiting"]);
    eventually(|| runner.counts("probe")[2] + left(), ITEMS);
    let kept = left();
    assert!(kept > ITEMS / 2, "only {kept} items are still in the list");
    stays(left, kept);
    for queue in ["probe", "sibling"] {
        let (status, answer) = runner.http("POST", &format!("queues/{queue}/jobs"), "[]");
        assert_says(format!("{status} {answer}"), &["429", "max-waiting"]);
    }

    runner.duly(&["config", "set", "probe", "steps", "[]"]);
    runner.duly(&["purge", "--queue", "probe", "--state", "dead"]);

    runner.until_done("probe", kept);
    eventually(|| runner.queue("probe")["held"].take(), json!(null));
    runner.enqueue("sibling", "[]");
}

/// Each group's pattern and size.
fn groups(runner: &Runner) -> Vec<String> {
    let errors = runner.json(&["errors", "probe"]);
    let line =
        |it: &serde_json::Value| format!("{} {}", it["pattern"].as_str().unwrap(), it["count"]);
    errors["errors"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn groups_and_keys_follow_deaths_retries_and_purges() {
    let world = World::without_database();
    let runner = world.probe();
    let job = |n: u32| {
        let error =
            if n.is_multiple_of(3) { format!("no user {n}") } else { format!("no order {n}") };
        json!({ "payload": json!([{ "fatal": error }]).to_string(), "key": format!("key-{n}") })
    };
    let found = |key: &str| {
        runner.api("GET", &format!("jobs?key={key}"), "")["jobs"].as_array().unwrap().len()
    };
    runner.enqueue_all("probe", (0..900).map(job));
    eventually(|| runner.counts("probe"), [0, 0, 900, 0]);
    assert_eq!(groups(&runner), ["no order # 600", "no user # 300"]);
    assert_eq!(["key-1", "key-10", "key-"].map(found), [1, 1, 0]);

    runner.duly(&["purge", "--queue", "probe", "--key", "key-1"]);
    runner.duly(&["retry", "--queue", "probe", "--key", "key-3"]);
    eventually(|| runner.queue("probe")["failed"].clone(), 901);
    assert_eq!(groups(&runner), ["no order # 599", "no user # 300"]);
    assert_eq!(["key-1", "key-3"].map(found), [0, 1]);

    let largest = runner.json(&["errors", "probe"])["errors"][0]["id"].clone();
    runner.duly(&["purge", "--queue", "probe", "--error", largest.as_str().unwrap()]);
    assert_eq!(groups(&runner), ["no user # 300"]);
    runner.duly(&["purge", "--queue", "probe", "--state", "dead"]);
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn the_index_is_built_again_if_letters_have_gone_or_come_behind_its_back() {
    let world = World::without_database();
    let runner = world.probe();
    let ids = [(); 3].map(|()| hex::decode(dead_letter(&runner)).unwrap());
    assert_eq!(groups(&runner), ["no 3"]);

    // As a runner of the first release retries a letter.
    world.redis.call::<()>(("ZREM", DEAD, &ids[1]));
    assert_eq!(groups(&runner), ["no 2"]);

    // As a letter dies after the clock has been set back.
    world.redis.call::<()>(("ZADD", DEAD, 1000, &ids[1]));
    assert_eq!(groups(&runner), ["no 3"]);
}
