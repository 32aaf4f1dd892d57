//! The tenant's database. All of an attempt's statements share one transaction, and `?` marks a
//! parameter on every engine.

mod row;
mod value;

use std::{
    fmt::Write,
    rc::Rc,
    time::{SystemTime, UNIX_EPOCH},
};

pub use row::{FromRow, Params, Row};
pub use value::{Decimal, FromValue, ToValue};

pub use crate::wit::sql::{Changes, Value, rollback};
use crate::{Result, retry, wit};

pub fn execute(statement: &str, params: impl Params) -> Result<Changes> {
    Ok(wit::sql::execute(statement, &params.to_values())?)
}

/// Returns every row, each as a tuple or a [`Row`].
pub fn all<T: FromRow>(statement: &str, params: impl Params) -> Result<Vec<T>> {
    let rows = wit::sql::query(statement, &params.to_values())?;
    let columns: Rc<[String]> = rows.columns.into();
    rows.values
        .into_iter()
        .map(|values| T::from_row(Row { columns: columns.clone(), values }))
        .collect()
}

/// Returns the first row, or `None` if there is none.
pub fn optional<T: FromRow>(statement: &str, params: impl Params) -> Result<Option<T>> {
    Ok(all(statement, params)?.into_iter().next())
}

/// Returns the first row. If there is none, the error retries the job, because the job's producer
/// may not have committed the row yet.
pub fn one<T: FromRow>(statement: &str, params: impl Params) -> Result<T> {
    optional(statement, params)?.ok_or_else(|| retry(format!("no row was found by: {statement}")))
}

/// Makes a parameter that stands for `instant` on any engine and in any session time zone:
/// `(sql::time(job.now())?,)`.
pub fn time(instant: SystemTime) -> Result<Value> {
    let mut text = String::new();
    // `humantime` panics before 1970, and fails after 9999.
    if instant < UNIX_EPOCH || write!(text, "{}", humantime::format_rfc3339(instant)).is_err() {
        return Err(retry("a `SystemTime` parameter is in the years 1970 to 9999"));
    }
    time_from_str(&text)
}

/// Like [`time`], for RFC 3339 text with an offset: `2027-01-31T18:05:00+08:00`.
pub fn time_from_str(instant: &str) -> Result<Value> {
    Ok(Value::Text(wit::sql_time::to_session(instant)?))
}
