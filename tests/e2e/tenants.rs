//! What belongs to a tenant, and how tenants come and go.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn set(key: &str) -> Value {
    json!([{ "write": ["SET", key, "mine"] }])
}

fn world(more: &str) -> World {
    World::without_database().with_tenant(&format!("[tenants.acme]\n[tenants.zeta]\n{more}"))
}

fn token(runner: &Runner, tenant: &str, options: &[&str]) -> String {
    runner.json(&[&["token", "create", "--tenant", tenant], options].concat())["token"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn tenants_share_a_component_and_nothing_else() {
    let runner = Setup::with_config("[tenants.acme]\n[tenants.zeta]").serve();
    for tenant in ["acme", "zeta"] {
        runner.of(tenant).deploy("probe", "attempts = 1");
        runner.duly(&["config", "set", "probe", "owner", tenant, "--tenant", tenant]);
        runner.duly(&[
            "sql",
            &format!("CREATE TABLE t (owner TEXT); INSERT INTO t VALUES ('{tenant}')"),
            "--tenant",
            tenant,
        ]);
        runner.probe("probe", json!([{ "write": ["SET", "owner", tenant] }]));
    }
    runner.of("zeta").deploy("only-zeta", "");
    let theirs = runner.enqueue("only-zeta?in=1h", "");

    let look = json!([
        { "config": "owner" },
        { "read": ["GET", "owner"] },
        { "query": ["SELECT * FROM t", []] },
    ]);
    assert_eq!(
        runner.of("acme").probe("probe", look),
        json!(["acme", "acme", { "columns": ["owner"], "rows": [["acme"]] }])
    );
    let error = runner.probe_error("probe", json!([{ "enqueue": { "queue": "only-zeta" } }]));
    assert!(error.ends_with("the queues are: probe"), "{error}");
    assert_eq!(
        [("GET", ""), ("POST", "/purge")]
            .map(|(method, end)| runner.http(method, &format!("jobs/{theirs}{end}"), "").0),
        [404, 404]
    );
    assert_eq!(fs::read_dir(runner.folder.join(".duly/compiled")).unwrap().count(), 1);
    assert_says(runner.duly(&["status", "--all-tenants"]), &["acme", "zeta"]);
}

#[test]
fn a_key_under_a_longer_prefix_is_out_of_reach_by_every_way_and_for_good() {
    let world = world("");
    world.redis.run("CONFIG SET notify-keyspace-events KA");
    let runner = world.probe();
    runner.of("acme").deploy("probe", "");
    runner.probe("probe", set("k"));
    assert_eq!(world.redis.ask::<Vec<String>>("KEYS duly:component:*").len(), 1);
    runner.of("default");

    let theirs = "{acme}:k";
    for step in [
        json!({ "read": ["MGET", "mine", theirs] }),
        json!({ "write": ["MSET", "mine", "1", theirs, "1"] }),
        json!({ "write": ["LMOVE", "mine", theirs, "LEFT", "LEFT"] }),
        json!({ "write-now": ["s", [[["GET", theirs], "=", "mine"]], []] }),
        json!({ "write-now": ["s", [], [["DEL", "mine", theirs]]] }),
    ] {
        assert_says(runner.probe_error("probe", json!([step])), &["belongs to another tenant"]);
    }
    for source in [
        "kind = 'sorted-set'\nkey = '{acme}:z'",
        "kind = 'expiry'\npattern = '{acme}:*'",
        "kind = 'list'\npush = 'left'\nkey = 'duly:x'",
    ] {
        runner.write(
            "spy/handler.toml",
            format!("name = 'spy'\ncomponent = {:?}\n[[sources]]\n{source}", component("probe")),
        );
        assert_says(runner.refused(&["deploy", "spy"]), &["belongs to"]);
    }

    // A pattern that covers everything hears only the tenant's own keys.
    runner.deploy("ear", "[config]\nsteps = '[]'\n[[sources]]\nkind = 'expiry'\npattern = '*'");
    for key in ["{acme}:brief", "duly:brief", "brief"] {
        world.redis.run(&format!("SET {key} 1 PX 1000"));
    }
    runner.until_done("ear", 1);
    assert_eq!(runner.json(&["jobs", "ear"])["jobs"][0]["payload"], "brief");

    // Another runner registers a tenant, and then nobody has acme in their file any more.
    let alone = World::without_database().config(Some(world.redis.port), None);
    drop(Setup::with_config(&format!("{alone}[tenants.late]")).serve());
    runner.reload(&alone);
    for key in [theirs, "{late}:k"] {
        assert_says(runner.probe_error("probe", set(key)), &["another tenant"]);
    }
    assert_says(
        runner.reload(&format!("{alone}[tenants.heir]\nkey-prefix = '{{acme}}:'")),
        &["recorded for tenant acme"],
    );
}

#[test]
fn two_tenants_with_one_prefix_are_refused_at_start() {
    let setup =
        Setup::with_config("[tenants.a]\nkey-prefix = 'x:'\n[tenants.b]\nkey-prefix = 'x:'");
    assert_says(setup.refused(&["serve"]), &["tenants a and b have the same `key-prefix`"]);
}

#[test]
fn a_token_opens_its_scope_in_its_tenant_and_nothing_else() {
    let world = world("");
    let runner = world.runner();
    runner.of("zeta").deploy("probe", "");
    runner.of("acme").deploy("probe", "");
    let id = runner.enqueue("probe?in=1h", "");
    let routes = [
        ("POST queues/probe/jobs", "enqueue"),
        ("POST queues/probe/bulk", "enqueue"),
        ("GET status", "read"),
        ("GET queues/probe/jobs", "read"),
        (&format!("GET jobs/{id}"), "read"),
        ("GET handlers", "read deploy"),
        ("GET handlers/probe/versions", "read deploy"),
        ("GET handlers/probe/config", "read deploy"),
        ("PUT handlers/probe", "deploy"),
        ("POST handlers/probe/rollback", "deploy"),
        ("DELETE handlers/none", "deploy"),
        ("POST handlers/probe/promote", "deploy"),
        ("PUT handlers/probe/config/k", "deploy"),
        ("DELETE handlers/probe/config/k", "deploy"),
        ("POST queues/probe/pause", ""),
        ("POST queues/probe/resume", ""),
        ("POST queues/probe/jobs/retry?state=dead", ""),
        (&format!("POST jobs/{id}/retry"), ""),
    ];

    for scope in ["enqueue", "read", "deploy", ""] {
        let token =
            token(&runner, "acme", &["--scope", scope][..if scope.is_empty() { 0 } else { 2 }]);
        let ask = |tenant: &str, route: &str| {
            let (method, path) = route.split_once(' ').unwrap();
            runner.of(tenant).http_as(&token, method, path, b"")
        };
        for (route, open_to) in routes {
            let status = ask("acme", route).0;
            assert_eq!(
                (status == 401, status == 403),
                (false, !open_to.contains(scope)),
                "{route} for {scope:?}"
            );
            assert_eq!(ask("zeta", route).0, 401, "{route}");
            assert_eq!(ask("zeta", route), ask("nobody", route), "{route}");
        }
        for route in [
            "GET tokens",
            "POST tokens",
            "DELETE tokens/0",
            "GET /v1/status",
            "DELETE /v1/tenants/acme",
        ] {
            assert_eq!(ask("acme", route).0, 401, "{route}");
        }
    }
}

#[test]
fn a_token_is_stored_hashed_and_ends_by_expiry_or_revocation() {
    let world = world("");
    let (runner, other) = (world.runner(), world.runner());
    let [brief, lasting] =
        [["--expires-in", "2s"], ["--name", "web"]].map(|options| token(&runner, "acme", &options));
    let status = |token: &str| other.of("acme").http_as(token, "GET", "status", b"").0;
    assert_eq!(status(&lasting), 200);
    eventually(|| status(&brief), 401);

    let listed = runner.json(&["token", "list", "--tenant", "acme"]);
    let stored = world.redis.ask::<Vec<String>>("HGETALL duly:{acme}:acme:tokens").concat();
    let all = format!("{listed}{stored}{}", runner.process.log());
    assert!(stored.contains("web") && !all.contains(&lasting[5..]) && !all.contains(&runner.token));

    runner.duly(&[
        "token",
        "revoke",
        listed["tokens"][1]["id"].as_str().unwrap(),
        "--tenant",
        "acme",
    ]);
    assert_eq!(status(&lasting), 401);
}

#[test]
fn a_password_is_rotated_under_load_and_a_bad_file_changes_nothing() {
    let world = World::new(Engine::MySql);
    world.unpaid_orders(1);
    let runner = world.probe();
    let restock = json!({ "execute": ["UPDATE stock SET quantity = quantity + 2", []] });
    let jobs = vec![json!({ "payload": json!([restock, { "gate": "go" }]).to_string() }); 50];
    runner.enqueue_all("probe", jobs.clone());
    eventually(|| runner.counts("probe")[1], 50);

    assert_says(
        runner.reload("[tenants.default]\ndatabse = 'mysql://u:swordfish@db'"),
        &["stays in force", "line 2"],
    );
    assert_says(
        runner.reload(&format!("concurrency = 1\n{}", world.config(None, None))),
        &["`concurrency`", "restart"],
    );
    world.db().admin("ALTER USER shop@'127.0.0.1' IDENTIFIED BY 'swordfish'");
    let rotated = world.config(None, None).replace("hunter2", "swordfish");
    assert_says(runner.reload(&format!("{rotated}[tenants.acme]")), &["is reloaded"]);
    runner.enqueue_all("probe", jobs);
    world.redis.run("SET go 1");

    runner.until_done("probe", 100);
    assert_eq!(world.db().admin("SELECT quantity FROM shop.stock"), ["210"]);
    runner.of("acme").deploy("probe", "");
    runner.probe("probe", json!([]));
    assert!(!runner.process.log().contains("swordfish"));
}

#[test]
fn a_removed_tenant_finishes_its_attempts_keeps_its_jobs_and_can_be_purged() {
    let world = world("");
    let runner = world.probe();
    runner.probe("probe", set("k"));
    runner.of("acme").deploy_file("other", &component("send-message"), "");
    runner.deploy("probe", "");
    token(&runner, "acme", &[]);
    let running =
        runner.enqueue("probe", json!([{ "gate": "go" }, { "write": ["SET", "finished", "1"] }]));
    runner.enqueue("probe?in=1h", "");
    runner.job_when(&running, "running");
    assert_says(runner.refused(&["purge-tenant", "acme", "--yes"]), &["still served"]);
    let (with, without) =
        (world.config(None, None), world.config(None, None).replace("[tenants.acme]", ""));

    runner.reload(&without);
    assert_eq!(runner.http("GET", "status", "").0, 404);
    world.redis.run("SET {acme}:go 1");
    eventually(|| world.redis.ask::<bool>("EXISTS {acme}:finished"), true);
    runner.reload(&with);
    assert_eq!(runner.counts("probe"), [1, 0, 0, 1]);

    runner.reload(&without);
    assert_says(runner.refused(&["purge-tenant", "acme"]), &["--yes"]);
    runner.duly(&["purge-tenant", "acme", "--yes"]);
    assert_eq!(world.redis.ask::<Vec<String>>("KEYS *acme*"), [""; 0]);
    assert_eq!(world.redis.ask::<Vec<String>>("KEYS duly:component:*").len(), 1);
    assert_eq!(
        runner.of("default").probe("probe", json!([{ "read": ["GET", "k"] }])),
        json!(["mine"])
    );
}

#[test]
fn a_refused_reload_or_a_try_takes_no_keys_from_anyone() {
    let world = World::without_database();
    let runner = world.probe();
    let draft = format!("{}[tenants.x]\nkey-prefix = 'order:'\n", world.config(None, None));

    assert_says(
        runner.reload(&format!("{draft}database = 'mysq://a'")),
        &["stays in force", "tenant x"],
    );
    Setup::with_config(&draft).duly(&[
        "try",
        component("probe").to_str().unwrap(),
        "[]",
        "--tenant",
        "x",
    ]);

    assert_eq!(world.redis.ask::<Vec<String>>("HVALS duly:prefixes"), ["default"]);
    runner.probe("probe", set("order:1"));
}
