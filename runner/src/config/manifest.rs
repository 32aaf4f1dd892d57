use std::{
    collections::BTreeMap,
    num::{NonZeroU16, NonZeroU32},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{SourceList, TenantConfig, file};
use crate::model::{Name, RetryPolicy, text_schema, time::Span};

const DEFAULT_TIMEOUT: Span = Span::from_secs(30);
const DEFAULT_MEMORY: ByteSize = ByteSize::mib(64);
const MAX_SOURCES: usize = 16;

/// A handler's settings, written in `handler.toml` and deployed with its component.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Manifest {
    pub name: Name,
    /// The component's path, relative to the manifest. Only the CLI reads it.
    #[serde(default, skip_serializing)]
    pub component: Option<PathBuf>,
    pub attempts: Option<NonZeroU16>,
    pub backoff: Option<Span>,
    pub timeout: Option<Span>,
    /// An attempt's memory limit, in bytes. A request may also write it like `64MiB`.
    #[serde(default, serialize_with = "exact_size")]
    #[schemars(with = "Option<u64>")]
    pub memory: Option<ByteSize>,
    /// The most attempts that may run at once, across all runners.
    pub concurrency: Option<NonZeroU32>,
    /// How often attempts may start, across all runners.
    pub rate: Option<Rate>,
    #[serde(default)]
    pub instance: Instances,
    #[serde(default, deserialize_with = "settings")]
    pub config: BTreeMap<String, String>,
    #[serde(default)]
    #[schemars(with = "Vec<super::Source>")]
    pub sources: SourceList,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Instances {
    #[default]
    Fresh,
    /// An instance is kept between jobs of the same tenant and version.
    Reuse,
}

impl Manifest {
    pub const FILE: &str = "handler.toml";
    /// The largest manifest, in bytes of JSON.
    pub const MAX_SIZE: usize = 64 * 1024;
    pub const DEFAULT_RETRIES: RetryPolicy =
        RetryPolicy { attempts: 20, backoff: Duration::from_secs(1) };

    /// The manifest of a component that comes without one.
    pub fn named(name: Name) -> Self {
        Self {
            name,
            component: None,
            attempts: None,
            backoff: None,
            timeout: None,
            memory: None,
            concurrency: None,
            rate: None,
            instance: Instances::Fresh,
            config: BTreeMap::new(),
            sources: SourceList::default(),
        }
    }

    pub fn load(path: &Path) -> Result<Self> {
        file::parse(&file::read(path)?, path)
    }

    pub fn from_toml(text: &str) -> Result<Self> {
        file::parse(text, Path::new(Self::FILE))
    }

    pub fn from_json(json: serde_json::Value) -> Result<Self> {
        serde_json::from_value(json)
            .map_err(|error| anyhow!("the manifest: {}", file::reword(&error.to_string())))
    }

    /// Whether a source has `shared = true`, a key that older runners cannot read.
    pub fn shares_a_source(&self) -> bool {
        self.sources.exclusive().count() < self.sources.len()
    }

    pub fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy {
            attempts: self.attempts.map_or(Self::DEFAULT_RETRIES.attempts, NonZeroU16::get),
            backoff: self.backoff.map_or(Self::DEFAULT_RETRIES.backoff, |span| span.0),
        }
    }

    /// The attempt timeout, capped at `max-timeout` in case that was lowered after the deploy.
    pub fn timeout(&self, tenant: &TenantConfig) -> Span {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT).min(tenant.max_timeout)
    }

    pub fn memory(&self, tenant: &TenantConfig) -> ByteSize {
        self.memory.unwrap_or(DEFAULT_MEMORY).min(tenant.max_memory)
    }

    /// Checks that the manifest stays within the tenant's ceilings and duly's own limits.
    pub fn check(&self, tenant: &TenantConfig) -> Result<()> {
        if let Some(timeout) = self.timeout {
            let ceiling = tenant.max_timeout;
            ensure!(!timeout.0.is_zero(), "`timeout` must be above 0");
            ensure!(
                timeout <= ceiling,
                "`timeout` is {timeout}, over the tenant's `max-timeout` of {ceiling}"
            );
        }
        if let Some(memory) = self.memory {
            let ceiling = tenant.max_memory;
            ensure!(memory >= ByteSize::kib(64), "`memory` is {memory}: write it like \"64MiB\"");
            ensure!(
                memory <= ceiling,
                "`memory` is {memory}, over the tenant's `max-memory` of {ceiling}"
            );
        }
        ensure!(self.sources.len() <= MAX_SOURCES, "a handler has at most {MAX_SOURCES} sources");
        ensure!(
            serde_json::to_vec(self)?.len() <= Self::MAX_SIZE,
            "a manifest is at most {} bytes",
            Self::MAX_SIZE
        );
        Ok(())
    }
}

/// Writes a size as a number of bytes, because `ByteSize` would serialize a rounded one.
fn exact_size<S: Serializer>(size: &Option<ByteSize>, serializer: S) -> Result<S::Ok, S::Error> {
    size.map(|size| size.as_u64()).serialize(serializer)
}

/// Reads `[config]`. Its values are text, but `product-id = 7` and `debug = true` need no quotes.
fn settings<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let text = |(name, value): (String, toml::Value)| match value {
        toml::Value::String(text) => Ok((name, text)),
        toml::Value::Integer(_) | toml::Value::Boolean(_) => Ok((name, value.to_string())),
        _ => Err(D::Error::custom(format!("the setting {name:?} must be text: put it in quotes"))),
    };
    BTreeMap::deserialize(input)?.into_iter().map(text).collect()
}

/// A rate limit: how many attempts may start in a period, such as `100/s` or `5/10m`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    count: NonZeroU32,
    period: Span,
}

text_schema!(Rate, "description": "Starts in a period, such as `100/s` or `5/10m`.");

impl Rate {
    /// The time from one start to the next.
    pub fn interval(self) -> Duration {
        self.period.0 / self.count.get()
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (count, period) = text.split_once('/')?;
            let period: Span = period.parse().or_else(|_| format!("1{period}").parse()).ok()?;
            let count = count.trim().parse().ok()?;
            (!period.0.is_zero()).then_some(Self { count, period })
        };
        parse().ok_or_else(|| format!("{text:?} is not a rate: write it like 100/s or 5/10m"))
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        format!("{}/{}", rate.count, rate.period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str) -> Result<Manifest, String> {
        Manifest::from_toml(&format!("name = 'a'\n{rest}")).map_err(|error| error.to_string())
    }

    #[test]
    fn a_manifest_is_stored_exactly() {
        let manifest = parse(
            "memory = '1000001B'\nrate = '100 / min'\ntimeout = '1m 30s'\n[config]\nid = 7\n\
             [[sources]]\nkind = 'list'\nkey = 'k'\npush = 'left'",
        )
        .unwrap();
        assert_eq!(manifest.config["id"], "7");
        assert_eq!(manifest.rate.unwrap().interval(), Duration::from_millis(600));
        let stored = serde_json::to_string(&manifest).unwrap();
        assert_eq!(serde_json::from_str::<Manifest>(&stored).unwrap(), manifest);
    }

    #[test]
    fn sharing_is_stored_only_when_asked_for_and_leaves_the_source_the_same() {
        let list = "[[sources]]\nkind = 'list'\nkey = 'k'\npush = 'left'";
        let [plain, shared] =
            [false, true].map(|shared| parse(&format!("{list}\nshared = {shared}")).unwrap());
        assert_eq!(
            serde_json::to_string(&plain.sources).unwrap(),
            r#"[{"kind":"list","key":"k","push":"left"}]"#
        );
        assert_eq!(Manifest::from_json(serde_json::json!(shared)).unwrap(), shared);
        assert_eq!((plain.shares_a_source(), shared.shares_a_source()), (false, true));
        assert_eq!(plain.sources[0], shared.sources[0]);
    }

    #[test]
    fn mistakes_give_their_line_and_the_fix() {
        for (text, expected) in [
            ("atempts = 3", "line 2: unknown key \"atempts\"; did you mean `attempts`?"),
            ("timeout = '30'", "line 2: \"30\" has no unit"),
            (
                "[[sources]]\nkind = 'list'\nkye = 'k'",
                "line 4: unknown key \"kye\"; did you mean `key`?",
            ),
            (
                "[[sources]]\nkind = 'sortedset'",
                "line 3: unknown value \"sortedset\"; did you mean `sorted-set`?",
            ),
            ("[[sources]]\nkind = 'list'\nkey = 'k'", "line 2: a list source needs `push`"),
            ("[[sources]]\nkind = 'sorted-set'\nkey = 'k'\npush = 'left'", "takes no `push`"),
            ("[[sources]]\nkind = 'cron'\nschedule = '@daily'\nshared = true", "takes no `shared`"),
            ("attempts = 0", "expected a whole number from 1"),
            ("zzz = 1", "unknown key \"zzz\" (known: name,"),
            ("[config]\nprice = 1.10", "put it in quotes"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_default_bends_to_the_ceiling_but_a_request_is_refused() {
        let tenant = TenantConfig { max_timeout: Span::from_secs(5), ..Default::default() };
        assert_eq!(parse("").unwrap().timeout(&tenant), Span::from_secs(5));
        let error = parse("timeout = '6s'").unwrap().check(&tenant).unwrap_err();
        assert!(error.to_string().contains("`max-timeout`"), "{error}");
    }
}
