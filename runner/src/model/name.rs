use std::{fmt, ops::Deref, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_LEN: usize = 64;

/// The name of a tenant or a handler. It is safe in a Redis key, a URL path and a terminal.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a valid name: use 1 to {MAX_LEN} ASCII letters, digits, `-`, `_` and `.`, \
     starting with a letter or digit"
)]
pub struct InvalidName(String);

impl Name {
    /// This spelling is stored in Redis keys and receipts, so it cannot change.
    const TRANSFERS: &str = "@imports";

    pub fn default_tenant() -> Self {
        Self("default".into())
    }

    /// The queue of a tenant's table transfers, the jobs that move its table sources' rows. No
    /// handler can have this name.
    pub fn transfers() -> Self {
        Self(Self::TRANSFERS.into())
    }

    /// Parses a queue's name from a receipt, where it may also be that of [`Self::transfers`].
    pub fn of_queue(text: &str) -> Option<Self> {
        if text == Self::TRANSFERS { Some(Self::transfers()) } else { text.parse().ok() }
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let valid = text.len() <= MAX_LEN
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if valid {
            Ok(Self(text.into()))
        } else {
            Err(InvalidName(text.chars().take(2 * MAX_LEN).collect()))
        }
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_would_break_a_key_or_a_path_are_refused() {
        for name in ["", "{}", "a{b}", "a:b", "a/b", "..", "-a", "a b", "é", &"a".repeat(65)] {
            assert!(name.parse::<Name>().is_err(), "{name:?}");
        }
        assert_eq!(&*"Cancel_order-2.0".parse::<Name>().unwrap(), "Cancel_order-2.0");
    }
}
