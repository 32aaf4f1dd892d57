//! For `#[serde(with = "loose")]`: reads a JSON number or a string alike, since PHP sends both. The
//! digits are taken as they are written, so they never pass through a float.

use std::{fmt::Display, str::FromStr};

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

pub fn deserialize<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    let raw = <&RawValue>::deserialize(input)?.get();
    let is_number = raw.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    let text = match serde_json::from_str::<String>(raw) {
        Ok(text) => text,
        Err(_) if is_number => raw.into(),
        Err(_) => return Err(D::Error::custom(format!("{raw:.40} is not a number or a string"))),
    };
    text.trim().parse().map_err(|error| D::Error::custom(format!("{raw:.40}: {error}")))
}

/// `loose` for an `Option` field. Add `#[serde(default)]` so that the field may be absent.
pub mod optional {
    use super::*;

    pub fn deserialize<'de, D, T>(input: D) -> Result<Option<T>, D::Error>
    where
        D: Deserializer<'de>,
        T: FromStr<Err: Display>,
    {
        let raw = Option::<&RawValue>::deserialize(input)?;
        raw.map(|raw| super::deserialize(raw).map_err(D::Error::custom)).transpose()
    }
}
