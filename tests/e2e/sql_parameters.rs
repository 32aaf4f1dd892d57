//! A parameter means what the handler meant, whatever type the server expects in its place.

use serde_json::{Value, json};

use crate::support::*;

/// What one statement with one parameter gives: its first cell, or else the refusal.
fn cell(runner: &Runner, sql: &str, param: &Value) -> Value {
    let seen = runner.probe("probe", json!([{ "try": { "query": [sql, [param]] } }, "rollback"]));
    seen[0].get("error").unwrap_or(&seen[0]["rows"][0][0]).clone()
}

#[test]
fn postgres_gets_each_kind_in_the_form_of_the_type_that_it_inferred() {
    let world = World::new(Engine::Postgres);
    world.db().run("CREATE DOMAIN flag AS SMALLINT");
    let runner = world.probe();
    let cast = |kind: &str, param| cell(&runner, &format!("SELECT ?::{kind}::text"), param);
    let (real, decimal) = (|it| json!({ "real": it }), |it| json!({ "decimal": it }));
    #[rustfmt::skip]
    let exact = [
        (json!(true), "boolean text varchar json jsonb", "true"),
        (json!(false), "boolean text jsonb", "false"),
        (json!(true), "smallint int bigint numeric real float8 bit flag", "1"),
        (json!(1), "boolean", "true"),
        (json!(-7), "int numeric float8 text jsonb", "-7"),
        (json!(20270131), "date", "2027-01-31"),
        (json!(3.0), "int numeric text", "3"),
        (json!(19.9), "numeric float8 text jsonb", "19.9"),
        (real("inf"), "real float8 numeric text", "Infinity"),
        (real("-inf"), "float8 text", "-Infinity"),
        (real("NaN"), "float8 numeric text", "NaN"),
        (decimal("10.00"), "int flag float8", "10"),
        (decimal("10.50"), "numeric text jsonb", "10.50"),
        (json!([195, 169]), "text", "é"),
        (json!(r"\x41"), "bytea", r"\x5c783431"),
    ];
    for (param, kinds, printed) in &exact {
        kinds
            .split(' ')
            .for_each(|kind| assert_eq!(cast(kind, param), *printed, "{param} as {kind}"));
    }
    let refused = [
        (json!(2), "boolean", "invalid input"),
        (json!(true), "interval", "invalid input"),
        (decimal("10.50"), "int", "invalid input"),
        (real("inf"), "jsonb", "invalid input"),
        (json!([255]), "text", "invalid byte sequence"),
        (json!(1801010101), "timestamp", "to_timestamp"),
    ];
    for (param, kind, cause) in &refused {
        assert_says(cast(kind, param), &[cause]);
    }
}

#[test]
fn postgres_takes_a_value_for_text_only_where_the_statement_needs_text() {
    let world = World::new(Engine::Postgres);
    let runner = world.probe();
    let many = format!("SELECT '7'::text IN (?{})", ", ?".repeat(19));
    let cases = [
        ("SELECT GREATEST(?, ?)", json!([10, 9]), json!(10)),
        ("SELECT GREATEST(?, ?)", json!(["10", "9"]), json!("9")),
        ("SELECT GREATEST(?, ?, ?)", json!([10.5, null, 9]), json!(10.5)),
        ("SELECT ? >= ?", json!([5_000_000_000_i64, 6]), json!(true)),
        ("SELECT '7'::text = ? AND ? >= ?", json!([7, 100, 25]), json!(true)),
        ("SELECT min(n) FROM (VALUES (?), (?), (?)) v (n)", json!([10, 9, 100]), json!(9)),
        ("SELECT CASE WHEN true THEN ? ELSE ? END", json!([false, true]), json!(false)),
        ("SELECT CASE WHEN false THEN ? ELSE ? END", json!([0, "none"]), json!("none")),
        ("SELECT substring('abcd', ?, ?)", json!([2, 2]), json!("bc")),
        ("SELECT '[7, 8]'::jsonb ->> ?", json!([1]), json!("8")),
        ("SELECT ? || ?", json!([1, 2]), json!("12")),
        ("SELECT (5 / ?)::float8", json!([{ "decimal": "2.0" }]), json!(2.5)),
        ("SELECT 5 / ?", json!([2.0]), json!(2.5)),
        (&many, Value::from_iter(0..20), json!(true)),
    ];

    // All in one transaction, and each a second time from the cache.
    let cases = Vec::from_iter(cases.iter().chain(&cases));
    let steps =
        Value::from_iter(cases.iter().map(|(sql, with, _)| json!({ "query": [sql, with] })));
    let seen = runner.probe("probe", steps);

    for (index, (sql, params, expected)) in cases.into_iter().enumerate() {
        assert_eq!(seen[index]["rows"][0][0], *expected, "{sql} with {params}");
    }
    let field = r#"'{"n": 5}'::jsonb ->> 'n'"#;
    for order in ["{} > ?", "? <= {}", "{} BETWEEN ? AND '9'"] {
        let sql = format!("SELECT {}", order.replace("{}", field));
        assert_says(cell(&runner, &sql, &json!(10)), &["compared as text"]);
        assert_eq!(cell(&runner, &sql, &json!("10")), true);
    }
    assert_eq!(cell(&runner, &format!("SELECT {field} <> ?"), &json!(10)), true);
}

#[test]
fn the_same_holds_behind_pgbouncer() {
    behind_pgbouncer(postgres_gets_each_kind_in_the_form_of_the_type_that_it_inferred);
    behind_pgbouncer(postgres_takes_a_value_for_text_only_where_the_statement_needs_text);
}

crate::on_each_engine!(a_boolean_matches_and_makes_a_json_boolean);

fn a_boolean_matches_and_makes_a_json_boolean(engine: Engine) {
    let (matches, makes) = match engine {
        Engine::MySql => ("JSON_CONTAINS('[true]', JSON_ARRAY(?))", "JSON_ARRAY(?)"),
        Engine::Postgres => {
            (r#"('{"paid": true}'::jsonb->>'paid' = ?)::int"#, "jsonb_set('[0]', '{0}', ?)")
        }
        // Its own TRUE is the number 1.
        Engine::Sqlite => {
            (r#"'{"paid": true}'->>'paid' = ?"#, "json_array(json(iif(?, 'true', 'false')))")
        }
    };
    let world = World::new(engine);
    let runner = world.probe();
    for paid in [true, false] {
        assert_eq!(cell(&runner, &format!("SELECT {matches}"), &json!(paid)), u8::from(paid));
        assert_eq!(cell(&runner, &format!("SELECT {makes}"), &json!(paid)), format!("[{paid}]"));
    }
    if engine == Engine::MySql {
        assert_eq!(cell(&runner, "SELECT 5--? + 1", &json!(true)), 7);
    }
    let insert =
        json!({ "execute": ["INSERT INTO stock VALUES (?, ?), (?, ?)", [true, 7, 2, false]] });
    runner.probe("probe", json!([insert]));
    assert_eq!(world.db().run("SELECT * FROM stock ORDER BY 1"), ["1 7", "2 0"]);

    let tiny = format!("0.{}1", "0".repeat(400));
    let seen = cell(&runner, "SELECT ?", &json!({ "decimal": tiny }));
    assert_says(seen, &[if engine == Engine::MySql { "over 65 digits" } else { &tiny }]);
}
