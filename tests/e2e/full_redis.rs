//! A Redis at its `maxmemory`.

use serde_json::json;

use crate::support::*;

#[test]
fn a_job_that_feeds_itself_is_held_and_the_operator_can_recover() {
    let mut world = World::without_database();
    world.redis = RedisServer::with(&["--maxmemory", "50mb"]);
    let runner = world.probe();
    runner.deploy("probe", "attempts = 2");
    let delayed = runner.enqueue("probe?in=1h", "[]");
    // Each job pushes its payload of 20 KB a hundred times, and enqueues itself.
    let steps = json!([
        { "times": [100, { "write": ["RPUSH", "pile", "$payload"] }] },
        { "enqueue": { "queue": "hog", "payload": "$payload" } },
    ]);
    runner.deploy("hog", &format!("attempts = 1\n[config]\nsteps = '{steps}'"));
    let assert_bounded = || {
        let peak: u64 = world.redis.info("used_memory_peak").unwrap().parse().unwrap();
        assert!(peak < 80 << 20, "Redis has grown to {} MiB", peak >> 20);
    };

    runner.enqueue("hog", "x".repeat(20_000));

    let held = until("the hold", || {
        assert_bounded();
        runner.queue("hog")["held"].as_str().map(String::from)
    });
    assert_says(held, &["full"]);
    // From here on Redis is full by any measure, whatever buffers it frees.
    world.redis.run("CONFIG SET maxmemory 40mb");
    for command in [
        &["pause", "hog"][..],
        &["resume", "hog"],
        &["config", "set", "hog", "colour", "red"],
        &["token", "create"],
        &["rollback", "probe"],
        &["purge", &delayed],
        &["undeploy", "probe"],
    ] {
        runner.duly(command);
    }
    runner.deploy_file("fixed", &component("noop"), "");
    let other = world.runner();
    let pile = || world.redis.ask::<u32>("LLEN pile");
    stays(pile, pile());
    assert_bounded();
    assert_eq!(other.counts("hog")[..3], [1, 0, 0]);

    world.redis.run("DEL pile");

    until("the job to go on", || (pile() > 0).then_some(()));
    assert_eq!(runner.queue("hog")["failed"], 0);
}

#[test]
fn a_schedule_goes_on_and_a_table_says_why_its_rows_wait() {
    let world = World::new(Engine::Sqlite);
    world.db().run("CREATE TABLE queue (id INTEGER PRIMARY KEY, message TEXT)");
    let runner = world.runner();
    let every_second = "[[sources]]\nkind = 'cron'\nschedule = '* * * * * *'\npayload = '[]'";
    runner.deploy("probe", every_second);
    runner.deploy("rows", "[[sources]]\nkind = 'table'\ntable = 'queue'");
    let done = || runner.queue("probe")["done"].as_u64().unwrap();

    world.redis.run("CONFIG SET maxmemory 1");
    world.db().run("INSERT INTO queue (message) VALUES ('[]')");

    let before = done();
    until("three more ticks", || (done() >= before + 3).then_some(()));
    assert_says(&runner.queue("rows")["sources"][0]["error"], &["Redis is full"]);
    world.redis.run("CONFIG SET maxmemory 0");
    runner.until_done("rows", 1);
}
