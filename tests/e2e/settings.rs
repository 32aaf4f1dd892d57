//! `duly config`.

use serde_json::json;

use crate::support::*;

#[test]
fn a_setting_holds_for_the_next_job_on_any_runner_and_outlives_a_rollback() {
    let world = World::without_database();
    let (runner, other) = (world.runner(), world.runner());
    let ask = || other.probe("probe", json!([{ "config": "colour" }]))[0].clone();
    runner.duly(&["config", "set", "probe", "colour", "before the first deploy"]);
    runner.deploy("probe", "[config]\ncolour = 'red'");
    assert_eq!(ask(), "before the first deploy");
    runner.deploy("probe", "[config]\ncolour = 'green'");

    for colour in ["blue", "a/b c?"] {
        runner.duly(&["config", "set", "probe", "colour", colour]);
        assert_eq!(ask(), colour);
    }
    runner.duly(&["rollback", "probe"]);
    assert_eq!(ask(), "a/b c?");

    runner.duly(&["config", "unset", "probe", "colour"]);
    assert_eq!(ask(), "red");
    assert_says(runner.refused(&["config", "unset", "probe", "colour"]), &["was not set"]);
    assert_eq!(runner.json(&["versions", "probe"])["versions"].as_array().unwrap().len(), 2);
}

#[test]
fn a_secret_reaches_the_handler_and_is_never_shown_again() {
    let world = World::without_database();
    let runner = world.runner();
    let careless =
        json!([{ "log": "my key is $payload-key" }, { "fatal": "$payload-key was refused" }]);
    runner.deploy("probe", &format!("[config]\nsteps = '{careless}'"));

    let set = runner.piped(&["config", "set", "probe", "api/key", "-", "--secret"], b"old-key\n");
    assert_eq!(runner.probe("probe", json!([{ "config": "api/key" }])), json!(["old-key"]));
    runner.duly(&["purge", "--queue", "probe", "--state", "done"]);
    let rotated = runner.duly(&["config", "set", "probe", "api/key", "new-key"]);
    let id = runner.enqueue("probe", "new");
    runner.job_when(&id, "dead");

    let listings = [
        &["config", "list", "probe"][..],
        &["handlers"],
        &["versions", "probe"],
        &["status"],
        &["jobs", "probe"],
        &["job", &id],
    ];
    let shown = listings.map(|args| runner.duly(args) + &runner.json(args).to_string()).concat();
    let all =
        [shown, rotated, String::from_utf8(set.stdout).unwrap(), runner.process.log()].concat();
    assert_says(&all, &["my key is (secret)", "(secret) was refused"]);
    assert!(!all.contains("old-key") && !all.contains("new-key"));
}

#[test]
fn secrets_that_overlap_are_blanked_in_one_pass() {
    let world = World::without_database();
    let runner = world.probe();
    for (key, value) in [("a", "user1"), ("b", "user1:hunter2"), ("c", "(sec"), ("d", "ret)")] {
        runner.duly(&["config", "set", "probe", key, value, "--secret"]);
    }
    assert_eq!(
        runner.probe_error("probe", json!([{ "fatal": "as user1:hunter2, (sec" }])),
        "as (secret), (secret)"
    );
}
