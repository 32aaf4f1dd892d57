use std::sync::LazyLock;

use anyhow::Result;
use rusqlite::{fallible_iterator::FallibleIterator, types::Value};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row};
use tokio::runtime::Runtime;
use tokio_postgres::{NoTls, SimpleQueryMessage};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A connection that stays open. Cells are read as the server prints them.
pub enum Session {
    MySql(MySqlConnection),
    Postgres(tokio_postgres::Client),
    Sqlite(rusqlite::Connection),
}

impl Session {
    pub(super) fn open(url: &str) -> Result<Self> {
        RUNTIME.block_on(async {
            Ok(if url.starts_with("mysql") {
                let options = url.parse::<sqlx::mysql::MySqlConnectOptions>()?.timezone(None);
                Self::MySql(MySqlConnection::connect_with(&options).await?)
            } else if url.starts_with("postgres") {
                let (client, driver) = tokio_postgres::connect(url, NoTls).await?;
                tokio::spawn(driver);
                Self::Postgres(client)
            } else {
                let connection = rusqlite::Connection::open(url.replace("sqlite://", "file:"))?;
                connection.busy_timeout(super::WAIT_LIMIT)?;
                Self::Sqlite(connection)
            })
        })
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Vec<String> {
        let rows = RUNTIME.block_on(self.fetch(sql));
        rows.unwrap_or_else(|error| panic!("{sql:.200}: {error:?}"))
    }

    async fn fetch(&mut self, sql: &str) -> Result<Vec<String>> {
        fn line<'a>(cells: usize, cell: impl Fn(usize) -> Option<&'a str>) -> String {
            (0..cells).map(|index| cell(index).unwrap_or("NULL")).collect::<Vec<_>>().join(" ")
        }
        Ok(match self {
            Self::MySql(connection) => (connection.fetch_all(AssertSqlSafe(sql)).await?.iter())
                .map(|row| line(row.len(), |index| row.get_unchecked(index)))
                .collect(),
            Self::Sqlite(connection) => fetch_from_sqlite(connection, sql)?,
            Self::Postgres(client) => (client.simple_query(sql).await?.iter())
                .filter_map(|message| match message {
                    SimpleQueryMessage::Row(row) => Some(line(row.len(), |index| row.get(index))),
                    _ => None,
                })
                .collect(),
        })
    }
}

fn fetch_from_sqlite(connection: &rusqlite::Connection, sql: &str) -> Result<Vec<String>> {
    let text = |value| match value {
        Value::Null => "NULL".into(),
        Value::Integer(integer) => integer.to_string(),
        Value::Real(real) => format!("{real:?}"),
        Value::Text(text) => text,
        Value::Blob(bytes) => String::from_utf8_lossy(&bytes).into(),
    };
    let (mut lines, mut statements) = (Vec::new(), rusqlite::Batch::new(connection, sql));
    while let Some(mut statement) = statements.next()? {
        let (columns, mut rows) = (statement.column_count(), statement.raw_query());
        while let Some(row) = rows.next()? {
            lines.push(
                Vec::from_iter((0..columns).map(|index| text(row.get_unwrap(index)))).join(" "),
            );
        }
    }
    Ok(lines)
}
