//! A list, sorted set or table has one reader, unless another asks to share it.

use std::thread;

use serde_json::json;

use crate::support::*;

const LIST: &str = "[[sources]]\nkind = 'list'\nkey = 'k'\npush = 'left'";

/// Writes a handler's folder, and gives its name.
fn folder<'a>(runner: &Runner, name: &'a str, manifest: &str) -> &'a str {
    let manifest = format!("name = {name:?}\ncomponent = {:?}\n{manifest}", component("probe"));
    runner.write(&format!("{name}/handler.toml"), manifest);
    name
}

#[test]
fn a_second_reader_is_refused_unless_it_asks_to_share() {
    let runner = Setup::new().serve();
    runner.duly(&["sql", "CREATE TABLE outbox (id INTEGER PRIMARY KEY, message TEXT)"]);
    let source = |lines: &str| format!("[[sources]]\nkind = {lines}");
    for (first, second) in [
        ("'list'\nkey = 'k'\npush = 'left'", "'list'\nkey = 'k'\npush = 'right'"),
        ("'sorted-set'\nkey = 'z'", "'sorted-set'\nkey = 'z'\nunit = 'ms'"),
        ("'table'\ntable = 'outbox'", "'table'\ntable = 'main.OUTBOX'"),
    ] {
        let (first, second) = (source(first), source(second));
        runner.deploy("first", &first);
        assert_says(
            runner.refused(&["deploy", folder(&runner, "second", &second)]),
            &["the handler first already reads", "`shared = true`"],
        );
        runner.deploy("second", &format!("{second}\nshared = true"));
        runner.deploy("first", &format!("attempts = 2\n{first}"));
    }

    for name in ["first", "second"] {
        runner.deploy(name, &source("'cron'\nschedule = '@yearly'"));
    }
}

#[test]
fn no_rollback_canary_or_promotion_makes_a_second_reader() {
    let world = World::without_database();
    let runner = world.runner();
    let refused = |args: &[&str]| assert_says(runner.refused(args), &["handler b already reads"]);
    runner.deploy("a", LIST);
    runner.deploy("a", "");
    runner.duly(&["deploy", folder(&runner, "a", LIST), "--canary", "5"]);
    runner.deploy("b", LIST);

    refused(&["promote", "a"]);
    assert_says(runner.duly(&["rollback", "a"]), &["the canary is ended"]);
    refused(&["deploy", "a", "--canary", "5"]);
    refused(&["rollback", "a"]);

    runner.duly(&["undeploy", "b"]);
    runner.duly(&["rollback", "a"]);
    assert_says(runner.refused(&["rollback", "b"]), &["handler a already reads"]);
}

#[test]
fn of_simultaneous_deploys_on_two_runners_one_becomes_the_reader() {
    let world = World::without_database();
    let runners = [world.runner(), world.runner()];
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];

    thread::scope(|scope| {
        for (name, runner) in names.into_iter().zip(runners.iter().cycle()) {
            scope.spawn(move || runner.piped(&["deploy", folder(runner, name, LIST)], b""));
        }
    });

    let handlers = runners[0].json(&["handlers"]);
    assert_eq!(handlers["handlers"].as_array().unwrap().len(), 1, "{handlers}");
    assert_eq!(handlers["undeployed"], json!([]));
    let stored: String = world.redis.ask::<Vec<String>>("KEYS duly:component:*").concat();
    assert_eq!(world.redis.ask::<u32>(&format!("HLEN {stored}")), 2, "the component and one use");
}
