//! `instance = "reuse"`. The probe's `count` says how many jobs its instance has run.

use serde_json::json;

use crate::support::*;

const REUSE: &str = "instance = 'reuse'\nattempts = 1\n";

#[test]
fn an_instance_is_kept_only_on_request_within_one_tenant_and_version_and_until_it_fails() {
    let world = World::without_database().with_tenant("[tenants.acme]");
    let runner = world.probe();
    let counts =
        |queue: &str| [(); 2].map(|()| runner.probe(queue, json!(["count"]))[0].as_u64().unwrap());
    assert_eq!(counts("probe"), [1, 1]);
    runner.deploy("kept", REUSE);
    assert_eq!(counts("kept"), [1, 2]);

    for failure in [
        json!({ "panic": "no" }),
        json!({ "fatal": "no" }),
        json!({ "try": { "query": ["SELECT 1", []] } }),
    ] {
        runner.probe_error("kept", json!([failure]));
        assert_eq!(counts("kept"), [1, 2]);
    }
    runner.deploy("kept", &format!("{REUSE}timeout = '10s'"));
    assert_eq!(counts("kept"), [1, 2]);
    runner.of("acme").deploy("kept", REUSE);
    assert_eq!(counts("kept"), [1, 2]);
}

#[test]
fn effects_and_limits_stay_each_jobs_own_and_an_instance_does_not_live_for_ever() {
    let world = World::new(Engine::Sqlite).with_tenant("max-writes = 1");
    world.unpaid_orders(1);
    let runner = world.runner();
    runner.deploy("kept", &format!("{REUSE}concurrency = 1"));
    let restock = json!({ "execute": ["UPDATE stock SET quantity = quantity + 2", []] });
    let steps =
        json!(["count", { "read": ["GET", "n"] }, { "write": ["INCR", "n"] }, { "log": "once" }]);

    runner.enqueue_all("kept", vec![json!({ "payload": steps.to_string() }); 1001]);
    runner.until_done("kept", 1001);
    let last = runner.json(&["jobs", "kept", "--limit", "2"])["jobs"].clone();
    assert_eq!(
        [&last[1]["result"], &last[0]["result"]],
        [r#"[1000,"999",null,null]"#, r#"[1,"1000",null,null]"#]
    );
    assert_eq!(last[1]["history"][0]["log"].as_array().unwrap().len(), 1);

    runner.probe("kept", json!([restock]));
    runner.probe_error("kept", json!([restock, { "fatal": "no" }]));
    assert_eq!(world.stock(), "12");
}
