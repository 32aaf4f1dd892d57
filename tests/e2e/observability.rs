//! What someone on call can see: metrics, charts, error groups, runners, traces and logs.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// The value of one series of the default tenant's `probe` queue.
fn metric(runner: &Runner, name: &str, labels: &str) -> f64 {
    let (_, text) = runner.http("GET", "/metrics", "");
    let mut lines = text.lines().filter(|line| {
        line.starts_with(&format!("{name}{{"))
            && [labels, r#"queue="probe""#, r#"tenant="default""#]
                .iter()
                .all(|it| line.contains(it))
    });
    let line = lines.next().unwrap_or_else(|| panic!("no {name} {labels} in: {text}"));
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn metrics_count_outcomes_and_backlog_and_pass_promtool() {
    let world = World::without_database().with_tenant("[tenants.acme]");
    let runner = world.runner();
    runner.of("acme").deploy("secret-plan", "");
    let source = "[[sources]]\nkind = 'sorted-set'\nkey = \"du\\\"e\"";
    runner.of("default").deploy("probe", &format!("attempts = 2\nbackoff = '1ms'\n{source}"));
    runner.probe("probe", json!([]));
    runner.probe_error("probe", json!([{ "retry": ["no", null] }]));
    runner.enqueue("probe", json!([{ "snooze": ["later", 3_600_000] }]));

    for outcome in ["done", "failed", "dead", "deferred"] {
        eventually(|| metric(&runner, "duly_attempts_total", outcome), 1.0);
    }
    assert_eq!(metric(&runner, "duly_run_seconds_count", ""), 3.0);
    assert_eq!(metric(&runner, "duly_lateness_seconds_bucket", r#"le="60""#), 3.0);

    runner.duly(&["pause", "probe"]);
    let an_hour_ago = world.redis.now_ms() / 1000 - 3600;
    runner.enqueue("probe?priority=5", "[]");
    runner.enqueue(&format!("probe?at={}", an_hour_ago + 1800), "[]");
    world.redis.run(&format!("ZADD du\"e {an_hour_ago} [] 0 at-once 9000000000 later"));
    let gauges = ["jobs_waiting", "jobs_due", "jobs_dead", "source_backlog", "queue_paused"];
    eventually(
        || gauges.map(|it| metric(&runner, &format!("duly_{it}"), "")),
        [3., 4., 1., 3., 1.],
    );
    assert!((3600.0..3800.0).contains(&metric(&runner, "duly_oldest_due_seconds", "")));

    let (_, all) = runner.http("GET", "/metrics", "");
    let file = std::fs::File::open(runner.write("metrics", &all)).unwrap();
    output(Command::new("promtool").args(["check", "metrics"]).stdin(file));
    assert_says(all, &["secret-plan", r#"duly_redis_up{tenant="acme"} 1"#]);
    let token = runner.duly(&["token", "create", "--scope", "read"]);
    let (status, own) = runner.http_as(&token, "GET", "metrics", b"");
    assert!(status == 200 && own.contains("duly_attempts_total") && !own.contains("acme"), "{own}");
    assert_eq!(runner.http_as(&token, "GET", "/metrics", b"").0, 401);
}

#[test]
fn a_job_whose_write_is_refused_counts_as_dead() {
    let world = World::without_database();
    let runner = world.probe();
    runner
        .probe_error("probe", json!([{ "write": ["SET", "a", "x"] }, { "write": ["INCR", "a"] }]));
    eventually(|| ["dead", "done"].map(|it| metric(&runner, "duly_attempts_total", it)), [1., 0.]);
}

#[test]
fn lateness_is_from_the_time_that_this_attempt_was_due() {
    let world = World::without_database();
    let runner = world.runner();
    runner.deploy("probe", "backoff = '1ms'");
    let an_hour_ago = world.redis.now_ms() / 1000 - 3700;

    runner.enqueue(
        &format!("probe?at={an_hour_ago}"),
        json!([{ "on": [1, { "retry": ["no", null] }] }]),
    );
    runner.enqueue("probe?at=0", "[]");
    runner.until_done("probe", 2);
    eventually(|| metric(&runner, "duly_attempts_total", "done"), 2.0);
    let within = |seconds| metric(&runner, "duly_lateness_seconds_bucket", seconds);
    assert_eq!([r#"le="60""#, r#"le="3600""#, r#"le="+Inf""#].map(within), [1.0, 1.0, 2.0]);
}

#[test]
fn a_job_counts_as_in_doubt_until_it_is_settled() {
    let mut world = World::new(Engine::Postgres).with_lease("1s");
    let proxy = Proxy::to(world.db().port);
    let runner = world.runner_via(None, Some(proxy.port));
    runner.deploy("probe", "");
    let commit = proxy.trap(At::ReplyTo("COMMIT;".into()), Then::Hold);
    runner.enqueue("probe", json!([{ "query": ["SELECT 1", []] }]));
    commit.wait();
    assert_eq!(runner.queue("probe")["running"], 1);

    world.db_mut().stop();
    proxy.cut_all();
    eventually(|| metric(&runner, "duly_jobs_in_doubt", ""), 1.0);
    eventually(
        || runner.http("GET", "/metrics", "").1.contains("database_up{tenant=\"default\"} 0"),
        true,
    );
    world.db_mut().restart();
    runner.until_done("probe", 1);
    assert_eq!(runner.queue("probe")["in_doubt"], 0);
}

#[test]
fn charts_sum_the_whole_fleet_and_carry_a_backlog_forward() {
    let world = World::without_database();
    let (runner, other) = (world.probe(), world.runner());
    let jobs = (0..500).map(|n| if n < 20 { r#"[{"fatal": "no"}]"# } else { "[]" });
    runner.enqueue_all("probe", jobs.map(|payload| json!({ "payload": payload })));
    let sums = || {
        let history = other.api("GET", "history?queue=probe", "");
        assert_eq!(history["total"], history["queues"]["probe"]);
        let rates = |name: &str| history["total"][name].as_array().unwrap().clone();
        assert_eq!(rates("lateness_ms").len(), 150);
        ["done", "failed"]
            .map(|it| rates(it).iter().map(|it| it.as_f64().unwrap() * 2.0).sum::<f64>())
    };
    eventually(sums, [480.0, 20.0]);

    runner.duly(&["pause", "probe"]);
    runner.enqueue_all("probe", vec![json!({ "payload": "[]" }); 7]);
    let backlog = |range: &str, last: usize| {
        let history = other.api("GET", &format!("history?range={range}"), "");
        let points = history["total"]["backlog"].as_array().unwrap();
        Vec::from_iter(points.iter().rev().take(last).map(|it| it.as_u64().unwrap()))
    };
    eventually(|| backlog("5m", 3), [7, 7, 7]);
    assert!(backlog("24h", 1)[0] >= 7 && backlog("1h", 999).len() == 120);
    assert_eq!(other.http("GET", "history?queue=nope", "").0, 404);
}

#[test]
fn dead_letters_are_grouped_by_error_and_a_group_is_mended_at_once() {
    let world = World::without_database();
    let runner = world.probe();
    let dying = |error: String| json!({ "payload": json!([{ "fatal": error }]).to_string() });
    runner.enqueue_all("probe", (0..1200).map(|n| dying(format!("order A{n} is missing"))));
    runner.enqueue_all("probe", (0..3).map(|_| dying("\x1b[2Jno stock".into())));
    eventually(|| runner.counts("probe"), [0, 0, 1203, 0]);

    let groups = runner.json(&["errors", "probe"])["errors"].clone();
    let [missing, stock] = [0, 1].map(|n| groups[n]["id"].as_str().unwrap());
    assert_eq!(
        json!([groups[0]["pattern"], groups[0]["count"]]),
        json!(["order # is missing", 1200])
    );
    assert_says(runner.duly(&["errors", "probe"]), &["1200", "\\u{1b}["]);
    assert_eq!(
        runner.json(&["jobs", "probe", "--error", stock])["jobs"].as_array().unwrap().len(),
        3
    );

    for selection in ["state=dead".into(), format!("error={missing}")] {
        let purge = format!("queues/probe/jobs/purge?{selection}&limit=100");
        assert_eq!(runner.api("POST", &purge, "")["count"], 100);
    }
    assert_eq!(runner.http("POST", "queues/probe/jobs/purge?state=waiting&limit=1", "").0, 400);
    runner.duly(&["pause", "probe"]);
    assert_eq!(
        runner.duly(&["retry", "--queue", "probe", "--error", missing]),
        "1000 jobs retried"
    );
    assert_eq!(runner.duly(&["purge", "--queue", "probe", "--error", stock]), "3 jobs purged");
    assert_eq!(runner.counts("probe"), [1000, 0, 0, 0]);
    assert_eq!(runner.duly(&["errors", "probe"]), "No dead letters.");
    assert_says(
        runner.refused(&["purge", "--queue", "probe", "--error", stock]),
        &["no error group"],
    );
}

#[test]
fn a_key_finds_its_jobs_in_every_state_and_queue() {
    let world = World::without_database();
    let runner = world.probe();
    runner.deploy("other", "");
    runner.job_when(&runner.enqueue("probe?key=k", "[]"), "done");
    runner.job_when(&runner.enqueue("probe?key=k", json!([{ "fatal": "no" }])), "dead");
    runner.job_when(&runner.enqueue("probe?key=k", json!([{ "gate": "open" }])), "running");
    runner.enqueue("probe?key=k&in=1h", "[]");
    runner.enqueue("other?key=k&in=1h", "[]");
    runner.enqueue("other?key=kk&in=1h", "[]");

    let found = runner.api("GET", "jobs?key=k", "");
    let place = |job: &Value| format!("{} {}", job["queue"], job["state"]).replace('"', "");
    assert_eq!(
        Vec::from_iter(found["jobs"].as_array().unwrap().iter().map(place)),
        ["other waiting", "probe waiting", "probe running", "probe dead", "probe done"]
    );
}

#[test]
fn runners_are_listed_until_they_stop_or_go_silent() {
    let world = World::without_database();
    let (runner, stopped, killed) = (world.runner(), world.runner(), world.runner());
    let alive = || runner.json(&["runners"])["runners"].as_array().unwrap().len();
    eventually(alive, 3);
    assert_says(runner.duly(&["runners"]), &["serving", "0 of 256"]);
    stopped.process.signal(Signal::TERM);
    eventually(alive, 2);
    killed.process.signal(Signal::KILL);
    let silent_since = std::time::Instant::now();
    eventually(alive, 1);
    assert_within(10 * SECOND, silent_since);
    assert_eq!(world.redis.ask::<u32>("HLEN duly:runners"), 1);
}

#[test]
fn a_trace_reaches_follow_ups_of_follow_ups() {
    let world = World::without_database();
    let mut runner = world.probe();
    let follow_up =
        |steps: Value| json!([{ "enqueue": { "queue": "probe", "payload": steps.to_string() } }]);
    let steps = follow_up(follow_up(json!([]))).to_string();
    let traced = |runner: &Runner| {
        let done = runner.json(&["jobs", "probe", "--state", "done"]);
        let jobs = done["jobs"].as_array().unwrap().iter();
        jobs.filter(|job| job["metadata"] != json!({}))
            .map(|job| job["metadata"].clone())
            .collect::<Vec<_>>()
    };

    for (parent, done) in [("00-nonsense", 3), (PARENT, 6)] {
        runner.setup.environment =
            vec![("TRACEPARENT".into(), parent.into()), ("TRACESTATE".into(), "shop=1".into())];
        runner.duly(&["enqueue", "probe", &steps]);
        runner.until_done("probe", done);
    }
    assert_eq!(traced(&runner), vec![json!({ "traceparent": PARENT, "tracestate": "shop=1" }); 3]);
}
