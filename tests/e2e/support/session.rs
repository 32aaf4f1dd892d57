use std::sync::LazyLock;

use anyhow::Result;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row, SqliteConnection};
use tokio::runtime::Runtime;
use tokio_postgres::{NoTls, SimpleQueryMessage};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A connection that stays open. Cells are read as the server prints them.
pub enum Session {
    MySql(MySqlConnection),
    Postgres(tokio_postgres::Client),
    Sqlite(SqliteConnection),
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
                let options = url
                    .parse::<sqlx::sqlite::SqliteConnectOptions>()?
                    .busy_timeout(super::WAIT_LIMIT);
                Self::Sqlite(SqliteConnection::connect_with(&options).await?)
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
            Self::Sqlite(connection) => (connection.fetch_all(AssertSqlSafe(sql)).await?.iter())
                .map(|row| line(row.len(), |index| row.get_unchecked(index)))
                .collect(),
            Self::Postgres(client) => (client.simple_query(sql).await?.iter())
                .filter_map(|message| match message {
                    SimpleQueryMessage::Row(row) => Some(line(row.len(), |index| row.get(index))),
                    _ => None,
                })
                .collect(),
        })
    }
}
