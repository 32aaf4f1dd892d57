//! What all tenants share: the layout's version, and who owns which key prefix.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};
use redis::{Cmd, RedisResult};

use super::{Components, Store, endings::Endings, keys};
use crate::{
    model::{KeySpace, Name},
    redis::{Redis, Watch, glob_escape, hash_tag},
};

const LAYOUT: u32 = 1;

pub struct Registry {
    redis: Arc<Redis>,
    endings: Arc<Endings>,
}

/// Every prefix ever recorded, with its tenant.
pub struct Prefixes(BTreeMap<String, String>);

fn check_owner(owner: &str, tenant: &Name, prefix: &str) -> Result<()> {
    ensure!(
        *owner == **tenant,
        "the `key-prefix` {prefix:?} of tenant {tenant} was recorded for tenant {owner}, \
         whose keys may still be in Redis: choose another"
    );
    Ok(())
}

impl Prefixes {
    /// Refuses a prefix that is another tenant's.
    pub fn check(&self, tenant: &Name, prefix: &str) -> Result<()> {
        self.0.get(prefix).map_or(Ok(()), |owner| check_owner(owner, tenant, prefix))
    }

    pub fn key_space(&self, tenant: &Name, prefix: &str) -> KeySpace {
        let within =
            self.0.range(prefix.to_owned()..).take_while(|(other, _)| other.starts_with(prefix));
        KeySpace::new(
            prefix,
            within.filter(|(_, owner)| ***owner != **tenant).map(|(other, _)| &**other),
        )
    }
}

impl Registry {
    /// Writes nothing.
    pub fn new(redis: Arc<Redis>) -> Self {
        Self { endings: Arc::default(), redis }
    }

    /// Checks the layout, and records it in a Redis that has none.
    pub async fn open(redis: Arc<Redis>) -> Result<Self> {
        let registry = Self::new(redis);
        if !registry.check_layout().await? {
            let link = &registry.redis.at(keys::LAYOUT).jobs;
            link.query::<()>(&Cmd::set_nx(keys::LAYOUT, LAYOUT)).await?;
        }
        Ok(registry)
    }

    /// Refuses a Redis that a newer duly has written to. `false` if none has.
    pub async fn check_layout(&self) -> Result<bool> {
        let link = &self.redis.at(keys::LAYOUT).jobs;
        let Some(found) = link.query::<Option<u32>>(&Cmd::get(keys::LAYOUT)).await? else {
            return Ok(false);
        };
        ensure!(
            found <= LAYOUT,
            "this Redis holds duly's data in layout {found}, and this runner knows only {LAYOUT}: \
             upgrade it"
        );
        Ok(true)
    }

    /// Records the tenant's prefix for good, so that its keys never pass to another tenant.
    pub async fn enrol(&self, tenant: &Name, prefix: &str) -> Result<Arc<Store>> {
        check_owner(&self.record(keys::PREFIXES, prefix, tenant).await?, tenant, prefix)?;
        // The first tag stays, so the tenant's jobs are found again if its prefix changes.
        let tag = self.record(keys::TAGS, tenant, keys::tag(tenant, prefix)).await?;
        Ok(self.store(tenant, &tag))
    }

    /// The tenant's queues, with nothing recorded.
    pub async fn visit(&self, tenant: &Name, prefix: &str) -> Result<Arc<Store>> {
        Ok(self.store(tenant, &self.tag(tenant, prefix).await?))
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
        Arc::new(Store {
            redis: self.redis.at(&keys.stem),
            keys,
            endings: self.endings.clone(),
            catalog: Default::default(),
            backlog: Default::default(),
            accepted: Default::default(),
        })
    }

    /// Deletes all that a removed tenant has in Redis, and counts the keys. Its prefixes stay
    /// recorded. Under an empty prefix the keys are the application's, so those stay too.
    pub async fn purge(&self, tenant: &Name) -> RedisResult<Option<u64>> {
        let tag = self.recorded(keys::TAGS, tenant).await?;
        let Some(store) = tag.map(|tag| self.store(tenant, &tag)) else { return Ok(None) };
        let components = Components::new(self.redis.clone());
        for name in store.catalog().await?.keys() {
            for version in store.queue(name).release().await?.1.versions {
                components.release(&version.digest, &version.usage).await?;
            }
        }
        let mut count = self.unlink(&store.keys.stem, |_| true).await?;
        let prefixes = self.prefixes().await?;
        for (prefix, _) in
            prefixes.0.iter().filter(|(prefix, owner)| !prefix.is_empty() && ***owner == **tenant)
        {
            let owned = prefixes.key_space(tenant, prefix);
            count += self.unlink(prefix, |key| owned.check(key).is_ok()).await?;
        }
        Ok(Some(count))
    }

    async fn unlink(&self, prefix: &str, chosen: impl Fn(&[u8]) -> bool) -> RedisResult<u64> {
        let redis = self.redis.at(prefix);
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

    /// Sets a field unless it is set, and gives its value. It reads first, so that a runner can
    /// start on a full Redis and drain it.
    async fn record(&self, hash: &str, field: &str, value: &str) -> RedisResult<String> {
        if let Some(recorded) = self.recorded(hash, field).await? {
            return Ok(recorded);
        }
        let link = &self.redis.at(hash).jobs;
        link.write::<()>(&Cmd::hset_nx(hash, field, value)).await?;
        link.query(&Cmd::hget(hash, field)).await
    }

    async fn recorded(&self, hash: &str, field: &str) -> RedisResult<Option<String>> {
        self.redis.at(hash).jobs.query(&Cmd::hget(hash, field)).await
    }

    /// Reading them arms [`Self::watch_prefixes`].
    pub async fn prefixes(&self) -> RedisResult<Prefixes> {
        self.redis
            .at(keys::PREFIXES)
            .claims
            .query(&Cmd::hgetall(keys::PREFIXES))
            .await
            .map(Prefixes)
    }

    pub fn watch_prefixes(&self) -> Watch {
        self.redis.watch(vec![keys::PREFIXES.into()])
    }
}
