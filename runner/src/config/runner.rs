use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::Deserialize;

use super::{Secret, TenantConfig, file};
use crate::model::{Name, time::Span};

/// `duly.toml`: the operator's file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// Redis's URL. Without one, the runner starts a private Redis.
    pub redis: Option<Secret>,
    pub listen: Secret,
    /// How many attempts this runner runs at once.
    pub concurrency: usize,
    /// How long a runner may stay silent before others take over its jobs.
    pub lease: Span,
    pub max_stack: ByteSize,
    /// Deserialized only to validate the table. `parse` merges its keys into each of `tenants`.
    tenant_defaults: TenantConfig,
    pub tenants: BTreeMap<Name, TenantConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            redis: None,
            listen: Secret::new("127.0.0.1:7171"),
            concurrency: 256,
            lease: Span::from_secs(10),
            max_stack: ByteSize::mib(1),
            tenant_defaults: TenantConfig::default(),
            tenants: [(Name::default_tenant(), TenantConfig::default())].into(),
        }
    }
}

impl Config {
    /// The given file, or else `duly.toml` if there is one.
    pub fn file(given: Option<&Path>) -> Option<&Path> {
        given.or(Some(Path::new("duly.toml")).filter(|path| path.exists()))
    }

    /// Reads the file, or uses the defaults if there is none. With the private Redis, each tenant
    /// that has no database gets an SQLite file in the data folder.
    pub fn load(path: Option<&Path>, data_dir: &Path) -> Result<Self> {
        let mut config = match Self::file(path) {
            Some(path) => Self::parse(&file::read(path)?, path)?,
            None => Self::default(),
        };
        if config.redis.is_none() {
            for (name, tenant) in &mut config.tenants {
                tenant.database =
                    tenant.database.take().or(Some(Self::embedded_database(name, data_dir)));
            }
        }
        Ok(config)
    }

    pub fn embedded_database(tenant: &Name, data_dir: &Path) -> Secret {
        let file = data_dir.join(format!("{tenant}.db"));
        let file = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        Secret::new(format!("sqlite://{file}"))
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        // The first pass finds mistakes while their line numbers are known. The second merges
        // `tenant-defaults` into each tenant.
        let mut config: Self = file::parse(text, path)?;
        let document: toml::Table = file::parse(text, path)?;
        let table = |value: Option<&toml::Value>| {
            value.and_then(toml::Value::as_table).cloned().unwrap_or_default()
        };
        let tenants = table(document.get("tenants"));
        for (name, tenant) in &mut config.tenants {
            let mut merged = table(document.get("tenant-defaults"));
            merged.extend(table(tenants.get(&**name)));
            *tenant = merged.try_into()?;
        }
        config.check().with_context(|| path.display().to_string())?;
        Ok(config)
    }

    /// The first setting that differs in `other` and that cannot change without a restart.
    pub fn needs_restart_for(&self, other: &Self) -> Option<&'static str> {
        let settings = [
            ("redis", self.redis == other.redis),
            ("listen", self.listen == other.listen),
            ("concurrency", self.concurrency == other.concurrency),
            ("lease", self.lease == other.lease),
            ("max-stack", self.max_stack == other.max_stack),
        ];
        settings.into_iter().find(|(_, same)| !same).map(|(name, _)| name)
    }

    fn check(&self) -> Result<()> {
        ensure!((1..=10_000).contains(&self.concurrency), "`concurrency` is 1 to 10000");
        let leases = Duration::from_millis(200)..=Duration::from_secs(3600);
        ensure!(leases.contains(&self.lease.0), "`lease` is 200ms to 1h");
        let stacks = ByteSize::kib(64)..=ByteSize::mib(64);
        ensure!(stacks.contains(&self.max_stack), "`max-stack` is 64KiB to 64MiB");
        let mut owners = BTreeMap::new();
        for (name, tenant) in &self.tenants {
            tenant.check(name).with_context(|| format!("tenant {name}"))?;
            let prefix = tenant.key_prefix(name);
            if let Some(other) = owners.insert(prefix.clone(), name) {
                bail!("tenants {other} and {name} have the same `key-prefix`, {prefix:?}");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config, String> {
        Config::parse(text, Path::new("duly.toml")).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn tenants_inherit_the_defaults_and_override_them() {
        let text = "[tenant-defaults]\nmax-rows = 5\nmax-writes = 6\n[tenants.a]\nmax-rows = 7";
        let config = parse(text).unwrap();
        let [(name, tenant)] = &Vec::from_iter(config.tenants)[..] else { panic!("one tenant") };
        assert_eq!((tenant.max_rows, tenant.max_writes), (7, 6));
        assert_eq!(tenant.key_prefix(name), "{a}:");
    }

    #[test]
    fn a_file_without_tenants_has_the_default_one() {
        let config =
            parse("\u{feff}lease = '2s'\r\n[tenant-defaults]\r\nmax-rows = 5\r\n").unwrap();
        assert_eq!(config.tenants[&Name::default_tenant()].max_rows, 5);
    }

    #[test]
    fn a_mistyped_key_gives_its_line_and_the_nearest_name_but_no_password() {
        let error = parse("\n[tenants.a]\ndatabse = 'mysql://u:hunter2@db/shop'").unwrap_err();
        assert!(error.starts_with("duly.toml, line 3: unknown key \"databse\""), "{error}");
        assert!(error.contains("did you mean `database`?") && !error.contains("hunter2"));
        assert!(parse("[tenants.a]\nmax_rows = 1").unwrap_err().contains("mean `max-rows`?"));
    }

    #[test]
    fn the_environment_is_read_and_a_missing_variable_is_named() {
        let config = parse("redis = 'redis://${CARGO_PKG_NAME}/1'").unwrap();
        assert_eq!(config.redis.unwrap().expose(), "redis://duly/1");
        assert!(parse("redis = '${DULY_UNSET}'").unwrap_err().contains("DULY_UNSET is not set"));
    }

    #[test]
    fn two_tenants_cannot_share_a_prefix() {
        let error = parse("[tenants.a]\n[tenants.b]\nkey-prefix = '{a}:'").unwrap_err();
        assert!(error.contains("tenants a and b have the same `key-prefix`"), "{error}");
    }
}
