use super::HostError;

/// The Redis keys that one tenant owns: those for which its prefix is the longest that matches.
#[derive(Clone, Debug, PartialEq)]
pub struct KeySpace {
    prefix: String,
    /// Other tenants' prefixes that start with this one.
    carved_out: Vec<String>,
}

impl KeySpace {
    /// The runner's own keys start with this, and no tenant owns them.
    pub const RESERVED: &str = "duly:";

    /// `others` are all prefixes that other tenants have ever had.
    pub fn new<'a>(prefix: &str, others: impl IntoIterator<Item = &'a str>) -> Self {
        let longer = others.into_iter().filter(|other| other.starts_with(prefix));
        Self { prefix: prefix.into(), carved_out: longer.map(String::from).collect() }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Turns a key as a handler names it into the key in Redis.
    pub fn resolve(&self, key: &[u8]) -> Result<Vec<u8>, HostError> {
        let full = [self.prefix.as_bytes(), key].concat();
        self.check(&full)?;
        Ok(full)
    }

    /// Checks that a full, prefixed key belongs to this tenant.
    pub fn check(&self, full: &[u8]) -> Result<(), HostError> {
        let owner = if full.starts_with(Self::RESERVED.as_bytes()) {
            "the runner"
        } else if !full.starts_with(self.prefix.as_bytes())
            || self.carved_out.iter().any(|other| full.starts_with(other.as_bytes()))
        {
            "another tenant"
        } else {
            return Ok(());
        };
        let shown = String::from_utf8_lossy(&full[..full.len().min(200)]);
        Err(HostError::denied(format!("the key {shown:?} belongs to {owner}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space(prefix: &str) -> KeySpace {
        let all = ["", "du", "shop:", "shop:eu:", "{acme}:"];
        KeySpace::new(prefix, all.into_iter().filter(|other| *other != prefix))
    }

    #[test]
    fn the_longest_prefix_owns_a_key() {
        assert_eq!(space("").resolve(b"order:1").unwrap(), b"order:1");
        assert_eq!(space("shop:").resolve(b"us:1").unwrap(), b"shop:us:1");
        assert_eq!(space("shop:eu:").resolve(b"1").unwrap(), b"shop:eu:1");
        for (prefix, key) in [("", "{acme}:1"), ("", "shop:1"), ("shop:", "eu:1")] {
            let error = space(prefix).resolve(key.as_bytes()).unwrap_err();
            assert!(error.message.contains("another tenant"), "{error}");
        }
        assert!(space("shop:").check(b"order:1").is_err());
    }

    #[test]
    fn no_tenant_reaches_the_runners_keys() {
        assert!(space("").resolve(b"duly:x").unwrap_err().message.contains("the runner"));
        assert!(space("du").resolve(b"ly:x").unwrap_err().message.contains("the runner"));
        assert!(space("{acme}:").resolve(b"duly:x").is_ok());
    }
}
