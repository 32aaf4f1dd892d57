//! `sql`: runs statements on a tenant's database, so that no other client is needed.

use std::ffi::OsString;

use anyhow::{Context, Result};
use serde_json::json;

use super::{Global, SetUp, input, output::table};
use crate::sql::{Database, QueryResult, Value};

#[derive(clap::Args)]
pub struct Sql {
    /// The statements themselves, @FILE, or - for standard input
    statements: OsString,
    #[command(flatten)]
    set_up: SetUp,
}

impl Sql {
    pub fn run(self, global: &Global) -> Result<()> {
        let script = input::text(self.statements)?;
        let (name, config) = (&global.tenant, global.options(self.set_up)?.load()?);
        let tenant =
            config.tenants.get(name).with_context(|| format!("there is no tenant {name}"))?;
        let url =
            tenant.database.as_ref().with_context(|| format!("tenant {name} has no `database`"))?;
        if config.redis.is_none() {
            global.data_dir().create()?;
        }
        let database = Database::new(name.clone(), url, tenant)?;
        let answers =
            super::block_on(async { database.connect().await?.run_script(&script).await })??;
        global
            .output()
            .show(&answers.iter().map(as_json).collect::<Vec<_>>(), |_| describe(&answers))
    }
}

fn describe(answers: &[QueryResult]) -> String {
    let cell = |value: &Value| match value.into() {
        serde_json::Value::Null => "NULL".into(),
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    let rows = |answer: &QueryResult| {
        table(&answer.columns, answer.rows.iter().map(|row| row.iter().map(cell).collect()))
    };
    let tables: Vec<_> =
        answers.iter().filter(|answer| !answer.columns.is_empty()).map(rows).collect();
    if tables.is_empty() {
        return format!(
            "Done. Rows affected: {}",
            answers.iter().map(|answer| answer.rows_affected).sum::<u64>()
        );
    }
    tables.join("\n\n")
}

fn as_json(answer: &QueryResult) -> serde_json::Value {
    let rows: Vec<Vec<serde_json::Value>> =
        answer.rows.iter().map(|row| row.iter().map(Into::into).collect()).collect();
    json!({ "columns": answer.columns, "rows": rows, "rows_affected": answer.rows_affected })
}
