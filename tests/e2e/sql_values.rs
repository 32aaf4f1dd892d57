//! Every ordinary column type reads, and writes back, exactly.

use serde_json::{Value, json};

use crate::support::*;

/// A column's type, a literal, and the value that a handler reads.
type Case = (&'static str, &'static str, Value);

fn decimal(digits: &str) -> Value {
    json!({ "decimal": digits })
}

/// The application inserts each literal. A handler reads it and writes it to a second row, and the
/// server must then print both rows alike.
fn round_trip(world: &World, as_text: &str, cases: &[Case]) -> Runner {
    let runner = world.probe();
    let mut application = world.db().session();
    for (number, (kind, literal, expected)) in cases.iter().enumerate() {
        let table = format!("t{number}");
        application.run(&format!(
            "CREATE TABLE {table} (id INT, v {kind}); INSERT INTO {table} VALUES (1, {literal})"
        ));
        let insert = |id: u32, value: &Value| {
            json!({
                "execute": [format!("INSERT INTO {table} VALUES (?, ?)"), [id, value]],
            })
        };
        let read = json!({ "query": [format!("SELECT v FROM {table} ORDER BY id"), []] });

        let seen =
            runner.probe("probe", json!([insert(2, expected), insert(3, &Value::Null), read]));

        assert_eq!(seen[2]["rows"], json!([[expected], [expected], [null]]), "{kind} {literal}");
        let printed = application.run(&format!("SELECT {as_text} FROM {table} WHERE id < 3"));
        assert_eq!(printed[0], printed[1], "{kind} {literal}");
    }
    runner
}

fn row(runner: &Runner, sql: &str, params: Value) -> Value {
    runner.probe("probe", json!([{ "query": [sql, params] }]))[0]["rows"][0].clone()
}

#[test]
fn mysql() {
    let world = World::new(Engine::MySql);
    // As old schemas need, for their zero dates.
    world.db().admin("SET GLOBAL sql_mode = 'STRICT_TRANS_TABLES'");
    let money = "12345678901234567890.0123456789";
    #[rustfmt::skip]
    let runner = round_trip(&world, "HEX(CONCAT(v))", &[
        ("TINYINT(1)", "-5", json!(-5)),
        ("TINYINT(1) UNSIGNED", "200", json!(200)),
        ("BOOLEAN", "TRUE", json!(1)),
        ("SMALLINT", "-32768", json!(-32768)),
        ("MEDIUMINT", "-8388608", json!(-8388608)),
        ("INT UNSIGNED ZEROFILL", "4294967295", json!(4294967295u32)),
        ("BIGINT", "-9223372036854775808", json!(i64::MIN)),
        ("BIGINT UNSIGNED", "18446744073709551615", decimal("18446744073709551615")),
        ("DECIMAL(30,10)", money, decimal(money)),
        ("DECIMAL(10,2) UNSIGNED", "0.10", decimal("0.10")),
        ("FLOAT", "0.1", json!(0.1)),
        ("FLOAT(10,2)", "19.99", json!(19.99)),
        ("DOUBLE", "1.7976931348623157e308", json!(f64::MAX)),
        ("BIT(1)", "1", json!(1)),
        ("BIT(12)", "b'101000000001'", json!(2561)),
        ("BIT(64)", "18446744073709551615", decimal("18446744073709551615")),
        ("YEAR", "2027", json!(2027)),
        ("DATE", "'2027-01-31'", json!("2027-01-31")),
        ("DATE", "'0000-00-00'", json!("0000-00-00")),
        ("DATETIME", "'2027-01-31 00:00:00'", json!("2027-01-31 00:00:00")),
        ("DATETIME", "'0000-00-00 00:00:00'", json!("0000-00-00 00:00:00")),
        ("DATETIME(6)", "'2027-01-31 18:05:00.000123'", json!("2027-01-31 18:05:00.000123")),
        ("TIMESTAMP NULL", "'2027-01-31 18:05:00'", json!("2027-01-31 18:05:00")),
        ("TIME", "'-100:00:00'", json!("-100:00:00")),
        ("TIME", "'00:00:00'", json!("00:00:00")),
        ("TIME(6)", "'838:59:58.5'", json!("838:59:58.500000")),
        ("JSON", r#"'{"a": [1, "é"]}'"#, json!(r#"{"a": [1, "é"]}"#)),
        ("ENUM('unpaid', 'paid')", "'paid'", json!("paid")),
        ("SET('a', 'b', 'c')", "'a,c'", json!("a,c")),
        ("CHAR(8)", "''", json!("")),
        ("VARCHAR(20)", "'订单 🛒'", json!("订单 🛒")),
        ("VARCHAR(20) COLLATE utf8mb4_bin", "'Straße'", json!("Straße")),
        ("VARCHAR(20) CHARACTER SET latin1", "'café'", json!("café")),
        ("TEXT CHARACTER SET gbk", "'订单'", json!("订单")),
        ("BINARY(3)", "x'00ff10'", json!([0, 255, 16])),
        ("BLOB", "'abc'", json!([97, 98, 99])),
    ]);

    let computed = runner.probe(
        "probe",
        json!([{ "try": { "query": ["SELECT MAX(v) AS most FROM t13", []] } }, "rollback"]),
    );
    assert!(
        computed[0]["rows"] == json!([[1]]) || computed.to_string().contains("most + 0"),
        "{computed}"
    );
    world.db().run("INSERT INTO stock VALUES (1, 3), (2, 4)");
    assert_eq!(
        row(&runner, "SELECT SUM(quantity), COUNT(*), 0 || 1, NULL FROM stock", json!([])),
        json!([decimal("7"), 2, 1, null])
    );
    assert_eq!(
        row(
            &runner,
            "SELECT v + ? = 12345678901234567890.0123456790 FROM t8",
            json!([decimal("0.0000000001")])
        ),
        json!([1])
    );
    assert_says(
        runner.probe_error("probe", json!([{ "query": ["SELECT ?", [decimal("1,50")]] }])),
        &["not a decimal"],
    );
}

#[test]
fn pgbouncer() {
    behind_pgbouncer(postgres);
}

#[test]
fn postgres() {
    let world = World::new(Engine::Postgres);
    world.db().run(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (a INT, b TEXT); \
         CREATE DOMAIN price AS NUMERIC(10,2); CREATE DOMAIN blob AS BYTEA",
    );
    let money = "12345678901234567890.0123456789";
    #[rustfmt::skip]
    let runner = round_trip(&world, "v::text", &[
        ("BOOLEAN", "true", json!(true)),
        ("SMALLINT", "-32768", json!(-32768)),
        ("INT", "1234", json!(1234)),
        ("BIGINT", "9223372036854775807", json!(i64::MAX)),
        ("NUMERIC(30,10)", money, decimal(money)),
        ("NUMERIC", "'NaN'", json!("NaN")),
        ("price", "19.90", decimal("19.90")),
        ("MONEY", "'1234.50'", json!("$1,234.50")),
        ("REAL", "0.1", json!(0.1)),
        ("DOUBLE PRECISION", "5e-324", json!(5e-324)),
        ("DATE", "'20240101'", json!("2024-01-01")),
        ("TIME", "'18:05:00.5'", json!("18:05:00.5")),
        ("TIMESTAMP", "'2027-01-31 18:05:00.000123'", json!("2027-01-31 18:05:00.000123")),
        ("TIMESTAMP", "'infinity'", json!("infinity")),
        ("TIMESTAMPTZ", "'2027-01-31T10:05:00Z'", json!("2027-01-31 18:05:00+08")),
        ("INTERVAL", "'1 month -100 hours'", json!("1 mon -100:00:00")),
        ("UUID", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", json!("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
        ("JSON", r#"'{"a":  1}'"#, json!(r#"{"a":  1}"#)),
        ("JSONB", r#"'{"a":[1,"é"]}'"#, json!(r#"{"a": [1, "é"]}"#)),
        ("mood", "'glad'", json!("glad")),
        ("pair", "(1, 'a b')", json!(r#"(1,"a b")"#)),
        ("INT[]", "ARRAY[1, NULL]", json!("{1,NULL}")),
        ("INT4RANGE", "'[1,5]'", json!("[1,6)")),
        ("INET", "'192.0.2.1'", json!("192.0.2.1")),
        ("BIT(4)", "B'1010'", json!("1010")),
        ("CHAR(4)", "'ab'", json!("ab  ")),
        ("TEXT", r"'订单 \ 🛒'", json!(r"订单 \ 🛒")),
        ("BYTEA", r"'\x00ff5c'", json!([0, 255, 92])),
        ("blob", r"'\x5c5c'", json!([92, 92])),
    ]);

    // Each parameter takes the type that the server infers, whatever the handler sent.
    let sql = "SELECT substr('abcdef', ?), ? + 1, ?::date, '{\"a\": 1}'::jsonb ?? ?";
    assert_eq!(
        row(&runner, sql, json!([3, "1234", "20240101", "a"])),
        json!(["cdef", 1235, "2024-01-01", true])
    );
    assert_says(
        runner.probe_error("probe", json!([{ "query": ["SELECT ? + 1", [1.5]] }])),
        &["invalid input"],
    );
    assert_eq!(row(&runner, "SELECT (1, 2)", json!([])), json!(["(1,2)"]));
    let many = runner.probe(
        "probe",
        json!([{ "query": ["SELECT n / 4.0::numeric(3,1) FROM generate_series(1, 2500) n", []] }]),
    );
    assert_says(&many[0]["rows"][2499], &["625.0"]);
}

#[test]
fn sqlite() {
    let world = World::new(Engine::Sqlite);
    #[rustfmt::skip]
    let runner = round_trip(&world, "quote(v)", &[
        ("INTEGER", "9223372036854775807", json!(i64::MAX)),
        ("BOOLEAN", "TRUE", json!(1)),
        ("REAL", "0.1", json!(0.1)),
        ("INTEGER", "'a word'", json!("a word")),
        ("TEXT", "'12345678901234567890.0123456789'", json!("12345678901234567890.0123456789")),
        ("DATETIME", "'2027-01-31 18:05:00.000123'", json!("2027-01-31 18:05:00.000123")),
        ("TEXT", "''", json!("")),
        ("BLOB", "x'00ff'", json!([0, 255])),
        ("BLOB", "x''", json!([])),
    ]);
    let long = "12345678901234567890.0123456789";
    let decimals = json!([decimal("10.00"), decimal(long)]);
    assert_eq!(row(&runner, "SELECT 106.5 >= ?, ?", decimals), json!([1, long]));
    let upsert = |id: u32| {
        json!({
            "execute": ["INSERT INTO stock VALUES (?, 1) ON CONFLICT DO UPDATE SET quantity = 2", [id]],
        })
    };
    assert_eq!(
        runner.probe("probe", json!([upsert(7), upsert(8), upsert(7)]))[2]["id"],
        json!(null)
    );
    let error = runner
        .probe_error("probe", json!([{ "query": ["SELECT CAST(x'ff' AS TEXT) AS latin", []] }]));
    assert_says(error, &["\"latin\"", "CAST(latin AS BLOB)"]);
}

crate::on_each_engine!(question_marks_counts_and_column_names);

fn question_marks_counts_and_column_names(engine: Engine) {
    let world = World::new(engine);
    let id = match engine {
        Engine::MySql => "INT AUTO_INCREMENT",
        Engine::Postgres => "SERIAL",
        Engine::Sqlite => "INTEGER",
    };
    world.db().run(&format!("CREATE TABLE notes (id {id} PRIMARY KEY, note TEXT)"));

    let seen = world.probe().probe("probe", json!([
        { "execute": ["INSERT INTO notes (note) VALUES (?) -- why?", ["'); DROP TABLE notes; --"]] },
        { "execute": ["UPDATE notes /* ? */ SET note = note WHERE note <> '?' AND id = ?;", [1]] },
        { "execute": ["SELECT * FROM notes", []] },
        { "query": ["SELECT note, 'it''s ?' AS mark FROM notes", []] },
        { "query": ["SELECT id, note FROM notes WHERE id = ?", [2]] },
    ]));

    assert_eq!(
        seen,
        json!([
            { "rows": 1, "id": (engine != Engine::Postgres).then_some(1) },
            { "rows": 1, "id": null },
            { "rows": 0, "id": null },
            { "columns": ["note", "mark"], "rows": [["'); DROP TABLE notes; --", "it's ?"]] },
            { "columns": ["id", "note"], "rows": [] },
        ])
    );
}

crate::on_each_server!(now_is_the_applications_unless_the_tenant_sets_a_zone);

fn now_is_the_applications_unless_the_tenant_sets_a_zone(engine: Engine) {
    let offset = match engine {
        Engine::MySql => "SELECT CONCAT(TIMESTAMPDIFF(HOUR, UTC_TIMESTAMP(), NOW()))",
        _ => "SELECT extract(timezone_hour FROM now())::text",
    };
    let world = World::new(engine);
    assert_eq!(world.db().one(offset), "8");
    assert_eq!(row(&world.probe(), offset, json!([])), json!(["8"]));

    let world = world.with_tenant("time-zone = '-03:00'");
    assert_eq!(row(&world.probe(), offset, json!([])), json!(["-3"]));
}
