use std::time::Instant;

use super::Result;
use crate::{
    model::HostError,
    sandbox::{guest::Guest, trace, wit::sql},
    sql::{KeepRows, QueryResult, Value},
};

/// Rows of each query that `duly try` shows.
const SAMPLE_ROWS: usize = 10;

impl sql::Host for Guest {
    async fn query(&mut self, statement: String, params: Vec<sql::Value>) -> Result<sql::Rows> {
        let config = &self.loan.tenant.config;
        let keep = KeepRows::UpTo { rows: config.max_rows, size: config.max_reply };
        let QueryResult { columns, rows, .. } = self.run(&statement, params, keep).await?;
        let values =
            rows.into_iter().map(|row| row.into_iter().map(Into::into).collect()).collect();
        Ok(sql::Rows { columns, values })
    }

    async fn execute(
        &mut self,
        statement: String,
        params: Vec<sql::Value>,
    ) -> Result<sql::Changes> {
        let QueryResult { rows_affected, last_insert_id, .. } =
            self.run(&statement, params, KeepRows::Nothing).await?;
        Ok(sql::Changes { rows_affected, last_insert_id })
    }

    async fn rollback(&mut self) {
        // If the server cannot be reached, the closed connection rolls back by itself.
        let _ = self.loan.transaction.rollback().await;
    }
}

impl Guest {
    async fn run(
        &mut self,
        statement: &str,
        params: Vec<sql::Value>,
        keep: KeepRows,
    ) -> Result<QueryResult> {
        let params: Vec<Value> = params.into_iter().map(Into::into).collect();
        let start = Instant::now();
        let answer = self.loan.transaction.run(statement, &params, keep).await;
        if let Some(trace) = &self.loan.trace {
            let json = |values: &Vec<Value>| values.iter().map(Into::into).collect();
            let rows = answer.as_ref().map_or(&[][..], |answer| &answer.rows);
            let noted = trace::Statement {
                statement: statement.into(),
                params: json(&params),
                rows: answer
                    .as_ref()
                    .map_or(0, |answer| answer.rows_affected)
                    .max(rows.len() as u64),
                sample: rows.iter().take(SAMPLE_ROWS).map(json).collect(),
                ms: start.elapsed().as_secs_f64() * 1000.0,
                error: answer.as_ref().err().map(ToString::to_string),
            };
            trace.note(|events| events.sql.push(noted));
        }
        Ok(answer.map_err(HostError::from)?)
    }
}

macro_rules! same_variants {
    ($from:ty => $to:ty) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                type Source = $from;
                match value {
                    Source::Null => Self::Null,
                    Source::Boolean(value) => Self::Boolean(value),
                    Source::Integer(value) => Self::Integer(value),
                    Source::Real(value) => Self::Real(value),
                    Source::Decimal(value) => Self::Decimal(value),
                    Source::Text(value) => Self::Text(value),
                    Source::Bytes(value) => Self::Bytes(value),
                }
            }
        }
    };
}

same_variants!(sql::Value => Value);
same_variants!(Value => sql::Value);
