use super::common::Result;
use crate::{
    model::HostError,
    sandbox::{context::AttemptContext, guest::Guest, wit::sql},
    sql::{KeepRows, QueryResult, Value},
};

impl sql::Host for Guest {
    async fn query(&mut self, statement: String, params: Vec<sql::Value>) -> Result<sql::Rows> {
        let config = &self.context.tenant.config;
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
        let _ = self.context.transaction.rollback().await;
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
        let AttemptContext { backend, transaction, .. } = &mut self.context;
        let result = backend.run_sql(transaction, statement, &params, keep).await;
        Ok(result.map_err(HostError::from)?)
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
