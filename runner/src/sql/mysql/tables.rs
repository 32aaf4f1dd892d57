//! Refuses writes to tables that cannot roll back, such as MyISAM's: a retry would repeat them.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use sqlx::{MySqlConnection, Row};

use super::classify;
use crate::{
    model::HostError,
    sql::{
        error::Result,
        lexer::Dialect,
        statement::{Statement, TableName},
    },
};

/// How long a table that was found to be transactional is not checked again.
const TRUST: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 4096;

/// This query and the next two each take a schema and a table as parameters.
const ENGINE: &str = "SELECT t.engine, e.transactions FROM information_schema.tables t \
     LEFT JOIN information_schema.engines e ON e.engine = t.engine \
     WHERE t.table_schema = COALESCE(?, DATABASE()) AND t.table_name = ?";
const VIEW: &str = "SELECT view_definition, table_schema FROM information_schema.views \
     WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ?";
const TRIGGERS: &str = "SELECT action_statement, trigger_schema FROM information_schema.triggers \
     WHERE event_object_schema = COALESCE(?, DATABASE()) AND event_object_table = ?";

pub(super) struct Tables {
    /// The operator's `non-transactional-tables`.
    allowed: Vec<String>,
    safe: Mutex<HashMap<TableName, Instant>>,
}

impl Tables {
    pub fn new(allowed: &[String]) -> Self {
        Self { allowed: allowed.to_vec(), safe: Mutex::default() }
    }

    /// Refuses a statement that writes to a non-transactional table. Follows views and triggers, as
    /// far as the account may read them.
    pub async fn check(
        &self,
        connection: &mut MySqlConnection,
        statement: &Statement<'_>,
    ) -> Result<()> {
        let (mut pending, mut seen) = (statement.targets(), Vec::new());
        while let Some(table) = pending.pop() {
            let trusted =
                self.safe.lock().unwrap().get(&table).is_some_and(|at| at.elapsed() < TRUST);
            if trusted || seen.contains(&table) || self.allowed.contains(&table.1) {
                continue;
            }
            let Some([engine, transactions]) = ask(connection, ENGINE, &table).await?.pop() else {
                continue;
            };
            let is_view = engine.is_empty();
            if !is_view && transactions != "YES" {
                let name = table.1;
                return Err(HostError::denied(format!(
                    "the table {name} uses {engine}, which cannot roll back, so a retry would \
                     repeat this write: run ALTER TABLE {name} ENGINE=InnoDB, or list it in the \
                     tenant's `non-transactional-tables`"
                ))
                .into());
            }
            for [body, schema] in
                ask(connection, if is_view { VIEW } else { TRIGGERS }, &table).await?
            {
                let Ok(body) = Statement::trusted(&body, Dialect::MySql { backslashes: true })
                else {
                    continue;
                };
                let reached = if is_view { body.sources() } else { body.targets_within() };
                pending.extend(
                    reached.into_iter().map(|(named, name)| (named.or(Some(schema.clone())), name)),
                );
            }
            seen.push(table);
        }
        let mut safe = self.safe.lock().unwrap();
        if safe.len() >= MAX_REMEMBERED {
            safe.clear();
        }
        safe.extend(seen.into_iter().map(|table| (table, Instant::now())));
        Ok(())
    }
}

async fn ask(
    connection: &mut MySqlConnection,
    sql: &'static str,
    (schema, table): &TableName,
) -> Result<Vec<[String; 2]>> {
    let rows =
        sqlx::query(sql).bind(schema).bind(table).fetch_all(connection).await.map_err(classify)?;
    Ok(rows
        .iter()
        .map(|row| [0, 1].map(|index| row.try_get_unchecked(index).unwrap_or_default()))
        .collect())
}
