use serde_json::{Value, json};

use crate::support::*;

/// Deploys a version whose every job runs these steps.
fn deploy(runner: &Runner, steps: Value, options: &[&str]) -> String {
    let component = component("probe");
    runner.write(
        "a/handler.toml",
        format!("name = 'a'\ncomponent = {component:?}\nattempts = 1\n[config]\nsteps = '{steps}'"),
    );
    runner.duly(&[&["deploy", "a"], options].concat())
}

fn count(key: &str) -> Value {
    json!([{ "write": ["INCR", key] }])
}

fn run(runner: &Runner, jobs: usize) {
    let done = runner.counts("a")[3];
    runner.enqueue_all("a", vec![json!({ "payload": "" }); jobs]);
    runner.until_done("a", done + jobs as u64);
}

#[test]
fn a_canary_gets_its_share_until_it_is_promoted_or_rolled_back() {
    let world = World::without_database();
    let (runner, _other) = (world.runner(), world.runner());
    let counted = |key: &str| world.redis.ask::<Option<u64>>(&format!("GETDEL {key}")).unwrap_or(0);
    deploy(&runner, count("old"), &[]);
    assert_says(runner.refused(&["promote", "a"]), &["no canary"]);

    assert_eq!(
        deploy(&runner, count("new"), &["--canary", "10"]),
        "a: version 2 is the canary, with 10% beside version 1"
    );
    assert_says(deploy(&runner, count("new"), &["--canary", "10%"]), &["nothing changed"]);
    run(&runner, 2000);
    let new = counted("new");
    assert!((120..280).contains(&new) && counted("old") == 2000 - new, "{new}");
    let versions = runner.json(&["versions", "a"])["versions"].clone();
    assert_eq!(
        json!([versions[0]["canary"], versions[0]["done"], versions[1]["done"]]),
        json!([10, new, 2000 - new])
    );
    assert!(versions[0]["mean_ms"].as_f64().unwrap() > 0.0);
    assert_says(runner.duly(&["versions", "a"]), &["canary 10%", "active", "RUN TIME"]);

    assert_eq!(runner.duly(&["rollback", "a"]), "a: the canary is ended; version 1 stays active");
    run(&runner, 100);
    assert_eq!(counted("old"), 100);

    deploy(&runner, count("newer"), &["--canary", "1"]);
    assert_eq!(runner.duly(&["promote", "a"]), "a: version 3 is active (was 1)");
    run(&runner, 100);
    assert_eq!(counted("newer"), 100);
}

#[test]
fn a_trial_counts_from_the_canarys_start_and_the_status_counts_the_last_minute() {
    let world = World::without_database();
    let (runner, _other) = (world.runner(), world.runner());
    deploy(&runner, count("old"), &[]);
    run(&runner, 30);
    runner.probe_error("a", json!([{ "fatal": "before the canary" }]));
    runner.duly(&["purge", "--queue", "a", "--state", "dead"]);
    let trials = || {
        let versions = runner.json(&["versions", "a"])["versions"].clone();
        Vec::from_iter(versions.as_array().unwrap().iter().map(|it| it["trial"].clone()))
    };

    deploy(&runner, count("new"), &["--canary", "50"]);
    assert_eq!(trials(), vec![json!({ "done": 0, "failed": 0, "mean_ms": null }); 2]);
    run(&runner, 100);

    let counted = ["new", "old"].map(|key| world.redis.ask::<u64>(&format!("GET {key}")));
    assert_eq!([&trials()[0]["done"], &trials()[1]["done"]], [counted[0], counted[1] - 30]);
    assert_says(runner.duly(&["versions", "a"]), &["Since the canary began"]);
    eventually(|| runner.queue("a")["recent"].clone(), json!({ "done": 130, "failed": 1 }));
    runner.duly(&["promote", "a"]);
    assert_eq!(trials(), [Value::Null, Value::Null]);
}

#[test]
fn a_failing_canary_is_withdrawn_and_costs_no_job_an_attempt() {
    let world = World::without_database();
    let (runner, _other) = (world.runner(), world.runner());
    deploy(&runner, count("old"), &[]);

    for (steps, share) in
        [(json!([{ "panic": "a bug" }]), "20"), (json!([{ "fatal": "a bug" }]), "100")]
    {
        deploy(&runner, steps, &["--canary", share]);
        run(&runner, 200);
        let why = until("the withdrawal", || {
            runner.json(&["versions", "a"])["versions"][0]["withdrawn"].as_str().map(String::from)
        });
        assert_says(why, &["it failed", "the active version 0 of"]);
    }

    assert_eq!(
        (world.redis.ask::<u32>("GET old"), runner.queue("a")["failed"].clone()),
        (400, json!(0))
    );
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

#[test]
fn a_canary_needs_an_active_version_and_a_share() {
    let world = World::without_database();
    let (runner, probe) = (world.probe(), component("probe"));
    let refused = |name, share| {
        runner.refused(&["deploy", probe.to_str().unwrap(), "--name", name, "--canary", share])
    };
    assert_says(refused("other", "10"), &["needs an active version"]);
    assert_says(refused("probe", "101"), &["1 to 100"]);
}
