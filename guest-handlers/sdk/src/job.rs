use std::{fmt::Display, str::FromStr};

use serde::de::DeserializeOwned;

pub use crate::wit::common::Job;
use crate::{Result, fatal};

/// A payload that cannot be read never will be, so each of these fails for good.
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
