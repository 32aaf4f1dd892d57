use std::fmt;

use serde::Deserialize;

/// A setting that may hold a password. `${VAR}` in it reads the environment.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Secret {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut expanded = String::new();
        let mut rest = text.trim();
        while let Some((before, after)) = rest.split_once("${") {
            let (name, after) = after.split_once('}').ok_or("a `${` has no closing `}`")?;
            let value = std::env::var(name)
                .map_err(|_| format!("the environment variable {name} is not set"))?;
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok(Self(expanded + rest))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
