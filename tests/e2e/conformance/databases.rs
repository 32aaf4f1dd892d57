//! A tenant for each engine and time zone, and a table with a column for each kind of value.

use jiff::{Timestamp, tz::TimeZone};

use crate::support::*;

pub const TENANTS: [&str; 5] = ["mysql", "mysql-dst", "postgres", "postgres-dst", "sqlite"];

const DST_ZONE: &str = "America/New_York";

pub struct Databases([Database; 3]);

impl Databases {
    pub fn start() -> Self {
        Self([Engine::MySql, Engine::Postgres, Engine::Sqlite].map(|engine| {
            let database = Database::start(engine);
            let (data, money, instant, clock, file) = match engine {
                Engine::MySql => {
                    teach_zone(&database);
                    ("BLOB", "DECIMAL(30, 2)", "TIMESTAMP(6) NULL", "DATETIME", "x'25504446ff00'")
                }
                Engine::Postgres => {
                    ("BYTEA", "DECIMAL(30, 2)", "TIMESTAMPTZ", "TIMESTAMP", r"'\x25504446ff00'")
                }
                Engine::Sqlite => ("BLOB", "TEXT", "TEXT", "TEXT", "x'25504446ff00'"),
            };
            database.run(&format!(
                "CREATE TABLE cells (id INT, words TEXT, data {data}, whole BIGINT, flag BOOLEAN, \
                   fraction DOUBLE PRECISION, money {money}, instant {instant}, age {instant}, \
                   clock {clock}); \
                 CREATE TABLE files (body {data}); INSERT INTO files VALUES ({file})"
            ));
            database
        }))
    }

    /// The tenant's lines in `duly.toml`.
    pub fn settings(&self, tenant: &str) -> String {
        let database = self.of(tenant);
        let zone = tenant.ends_with("-dst").then(|| format!("time-zone = {DST_ZONE:?}"));
        format!("database = {:?}\n{}", database.url(database.port), zone.unwrap_or_default())
    }

    /// The statements that write a parameter to a column of a new row, and read it back as `v`.
    pub fn round_trip(&self, tenant: &str, column: &str) -> Vec<String> {
        let id = rand::random::<u32>() >> 1;
        let unix_ms = match self.of(tenant).engine {
            Engine::MySql => format!("CAST(UNIX_TIMESTAMP({column}) * 1000 AS SIGNED)"),
            Engine::Postgres => format!("(extract(epoch FROM {column}) * 1000)::bigint"),
            Engine::Sqlite => format!("CAST(round(unixepoch({column}, 'subsec') * 1000) AS INT)"),
        };
        let now_ms = Timestamp::now().as_millisecond();
        let cell = match column {
            "instant" => unix_ms,
            // Whether it is half an hour or more from now, as any other zone would make it.
            "age" => format!("CASE WHEN ABS({unix_ms} - {now_ms}) < 1800000 THEN 0 ELSE 1 END"),
            _ => column.into(),
        };
        vec![
            format!("INSERT INTO cells (id, {column}) VALUES ({id}, ?)"),
            format!("SELECT {cell} AS v FROM cells WHERE id = {id}"),
        ]
    }

    fn of(&self, tenant: &str) -> &Database {
        let engine = ["mysql", "postgres", "sqlite"].iter().position(|it| tenant.starts_with(it));
        &self.0[engine.unwrap()]
    }
}

/// A new MySQL server knows no zone by its name.
fn teach_zone(database: &Database) {
    let zone = TimeZone::get(DST_ZONE).unwrap();
    let changes = (zone.following(Timestamp::UNIX_EPOCH))
        .map(|change| (change.timestamp().as_second(), u8::from(change.dst().is_dst())))
        .take_while(|&(second, _)| second < i32::MAX.into())
        .map(|(second, is_dst)| format!("(9000, {second}, {is_dst})"));
    database.admin(&format!(
        "INSERT INTO mysql.time_zone VALUES (9000, 'N'); \
         INSERT INTO mysql.time_zone_name VALUES ('{DST_ZONE}', 9000); \
         INSERT INTO mysql.time_zone_transition_type \
           VALUES (9000, 0, -18000, 0, 'EST'), (9000, 1, -14400, 1, 'EDT'); \
         INSERT INTO mysql.time_zone_transition VALUES {}",
        Vec::from_iter(changes).join(", ")
    ));
}
