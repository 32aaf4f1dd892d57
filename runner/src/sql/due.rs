//! Reads a table source's `due-column`, whatever its type.
//!
//! The comparison is done in SQL, so that rows that are not yet due are never fetched. No value may
//! raise an error there, because one such row would hold up the whole table.

use super::{Value, error::Result, lexer::Dialect, session::Session};
use crate::model::time::ONLY_MILLISECONDS;

/// A number up to this stands for "at once", as a default of 0 does.
const AT_ONCE: u32 = 1000;
/// Unix seconds in 1973. A lower number probably counts days, hours or minutes, or is a date such
/// as 20270131.
const EARLIEST_SECONDS: u32 = 100_000_000;
/// Julian days from 1970 to the year 9999, which SQLite's own functions accept as times.
const JULIAN_DAYS: &str = "2440587.5 AND 5373484";

const NUMBER: &str = "^-?[0-9]{1,30}([.][0-9]{1,30})?$";
/// Matches only dates that exist, so that a cast cannot fail. The last alternative is a leap day.
const DATE: &str = "([1-9][0-9]{3}-\
     ((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|\
     ([1-9][0-9](0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29)";
const CLOCK: &str = "[ T]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?";
const ZONE: &str = " ?(Z|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)";

/// Two SQL conditions on a row whose due column is not NULL. Either may yield NULL for false.
pub(super) struct Conditions {
    /// True if the row is due.
    pub passed: String,
    /// True if the value can be read as a time at all.
    pub readable: String,
}

impl Conditions {
    /// `table` and `column` are already quoted. Columns of times and numbers are compared as they
    /// are, so that an index can be used. Every other type is read as text, row by row.
    pub async fn of(
        session: &mut (dyn Session + 'static),
        table: &str,
        column: &str,
    ) -> Result<Self> {
        Ok(match session.dialect() {
            Dialect::MySql { .. } => {
                let sample = format!(
                    "SELECT {column}, CHARSET({column}) = 'binary' FROM {table} \
                     WHERE {column} IS NOT NULL LIMIT 1"
                );
                Self::mysql(column, &session.run_trusted(&sample, &[]).await?.rows.concat())
            }
            Dialect::Postgres => {
                // COALESCE with a bare NULL takes a domain down to its base type.
                let kind = format!(
                    "SELECT pg_typeof(COALESCE((SELECT {column} FROM {table} LIMIT 0), NULL))::text"
                );
                match &session.run_trusted(&kind, &[]).await?.rows.concat()[..] {
                    [Value::Text(kind)] => Self::postgres(column, kind),
                    _ => Self::postgres(column, "text"),
                }
            }
            Dialect::Sqlite => Self::sqlite(column),
        })
    }

    /// `sample` is one value of the column, and whether its character set is `binary`, as a date's is.
    fn mysql(column: &str, sample: &[Value]) -> Self {
        let now = "UNIX_TIMESTAMP() + MICROSECOND(NOW(6)) / 1000000";
        match sample {
            [Value::Integer(_) | Value::Real(_) | Value::Decimal(_), _] => {
                Self::seconds(column, now)
            }
            [Value::Text(date), Value::Integer(1)] if date.get(4..5) == Some("-") => {
                Self { passed: format!("{column} <= NOW(6)"), readable: "1 = 1".into() }
            }
            _ => {
                let text = format!("UPPER(TRIM(CONVERT({column} USING utf8mb4)))");
                let local = format!("REGEXP_SUBSTR({text}, '^.{{10}}(.[0-9:.]+)?')");
                let zone = format!("TRIM(SUBSTRING({text}, CHAR_LENGTH({local}) + 1))");
                // `Z`, `+08` and `+08:00` become a sign and four digits, and then a time to add.
                let digits = format!("RPAD(REPLACE(REPLACE({zone}, ':', ''), 'Z', '+'), 5, '0')");
                let offset = format!("REPLACE(INSERT({digits}, 4, 0, ':'), '+', '')");
                let local_now =
                    format!("IF({zone} = '', NOW(6), ADDTIME(UTC_TIMESTAMP(6), {offset}))");
                Self::text(
                    |pattern| format!("{text} REGEXP '{pattern}'"),
                    Self::seconds(&format!("CAST({text} AS DECIMAL(60, 30))"), now),
                    &format!("CAST({local} AS DATETIME(6)) <= {local_now}"),
                )
            }
        }
    }

    fn postgres(column: &str, kind: &str) -> Self {
        let now = "extract(epoch FROM statement_timestamp())";
        match kind {
            "smallint" | "integer" | "bigint" => {
                Self::seconds(column, &format!("floor({now})::bigint"))
            }
            "numeric" | "real" | "double precision" => Self::seconds(column, now),
            "date" | "timestamp without time zone" | "timestamp with time zone" => Self {
                passed: format!("{column} <= statement_timestamp()"),
                // A year past 9999 is what to_timestamp() makes of milliseconds passed as seconds.
                readable: format!("({column} < '10000-01-01' OR NOT isfinite({column}))"),
            },
            _ => {
                let text = match kind {
                    "bytea" => format!("btrim(encode({column}, 'escape'))"),
                    _ => format!("btrim({column}::text)"),
                };
                Self::text(
                    |pattern| format!("{text} ~* '{pattern}'"),
                    Self::seconds(&format!("{text}::numeric"), now),
                    &format!("{text}::timestamptz <= statement_timestamp()"),
                )
            }
        }
    }

    /// In SQLite each value has its own type. `unixepoch` returns NULL for what it cannot read, but
    /// takes a bare time of day for one in the year 2000.
    fn sqlite(column: &str) -> Self {
        let (text, now) = (format!("trim(CAST({column} AS TEXT))"), "unixepoch('subsec')");
        let number = format!("CAST({text} AS NUMERIC)");
        // SQLite reads the offset `+08:00`, but neither `+08` nor `+0800`.
        let time = format!(
            "CASE WHEN {text} GLOB '*:*[+-][0-9][0-9]' THEN {text} || ':00' \
             WHEN {text} GLOB '*:*[+-][0-9][0-9][0-9][0-9]' \
             THEN substr({text}, 1, length({text}) - 2) || ':' || substr({text}, -2) \
             ELSE {text} END"
        );
        let seconds = format!(
            "CASE WHEN {text} GLOB '[1-9][0-9][0-9][0-9]-*' THEN unixepoch({time}, 'subsec') \
             WHEN {number} <> {text} THEN NULL \
             WHEN {number} BETWEEN {JULIAN_DAYS} THEN unixepoch({number}, 'subsec') \
             WHEN {} THEN {number} END",
            Self::seconds(&number, now).readable
        );
        Self { passed: format!("{seconds} <= {now}"), readable: format!("{seconds} IS NOT NULL") }
    }

    fn seconds(number: &str, now: &str) -> Self {
        let plausible = format!("({number} <= {AT_ONCE} OR {number} >= {EARLIEST_SECONDS})");
        Self {
            passed: format!("{number} <= {now} AND {plausible}"),
            readable: format!("{number} < {ONLY_MILLISECONDS} AND {plausible}"),
        }
    }

    /// Conditions for text that is Unix seconds or an ISO 8601 time. A value is cast only after it
    /// has matched a pattern, so that no cast can fail.
    fn text(matches: impl Fn(&str) -> String, seconds: Self, time_has_passed: &str) -> Self {
        let (is_number, is_time) =
            (matches(NUMBER), matches(&format!("^{DATE}({CLOCK}({ZONE})?)?$")));
        let either = |number: &str, time: &str| {
            format!("CASE WHEN {is_number} THEN {number} WHEN {is_time} THEN {time} END")
        };
        Self {
            passed: either(&seconds.passed, time_has_passed),
            readable: either(&seconds.readable, "1 = 1"),
        }
    }
}
