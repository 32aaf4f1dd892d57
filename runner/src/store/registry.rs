//! What all tenants share: the layout's version, and who owns which key prefix.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};
use redis::{Cmd, RedisResult};

use super::{Components, Store, endings::Endings, keys};
use crate::{
    model::{KeySpace, Name},
    redis::{Redis, Watch, glob_escape},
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
    /// Refuses a Redis that a newer duly has written to.
    pub async fn open(redis: Arc<Redis>) -> Result<Self> {
        match redis.jobs.query::<Option<u32>>(&Cmd::get(keys::LAYOUT)).await? {
            Some(found) => ensure!(
                found <= LAYOUT,
                "this Redis holds duly's data in layout {found}, and this runner knows only \
                 {LAYOUT}: upgrade it"
            ),
            None => redis.jobs.query(&Cmd::set_nx(keys::LAYOUT, LAYOUT)).await?,
        }
        Ok(Self { endings: Endings::new(&redis), redis })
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
        self.prefixes().await?.check(tenant, prefix)?;
        let tag: Option<String> = self.redis.jobs.query(&Cmd::hget(keys::TAGS, &**tenant)).await?;
        Ok(self.store(tenant, tag.as_deref().unwrap_or(keys::tag(tenant, prefix))))
    }

    fn store(&self, tenant: &Name, tag: &str) -> Arc<Store> {
        Arc::new(Store {
            redis: self.redis.clone(),
            keys: keys::TenantKeys::new(tenant, tag),
            endings: self.endings.clone(),
            catalog: Default::default(),
            backlog: Default::default(),
        })
    }

    /// Deletes all that a removed tenant has in Redis, and counts the keys. Its prefixes stay
    /// recorded. Under an empty prefix the keys are the application's, so those stay too.
    pub async fn purge(&self, tenant: &Name) -> RedisResult<Option<u64>> {
        let tag: Option<String> = self.redis.jobs.query(&Cmd::hget(keys::TAGS, &**tenant)).await?;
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
        let (mut scan, mut count) = (self.redis.scan(glob_escape(prefix) + "*"), 0);
        while let Some(mut keys) = scan.next().await? {
            keys.retain(|key| chosen(key));
            if !keys.is_empty() {
                count += self.redis.jobs.query::<u64>(&Cmd::unlink(keys)).await?;
            }
        }
        Ok(count)
    }

    /// Sets a field unless it is set, and gives its value. It reads first, so that a runner can
    /// start on a full Redis and drain it.
    async fn record(&self, hash: &str, field: &str, value: &str) -> RedisResult<String> {
        let link = &self.redis.jobs;
        if let Some(recorded) = link.query(&Cmd::hget(hash, field)).await? {
            return Ok(recorded);
        }
        link.query::<()>(&Cmd::hset_nx(hash, field, value)).await?;
        link.query(&Cmd::hget(hash, field)).await
    }

    /// Reading them arms [`Self::watch_prefixes`].
    pub async fn prefixes(&self) -> RedisResult<Prefixes> {
        self.redis.claims.query(&Cmd::hgetall(keys::PREFIXES)).await.map(Prefixes)
    }

    pub fn watch_prefixes(&self) -> Watch {
        self.redis.watcher.watch(vec![keys::PREFIXES.into()])
    }
}
