//! Refuses writes to tables that cannot roll back, such as MyISAM's: a retry would repeat them.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use sqlx::{MySqlConnection, Row};

use super::classify;
use crate::{
    model::ImportError,
    sql::{error::Result, statement::Statement},
};

/// How long a table that was seen to roll back is trusted to stay so.
const TRUST: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 4096;

const ENGINE: &str = "SELECT t.engine, e.transactions FROM information_schema.tables t \
     JOIN information_schema.engines e ON e.engine = t.engine \
     WHERE t.table_schema = COALESCE(?, DATABASE()) AND t.table_name = ?";

pub(super) struct Tables {
    /// The operator's `non-transactional-tables`.
    allowed: Vec<String>,
    safe: Mutex<HashMap<String, Instant>>,
}

impl Tables {
    pub fn new(allowed: &[String]) -> Self {
        Self { allowed: allowed.to_vec(), safe: Mutex::default() }
    }

    pub async fn check(
        &self,
        connection: &mut MySqlConnection,
        statement: &Statement<'_>,
    ) -> Result<()> {
        for (schema, table) in statement.targets() {
            let name = schema.map_or(table.into(), |schema| format!("{schema}.{table}"));
            let trusted =
                self.safe.lock().unwrap().get(&name).is_some_and(|at| at.elapsed() < TRUST);
            if trusted || self.allowed.contains(&name) {
                continue;
            }
            let query = sqlx::query(ENGINE).bind(schema).bind(table);
            let Some(row) = query.fetch_all(&mut *connection).await.map_err(classify)?.pop() else {
                continue;
            };
            let text = |index| row.try_get_unchecked::<Option<&str>, _>(index).map_err(classify);
            if text(1)? != Some("YES") {
                let engine = text(0)?.unwrap_or_default();
                return Err(ImportError::denied(format!(
                    "the table {name} uses {engine}, which cannot roll back, so a retry would \
                     repeat this write: run ALTER TABLE {name} ENGINE=InnoDB, or list it in the \
                     tenant's `non-transactional-tables`"
                ))
                .into());
            }
            let mut safe = self.safe.lock().unwrap();
            if safe.len() >= MAX_REMEMBERED {
                safe.clear();
            }
            safe.insert(name, Instant::now());
        }
        Ok(())
    }
}
