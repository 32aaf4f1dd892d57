use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::{HttpHosts, Secret};
use crate::model::{KeySpace, Name, effects, time::Span};

/// A `[tenants.NAME]` table: what the tenant is granted, and its ceilings.
/// `docs/configuration.md` explains each key.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct TenantConfig {
    pub database: Option<Secret>,
    pub time_zone: Option<String>,
    pub non_transactional_tables: Vec<String>,
    pub key_prefix: Option<String>,
    pub http_hosts: HttpHosts,
    pub http_proxy: Option<Secret>,
    pub no_proxy: HttpHosts,
    pub smtp: Option<Smtp>,
    pub weight: u32,
    pub dead_retention: Option<Span>,
    pub max_waiting: u64,
    pub max_handlers: usize,
    pub max_sources: usize,
    pub max_mails: usize,
    pub max_concurrency: Option<usize>,
    pub max_timeout: Span,
    pub max_memory: ByteSize,
    pub max_db_connections: usize,
    pub max_payload: ByteSize,
    pub max_result: ByteSize,
    pub max_rows: usize,
    pub max_reply: ByteSize,
    pub max_elements: u64,
    pub max_writes: usize,
    pub max_follow_ups: usize,
    pub max_staged: ByteSize,
    pub max_log: ByteSize,
    pub max_component: ByteSize,
    pub max_compile_time: Span,
    pub max_compile_memory: ByteSize,
    pub max_versions: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Smtp {
    pub url: Secret,
    pub sender: String,
}

impl Default for TenantConfig {
    fn default() -> Self {
        Self {
            database: None,
            time_zone: None,
            non_transactional_tables: Vec::new(),
            key_prefix: None,
            http_hosts: HttpHosts::default(),
            http_proxy: None,
            no_proxy: HttpHosts::default(),
            smtp: None,
            weight: 1,
            dead_retention: None,
            max_waiting: 20_000_000,
            max_handlers: 200,
            max_sources: 100,
            max_mails: 100,
            max_concurrency: None,
            max_timeout: Span::from_secs(3600),
            max_memory: ByteSize::mib(512),
            max_db_connections: 16,
            max_payload: ByteSize::mib(2),
            max_result: ByteSize::mib(2),
            max_rows: 100_000,
            max_reply: ByteSize::mib(16),
            max_elements: 50_000,
            max_writes: 10_000,
            max_follow_ups: 2_000,
            max_staged: ByteSize::mib(8),
            max_log: ByteSize::kib(8),
            max_component: ByteSize::mib(64),
            max_compile_time: Span::from_secs(300),
            max_compile_memory: ByteSize::gib(4),
            max_versions: 20,
        }
    }
}

impl TenantConfig {
    /// An attempt must end well inside the day for which receipts are kept.
    const LONGEST_TIMEOUT: Duration = Duration::from_secs(12 * 3600);

    pub fn key_prefix(&self, tenant: &Name) -> String {
        match &self.key_prefix {
            Some(prefix) => prefix.clone(),
            None if *tenant == Name::default_tenant() => String::new(),
            None => format!("{{{tenant}}}:"),
        }
    }

    pub fn staging_limits(&self) -> effects::Limits {
        effects::Limits {
            writes: self.max_writes,
            follow_ups: self.max_follow_ups,
            staged: self.max_staged,
            payload: self.max_payload,
            result: self.max_result,
        }
    }

    pub(super) fn check(&self, tenant: &Name) -> Result<()> {
        let reserved = KeySpace::RESERVED;
        ensure!(
            !self.key_prefix(tenant).starts_with(reserved),
            "`key-prefix` cannot start with {reserved:?}, which is the runner's own"
        );
        ensure!(self.max_timeout.0 <= Self::LONGEST_TIMEOUT, "`max-timeout` is at most 12h");
        ensure!(self.max_memory <= ByteSize::gib(4), "`max-memory` is at most 4GiB");
        ensure!((1..=1000).contains(&self.weight), "`weight` is 1 to 1000");
        ensure!(self.max_concurrency != Some(0), "`max-concurrency` is at least 1");
        ensure!(self.max_db_connections >= 1, "`max-db-connections` is at least 1");
        ensure!(self.max_versions >= 2, "`max-versions` is at least 2, so that rollback works");
        Ok(())
    }
}
