//! What all tenants share: who owns which key prefix, and which hash tag each has.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::{Result, bail, ensure};
use redis::{Cmd, RedisResult};

use super::{
    Components, Prefixes, Store, deployment, keys, layout, prefixes::check_owner,
    scripts::write_even_if_full, waiters::Waiters,
};
use crate::{
    config::{Source, TenantConfig},
    model::Name,
    redis::{Redis, Watch, glob_escape, hash_tag},
};

/// Records tenants in Redis, and hands out each one's [`Store`].
pub struct Registry {
    redis: Arc<Redis>,
    waiters: Arc<Waiters>,
    /// The prefixes that this process has seen, kept so that it can record them again if Redis
    /// loses them.
    prefixes: Mutex<Prefixes>,
    tags: Mutex<BTreeMap<Name, String>>,
}

impl Registry {
    /// Makes a registry without contacting Redis.
    pub fn new(redis: Arc<Redis>) -> Self {
        Self { waiters: Arc::default(), prefixes: Mutex::default(), tags: Mutex::default(), redis }
    }

    /// Like [`Self::new`], but checks the layout.
    pub async fn open(redis: Arc<Redis>) -> Result<Self> {
        let registry = Self::new(redis);
        registry.check_layout().await?;
        Ok(registry)
    }

    /// Refuses a Redis that a newer duly has written to.
    pub async fn check_layout(&self) -> Result<()> {
        layout::check(layout::read(&self.redis).await?)
    }

    /// Adds prefixes from an earlier run of this runner, which Redis may have lost since.
    pub fn remember(&self, earlier: BTreeMap<String, String>) {
        self.prefixes.lock().unwrap().remember(earlier);
    }

    /// Refuses a prefix that belongs to another tenant, or a new one that would take over the key
    /// of another tenant's source.
    pub async fn check_prefix(&self, known: &Prefixes, tenant: &Name, prefix: &str) -> Result<()> {
        known.check(tenant, prefix)?;
        for (other, shorter) in known.losers(tenant, prefix) {
            let Some(store) = self.find(&other).await? else { continue };
            for (handler, (_, deployment)) in deployment::read_all(&store).await? {
                let mut keys = deployment.sources().iter().filter_map(Source::key);
                if let Some(key) = keys.find(|key| key.starts_with(&prefix[shorter.len()..])) {
                    bail!(
                        "the `key-prefix` {prefix:?} of tenant {tenant} would take {key:?} from tenant \
                         {other}, whose handler {handler} reads it: choose another, or undeploy that"
                    );
                }
            }
        }
        Ok(())
    }

    /// Records the tenant's prefix for good, so that its keys never pass to another tenant.
    pub async fn register(&self, tenant: &Name, prefix: &str) -> Result<Arc<Store>> {
        check_owner(&self.record(keys::PREFIXES, prefix, tenant).await?, tenant, prefix)?;
        // The first tag stays, so the tenant's jobs are found again if its prefix changes.
        let tag = self.record(keys::TAGS, tenant, keys::tag(tenant, prefix)).await?;
        self.tags.lock().unwrap().insert(tenant.clone(), tag.clone());
        Ok(self.store(tenant, &tag))
    }

    /// The tenant's store. Unlike [`Self::register`], this records nothing in Redis.
    pub async fn store_of(&self, tenant: &Name, prefix: &str) -> Result<Arc<Store>> {
        Ok(self.store(tenant, &self.tag(tenant, prefix).await?))
    }

    /// One tenant's store for each Redis primary that holds any of these tenants.
    pub async fn one_store_per_primary(
        &self,
        tenants: &BTreeMap<Name, TenantConfig>,
    ) -> Result<Vec<Arc<Store>>> {
        let mut stores = BTreeMap::new();
        for (name, tenant) in tenants {
            let store = self.store_of(name, &tenant.key_prefix(name)).await?;
            stores.entry(store.redis().place()).or_insert(store);
        }
        Ok(stores.into_values().collect())
    }

    /// The tenant's hash tag. In a cluster one script must reach both its queues and its own keys,
    /// so its prefix has to have that tag.
    pub async fn tag(&self, tenant: &Name, prefix: &str) -> Result<String> {
        let recorded = self.recorded(keys::TAGS, tenant).await?;
        let tag = recorded.unwrap_or_else(|| keys::tag(tenant, prefix).into());
        ensure!(
            !self.redis.is_cluster() || hash_tag(prefix) == Some(&tag),
            "in a cluster, the keys of tenant {tenant} need the hash tag {{{tag}}}, which its prefix \
             {prefix:?} lacks: set `key-prefix = \"{{{tag}}}:\"`, and have the application use it too"
        );
        Ok(tag)
    }

    fn store(&self, tenant: &Name, tag: &str) -> Arc<Store> {
        let keys = keys::TenantKeys::new(tenant, tag);
        Arc::new(Store::new(self.redis.for_key(&keys.stem), keys, self.waiters.clone()))
    }

    /// The store of a tenant that has ever been registered.
    pub async fn find(&self, tenant: &Name) -> RedisResult<Option<Arc<Store>>> {
        Ok(self.recorded(keys::TAGS, tenant).await?.map(|tag| self.store(tenant, &tag)))
    }

    /// Deletes all that a removed tenant has in Redis, and returns the number of keys. Its prefixes
    /// stay recorded. Keys under an empty prefix are the application's, so they stay too.
    pub async fn purge(&self, tenant: &Name, store: &Arc<Store>) -> RedisResult<u64> {
        let components = Components::new(self.redis.clone());
        for name in store.catalog().await?.keys() {
            for version in deployment::read(&store.queue(name)).await?.1.versions {
                components.remove_use(&version.digest, &version.usage).await?;
            }
        }
        components.announce_purge().await?;
        let mut count = self.unlink(&store.keys.stem, |_| true).await?;
        let prefixes = self.prefixes().await?;
        for prefix in prefixes.of(tenant).filter(|prefix| !prefix.is_empty()) {
            let owned = prefixes.key_space(tenant, prefix);
            count += self.unlink(prefix, |key| owned.check(key).is_ok()).await?;
        }
        Ok(count)
    }

    async fn unlink(&self, prefix: &str, chosen: impl Fn(&[u8]) -> bool) -> RedisResult<u64> {
        let redis = self.redis.for_key(prefix);
        let server = redis.server().await?;
        let (mut scan, mut count) = (server.scan(glob_escape(prefix) + "*"), 0);
        while let Some(mut keys) = scan.next().await? {
            keys.retain(|key| chosen(key));
            if !keys.is_empty() {
                count += redis.jobs.query::<u64>(&Cmd::unlink(keys)).await?;
            }
        }
        Ok(count)
    }

    /// Sets a hash field unless it is already set, and returns the stored value.
    async fn record(&self, hash: &str, field: &str, value: &str) -> RedisResult<String> {
        if let Some(recorded) = self.recorded(hash, field).await? {
            return Ok(recorded);
        }
        let link = &self.redis.for_key(hash).jobs;
        write_even_if_full("HSETNX", hash, (field, value)).write::<()>(link).await?;
        link.query(&Cmd::hget(hash, field)).await
    }

    async fn recorded(&self, hash: &str, field: &str) -> RedisResult<Option<String>> {
        self.redis.for_key(hash).jobs.query(&Cmd::hget(hash, field)).await
    }

    /// Returns every prefix ever known, and records again any that Redis has lost. Reading them
    /// arms [`Self::watch_prefixes`].
    pub async fn prefixes(&self) -> RedisResult<Prefixes> {
        let link = &self.redis.for_key(keys::PREFIXES).claims;
        let found = link.query(&Cmd::hgetall(keys::PREFIXES)).await?;
        let (prefixes, forgotten) = {
            let mut prefixes = self.prefixes.lock().unwrap();
            let forgotten = prefixes.update(found);
            (prefixes.clone(), forgotten)
        };
        for (prefix, owner) in &forgotten {
            self.record(keys::PREFIXES, prefix, owner).await?;
        }
        if !forgotten.is_empty() {
            let tags = self.tags.lock().unwrap().clone();
            for (tenant, tag) in &tags {
                self.record(keys::TAGS, tenant, tag).await?;
            }
        }
        Ok(prefixes)
    }

    pub fn watch_prefixes(&self) -> Watch {
        self.redis.watch(vec![keys::PREFIXES.into()])
    }
}
