use std::{
    fmt::Display,
    str::FromStr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::de::DeserializeOwned;

pub use crate::wit::common::Job;
use crate::{Result, fatal};

/// Payload readers. Their errors are [`fatal`], because a retry would get the same payload.
impl Job {
    /// The payload as text, without white space around it.
    pub fn text(&self) -> Result<&str> {
        let text = str::from_utf8(&self.payload).map_err(|_| fatal("the payload is not UTF-8"))?;
        Ok(text.trim_start_matches('\u{feff}').trim())
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        let text = self.text()?;
        text.parse()
            .map_err(|error| fatal(format!("cannot read the payload \"{text:.80}\": {error}")))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.text()?)
            .map_err(|error| fatal(format!("cannot read the payload: {error}")))
    }
}

impl Job {
    /// When the job first fell due.
    pub fn due(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.due_ms)
    }

    /// When this attempt was claimed, by the clock of the queue's Redis.
    pub fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.now_ms)
    }
}

/// What a handler can return as its job's result.
pub trait Output {
    fn into_bytes(self) -> Vec<u8>;
}

impl Output for () {
    fn into_bytes(self) -> Vec<u8> {
        Vec::new()
    }
}

impl Output for Vec<u8> {
    fn into_bytes(self) -> Vec<u8> {
        self
    }
}

impl Output for String {
    fn into_bytes(self) -> Vec<u8> {
        self.into()
    }
}

impl Output for &str {
    fn into_bytes(self) -> Vec<u8> {
        self.into()
    }
}

impl Output for serde_json::Value {
    fn into_bytes(self) -> Vec<u8> {
        self.to_string().into()
    }
}

/// Keeps every digit of the JSON's numbers, unlike a `Value`, which holds a fraction as an `f64`.
impl Output for Box<serde_json::value::RawValue> {
    fn into_bytes(self) -> Vec<u8> {
        self.get().into()
    }
}
