//! Which of a table's rows are due, and what `status` says of those that never will be.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::*;

crate::on_each_engine!(
    a_due_column_of_any_type_runs_no_row_early,
    a_bad_id_is_named,
    due_rows_count_toward_the_backlog,
);

fn source(table: &str, more: &str) -> String {
    format!("[[sources]]\nkind = 'table'\ntable = '{table}'\n{more}\n")
}

/// Waits until the error of the queue's nth source has all these parts, or is none if there are none.
#[track_caller]
fn until_reported(runner: &Runner, source: usize, parts: &[&str]) {
    let unexpected = || {
        let error = runner.queue("probe")["sources"][source]["error"].as_str().map(String::from);
        match &error {
            Some(text) if !parts.is_empty() && parts.iter().all(|part| text.contains(part)) => None,
            None if parts.is_empty() => None,
            _ => Some(format!("{error:?} in place of {parts:?}")),
        }
    };
    eventually(unexpected, None);
}

/// A time this many minutes from now, in each form that a text column may hold.
fn forms(engine: Engine, minutes: i64) -> Vec<String> {
    let time = Timestamp::now() + SignedDuration::from_mins(minutes);
    let at = |minutes_east, format: &str| {
        (time + SignedDuration::from_mins(minutes_east)).strftime(format).to_string()
    };
    vec![
        time.as_second().to_string(),
        format!("{}.25", time.as_second()),
        at(if engine == Engine::Sqlite { 0 } else { 480 }, "%F %T"),
        at(0, "%FT%T.123Z"),
        at(-300, "%FT%T-05:00"),
        at(660, "%FT%T+1100"),
        at(180, "%F %T+03"),
        at(330, "%FT%R+05:30"),
    ]
}

fn a_due_column_of_any_type_runs_no_row_early(engine: Engine) {
    let world = World::new(engine);
    let runner = world.runner();
    let (past, future) = (forms(engine, -10), forms(engine, 10));
    let strings = |values: &[&str]| Vec::from_iter(values.iter().map(|it| it.to_string()));
    let units = [
        format!("{}000", past[0]),
        format!("{}000000", past[0]),
        "20990131".into(),
        "47000".into(),
    ];
    let words =
        strings(&["soon", "", "12:30", "2020-13-01", "31/01/2099", "1e", "2020-01-01 25:00"]);

    // A column's type, and values that are due, that are not yet, and that are no times.
    let texts = (
        [&past[..], &strings(&["0", "2020-02-29"])].concat(),
        &future[..],
        [&units[..], &words].concat(),
    );
    let numbers = (vec![past[0].clone(), "0".into()], &future[..1], units.to_vec());
    let times = (past[2..3].to_vec(), &future[2..3], Vec::new());
    let dates = (strings(&["2020-01-01"]), &strings(&["2099-01-01"])[..], Vec::new());
    let clocks = (Vec::new(), &[][..], strings(&["00:00:01"]));
    let bytes = if engine == Engine::Postgres { "BYTEA" } else { "BLOB" };
    let columns = [
        ("VARCHAR(40)", &texts),
        ("CHAR(40)", &texts),
        (bytes, &texts),
        ("BIGINT", &numbers),
        ("DECIMAL(30, 3)", &numbers),
        ("DOUBLE PRECISION", &numbers),
        ("TIMESTAMP NULL", &times),
        ("DATE", &dates),
        ("TIME", &clocks),
    ];

    let (mut manifest, mut jobs) = (String::new(), 0);
    for (n, (kind, (due, early, wrong))) in columns.into_iter().enumerate() {
        let values = wrong.iter().chain(*early).chain(due).map(|value| format!("'{value}'"));
        let rows =
            values.chain(["NULL".into()]).enumerate().map(|(id, at)| format!("({id}, '[]', {at})"));
        world.db().run(&format!(
            "CREATE TABLE t{n} (id INT PRIMARY KEY, message TEXT, at {kind}); \
             INSERT INTO t{n} VALUES {}",
            Vec::from_iter(rows).join(", ")
        ));
        manifest += &source(&format!("t{n}"), "due-column = 'at'");
        jobs += due.len() as u64 + 1;
    }

    runner.deploy("probe", &manifest);

    for (n, (kind, (due, early, wrong))) in columns.into_iter().enumerate() {
        // One import takes all that it finds due.
        let kept = wrong.len() + early.len();
        let ids = || world.db().run(&format!("SELECT id FROM t{n} ORDER BY id"));
        let left = until(kind, || Some(ids()).filter(|ids| ids.len() <= kept + due.len()));
        assert_eq!(left, Vec::from_iter((0..kept).map(|id| id.to_string())), "{kind}");
        match wrong.len() {
            0 => until_reported(&runner, n, &[]),
            rows => {
                until_reported(&runner, n, &["`due-column` at", &format!("in {rows} rows"), "id 0"])
            }
        }
    }
    until_reported(&runner, 0, &["milliseconds"]);
    runner.until_done("probe", jobs);
}

fn a_bad_id_is_named(engine: Engine) {
    let world = World::new(engine);
    let twins = vec!["(42, '[]')"; 600].join(", ");
    world.db().run(&format!(
        "CREATE TABLE queue (serial_no INT, message TEXT); INSERT INTO queue VALUES {twins}"
    ));
    let runner = world.runner();
    runner.deploy("probe", &source("queue", "id-column = 'serial_no'"));

    until_reported(&runner, 0, &["serial_no", "not unique", "id 42"]);
    assert_eq!(world.db().one("SELECT COUNT(*) FROM queue"), "600");

    world.db().run("DELETE FROM queue");
    until_reported(&runner, 0, &[]);
    world.db().run("INSERT INTO queue VALUES (NULL, '[]'), (1, '[]')");
    runner.until_done("probe", 1);
    until_reported(&runner, 0, &["serial_no is NULL in 1 rows"]);
}

fn due_rows_count_toward_the_backlog(engine: Engine) {
    let world = World::new(engine);
    world.db().run("CREATE TABLE queue (id INT PRIMARY KEY, message TEXT, at BIGINT)");
    let runner = world.runner();
    runner.deploy("probe", &source("queue", "due-column = 'at'"));
    runner.duly(&["pause", "probe"]);

    let rows = Vec::from_iter((1..=300).map(|id| format!("({id}, '[]', 0)"))).join(", ");
    world.db().run(&format!("INSERT INTO queue VALUES {rows}, (0, '[]', 9999999999)"));

    let queue = runner.queue("probe");
    assert_eq!([&queue["due"], &queue["sources"][0]["backlog"]], [300, 301]);
    let metrics = runner.http("GET", "/metrics", "").1;
    assert!(
        metrics.lines().any(|line| line.starts_with("duly_jobs_due{") && line.ends_with(" 300"))
    );
    let charted =
        || runner.api("GET", "history", "")["total"]["backlog"].as_array()?.last().cloned();
    eventually(charted, Some(json!(300)));
}
