//! The handler's settings. A missing or malformed setting retries the job instead of failing it
//! permanently, so that no job is lost while the setting is being fixed.

use std::{fmt::Display, str::FromStr, time::Duration};

pub use crate::wit::config::get;
use crate::{Result, retry};

/// Reads a setting that has no default. If it is missing, the error retries the job.
pub fn require(name: &str) -> Result<String> {
    get(name).ok_or_else(|| retry(format!("the setting {name:?} is missing")))
}

pub fn parse_or<T: FromStr<Err: Display>>(name: &str, default: T) -> Result<T> {
    get(name).map_or(Ok(default), |text| parse(name, &text))
}

/// Reads a duration such as `90s` or `1h 30m`, or parses `default` if the setting is missing.
pub fn duration_or(name: &str, default: &str) -> Result<Duration> {
    parse::<humantime::Duration>(name, get(name).as_deref().unwrap_or(default)).map(Into::into)
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T> {
    text.trim()
        .parse()
        .map_err(|error| retry(format!("the setting {name:?} is malformed: {error}")))
}
