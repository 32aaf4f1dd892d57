//! Durations and times as people type them.

use std::{fmt, ops::Range, str::FromStr, time::Duration};

use jiff::{SignedDuration, SpanRelativeTo, Timestamp, civil};
use serde::{Deserialize, Serialize};

/// A length of time such as `500ms`, `90s`, `1h 30m` or `2 days`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

super::text_schema!(Span, "description": "A length of time such as `90s` or `1h 30m`.");

impl Span {
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text == "0" {
            return Ok(Self(Duration::ZERO));
        }
        if text.parse::<f64>().is_ok() {
            return Err(format!("{text:?} has no unit: write {text}s, {text}m or {text}h"));
        }
        let span: jiff::Span = text.to_lowercase().parse().map_err(|_| {
            format!("{text:?} is not a duration: write it like 500ms, 90s, 30m, 1h 30m or 2d")
        })?;
        let signed = span
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .map_err(|_| format!("{text:?} has no fixed length: write it in days or weeks"))?;
        signed.try_into().map(Self).map_err(|_| format!("{text:?} is negative"))
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX))
    }
}

/// Whole milliseconds, rounded up so that nothing runs early.
pub fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// Unix milliseconds as a time.
pub fn instant(ms: u64) -> Timestamp {
    Timestamp::from_millisecond(ms.cast_signed()).unwrap_or(Timestamp::MAX)
}

/// A due time before this, the year 2001, is not a real time but an ordering or a zero for "at
/// once". It must match `EARLIEST_TIME` in `due.lua`.
pub const EARLIEST_MS: u64 = 1_000_000_000_000;

/// Timestamps from here up can only be milliseconds: as seconds this is the year 5138, and as
/// milliseconds it is 1973.
pub const ONLY_MILLISECONDS: f64 = 1e11;

/// Timestamps that can only be seconds: they start in 2001, and as milliseconds would be before
/// 1974. `redis_sources.lua` has the same bounds.
pub const ONLY_SECONDS: Range<f64> = 1e9..ONLY_MILLISECONDS;

/// Parses an RFC 3339 time or Unix seconds, and returns Unix milliseconds.
pub fn parse_instant(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let before_1970 = || format!("{text:?} is before 1970");
    if let Ok(seconds) = text.parse::<f64>() {
        if seconds >= ONLY_MILLISECONDS {
            return Err(format!("{text} is too large for Unix seconds: is it in milliseconds?"));
        }
        // Parsed again as a decimal, because a float cannot hold most fractions exactly.
        let Span(since_epoch) = format!("{text}s").parse().map_err(|_| before_1970())?;
        return Ok(millis(since_epoch));
    }
    match text.parse::<Timestamp>() {
        Ok(time) => time.as_duration().try_into().map(millis).map_err(|_| before_1970()),
        Err(_) => Err(match text.parse::<civil::DateTime>() {
            Ok(local) => format!(
                "{text:?} has no time zone, so it is ambiguous: write {local}Z or {local}+08:00"
            ),
            Err(_) => format!(
                "{text:?} is not a time: write it like 2027-01-31T18:05:00Z, or as Unix seconds"
            ),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_as_people_type_them() {
        let cases =
            [("30m", 1_800_000), ("1h 30m", 5_400_000), ("1h30m", 5_400_000), (" 90s ", 90_000)];
        let more = [("1.5s", 1500), ("2 days", 172_800_000), ("250ms", 250), ("1H", 3_600_000)];
        for (text, ms) in cases.into_iter().chain(more) {
            let span: Span = text.parse().unwrap();
            assert_eq!(millis(span.0), ms, "{text}");
            assert_eq!(span.to_string().parse(), Ok(span));
        }
        for (text, why) in
            [("30", "no unit"), ("-1s", "negative"), ("1 month", "fixed length"), ("soon", "like")]
        {
            assert!(text.parse::<Span>().unwrap_err().contains(why), "{text}");
        }
    }

    #[test]
    fn times_as_people_type_them() {
        for text in ["2027-01-31T18:05:00.001Z", "2027-02-01 02:05:00.001+08:00", "1801418700.001"]
        {
            assert_eq!(parse_instant(text), Ok(1_801_418_700_001), "{text}");
        }
        for (text, why) in [
            ("2027-01-31 18:05", "no time zone"),
            ("2027-01-31", "no time zone"),
            ("1801418700000", "milliseconds"),
            ("-5", "before 1970"),
            ("tomorrow", "not a time"),
        ] {
            assert!(parse_instant(text).unwrap_err().contains(why), "{text}");
        }
    }
}
