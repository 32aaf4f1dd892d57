//! Runs one statement, and converts its values and errors.

use rusqlite::{
    Connection, Error, Row, ffi,
    types::{ToSqlOutput, ValueRef},
};

use crate::{
    model::HostError,
    sql::{
        KeepRows, QueryResult, Value,
        codes::{Codes, Reply},
        error::{Result, SqlError},
        statement::Statement,
    },
};

/// A statement with all that it needs on the connection's thread.
pub(super) struct Query {
    text: String,
    params: Vec<Value>,
    keep: KeepRows,
    inserts: bool,
    reads_insert_id: bool,
}

impl Query {
    pub fn new(statement: &Statement, params: &[Value], keep: KeepRows) -> Self {
        let inserts = statement.inserts();
        let reads_insert_id = inserts && statement.mentions(&["last_insert_rowid"]);
        Self {
            text: statement.text.to_string(),
            params: params.into(),
            keep,
            inserts,
            reads_insert_id,
        }
    }

    pub fn run(&self, connection: &Connection) -> Result<QueryResult> {
        // SQLite keeps reporting the last id, even for an upsert that inserted nothing.
        if self.inserts && !self.reads_insert_id {
            forget_insert_id(connection);
        }
        let mut prepared = connection.prepare_cached(&self.text)?;
        for (param, place) in self.params.iter().zip(1..) {
            prepared.raw_bind_parameter(place, ToSqlOutput::Borrowed(encode(param)?))?;
        }
        let (mut answer, mut rows) = (QueryResult::default(), prepared.raw_query());
        while let Some(row) = rows.next()? {
            answer.push(self.keep, || decode(row))?;
        }
        drop(rows);
        // Only now, since the first step prepares the statement again if the schema has changed.
        answer.columns = prepared.column_names().map(String::from).collect();
        answer.rows_affected = connection.changes();
        answer.last_insert_id = u64::try_from(connection.last_insert_rowid())
            .ok()
            .filter(|&id| id != 0 && self.inserts && answer.rows_affected > 0);
        Ok(answer)
    }
}

pub(super) fn forget_insert_id(connection: &Connection) {
    // SAFETY: the handle is open for as long as the connection is borrowed.
    unsafe { ffi::sqlite3_set_last_insert_rowid(connection.handle(), 0) }
}

fn encode(param: &Value) -> Result<ValueRef<'_>, HostError> {
    Ok(match param {
        Value::Null => ValueRef::Null,
        Value::Boolean(value) => ValueRef::Integer((*value).into()),
        Value::Integer(value) => ValueRef::Integer(*value),
        Value::Real(value) if value.is_nan() => {
            return Err(HostError::invalid("SQLite would store NaN as NULL"));
        }
        Value::Real(value) => ValueRef::Real(*value),
        // SQLite has no decimal type, and sorts all text above all numbers. So a decimal is bound as a
        // number if that loses no digit.
        Value::Decimal(digits) if let Ok(integer) = digits.parse() => ValueRef::Integer(integer),
        Value::Decimal(digits) if let Some(real) = as_exact_real(digits) => ValueRef::Real(real),
        Value::Decimal(text) | Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    })
}

fn as_exact_real(digits: &str) -> Option<f64> {
    let significant = digits.replace(['-', '+', '.'], "").trim_matches('0').len();
    let is_in_range = |real: &f64| real.is_normal() || significant == 0;
    digits.parse().ok().filter(|real| significant <= f64::DIGITS as usize && is_in_range(real))
}

/// Each value has a type of its own, whatever its column declares.
fn decode(row: &Row) -> Result<Vec<Value>> {
    let cell = |index| {
        Ok(match row.get_ref(index)? {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(value) => Value::Integer(value),
            ValueRef::Real(value) => Value::Real(value),
            ValueRef::Text(text) => Value::Text(String::from_utf8(text.into()).map_err(|why| {
                let name = row.as_ref().column_name(index).unwrap_or_default();
                SqlError::unreadable(name, why, &format!("CAST({name} AS BLOB)"))
            })?),
            ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
        })
    };
    (0..row.as_ref().column_count()).map(cell).collect()
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        let (code, message) = match error {
            Error::SqliteFailure(code, message) => (code, message.unwrap_or(code.to_string())),
            Error::SqlInputError { error, msg, .. } => (error, msg),
            other => return HostError::invalid(other.to_string()).into(),
        };
        let primary = (code.extended_code & 0xff).to_string();
        let reply = Reply { code: &primary, state: "", words: &message };
        reply.into_error(Codes::Sqlite, &code.extended_code.to_string(), message.clone())
    }
}
