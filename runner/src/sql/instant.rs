//! Converts an instant that is passed as a parameter into text that the session reads as that instant.
//!
//! The text is in the session's time zone, as `NOW()` is, so it also suits a column that has no
//! zone. The server supplies the offset, because only it knows what its zone's name stands for.

use bytesize::ByteSize;
use jiff::{
    Timestamp,
    civil::{self, DateTime},
    tz::{Offset, TimeZone},
};

use super::{KeepRows, Transaction, Value, error::Result, lexer::Dialect};
use crate::model::HostError;

/// The Unix seconds that every MySQL and MariaDB can convert.
const MYSQL_SECONDS: std::ops::RangeInclusive<i64> = 1..=i32::MAX as i64;

/// For a Unix second, selects the session's local time as seconds since 1970, and the Unix second
/// that this local time converts back to. The round trip can differ in an hour that repeats.
const MYSQL_CLOCK: &str = "SELECT TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME(?)), \
     CAST(UNIX_TIMESTAMP(CONCAT(FROM_UNIXTIME(?))) AS SIGNED)";

pub async fn instant_as_text(transaction: &mut Transaction, instant: Timestamp) -> Result<String> {
    let utc = Offset::UTC.to_datetime(instant);
    if utc.year() < 1 {
        return Err(HostError::invalid(format!("{instant} is before the year 1")).into());
    }
    let dialect = transaction.session().await.map(|session| session.dialect());
    match dialect.inspect_err(|error| transaction.record_failure(error))? {
        Dialect::Sqlite => Ok(format(utc)),
        Dialect::MySql { .. } => {
            Ok(format(mysql_offset(transaction, instant).await?.to_datetime(instant)))
        }
        Dialect::Postgres => {
            let utc = Value::Text(format!("{}+00", format(utc)));
            text(transaction, "SELECT ?::timestamptz::text", &[utc]).await
        }
    }
}

async fn mysql_offset(transaction: &mut Transaction, instant: Timestamp) -> Result<Offset> {
    if instant.as_second() < *MYSQL_SECONDS.start()
        && let Ok(zone) = TimeZone::get(&text(transaction, "SELECT @@time_zone", &[]).await?)
    {
        return Ok(zone.to_offset(instant));
    }
    let second = convertible_second(instant);
    let row =
        row(transaction, MYSQL_CLOCK, &[Value::Integer(second), Value::Integer(second)]).await?;
    let [Value::Integer(clock), Value::Integer(read_as)] = row[..] else {
        return Err(unconverted().into());
    };
    if read_as != second {
        return Err(HostError::invalid(format!(
            "{instant} falls in the hour that the session's time zone repeats, and the \
                 database would take it for another instant: set `time-zone` to an offset"
        ))
        .into());
    }
    let offset = i32::try_from(clock - second).ok().and_then(|it| Offset::from_seconds(it).ok());
    Ok(offset.ok_or_else(unconverted)?)
}

async fn row(transaction: &mut Transaction, sql: &str, params: &[Value]) -> Result<Vec<Value>> {
    let keep = KeepRows::UpTo { rows: 1, size: ByteSize::kib(1) };
    Ok(transaction.run(sql, params, keep).await?.rows.pop().unwrap_or_default())
}

async fn text(transaction: &mut Transaction, sql: &str, params: &[Value]) -> Result<String> {
    match row(transaction, sql, params).await?.pop() {
        Some(Value::Text(text)) => Ok(text),
        _ => Err(unconverted().into()),
    }
}

fn unconverted() -> HostError {
    HostError::invalid("the database did not convert a time to its time zone")
}

/// The instant's Unix second if MySQL can convert it, or else the same date and time in a year that it
/// can. A future year maps to one with the same calendar, so that clocks change on the same days.
fn convertible_second(instant: Timestamp) -> i64 {
    if MYSQL_SECONDS.contains(&instant.as_second()) {
        return instant.as_second();
    }
    let utc = Offset::UTC.to_datetime(instant);
    let calendar = |year| {
        let first = civil::date(year, 1, 1);
        (first.weekday(), first.in_leap_year())
    };
    let year = match utc.year() {
        ..=1970 => 1972,
        future => (2010..=2037)
            .rfind(|&year| calendar(year) == calendar(future))
            .expect("28 years hold every calendar"),
    };
    let moved = civil::date(year, utc.month(), utc.day()).to_datetime(utc.time());
    moved.duration_since(civil::date(1970, 1, 1).into()).as_secs()
}

/// Uses three fractional digits where those are enough, because SQLite writes times that way and
/// compares them as text.
fn format(time: DateTime) -> String {
    let seconds = time.strftime("%Y-%m-%d %H:%M:%S");
    match time.subsec_nanosecond() / 1000 {
        0 => seconds.to_string(),
        micros if micros % 1000 == 0 => format!("{seconds}.{:03}", micros / 1000),
        micros => format!("{seconds}.{micros:06}"),
    }
}
