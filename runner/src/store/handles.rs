//! The handles that the functions of `store` take first: a tenant's [`Store`], or one of its
//! [`Queue`]s.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, RwLock},
};

use redis::RedisResult;

use super::{
    cached::{AcceptedWrites, Backlog},
    keys::{QueueKeys, TenantKeys},
    waiters::Waiters,
};
use crate::{
    model::Name,
    redis::{Link, Redis, Watch},
};

/// A handle on one tenant's data in Redis.
pub struct Store {
    pub(super) redis: Redis,
    pub(super) keys: TenantKeys,
    pub(super) waiters: Arc<Waiters>,
    /// The catalog as it was last read.
    catalog: RwLock<Catalog>,
    pub(super) backlog: Mutex<Option<Arc<Backlog>>>,
    pub(super) accepted: AcceptedWrites,
}

/// Every queue that has ever had a handler, and whether it has one now.
pub type Catalog = BTreeMap<Name, bool>;

/// A job was sent to a queue that nothing serves.
#[derive(Debug, thiserror::Error)]
#[error("no handler is deployed for the queue {queue:?}; {}", match &existing[..] {
    [] => "there are no queues yet".into(),
    names => format!("the queues are: {}", names.join(", ")),
})]
pub struct NoSuchQueue {
    queue: String,
    existing: Vec<String>,
}

impl NoSuchQueue {
    pub fn new(queue: &str, catalog: &Catalog) -> Self {
        let deployed = catalog.iter().filter(|(_, deployed)| **deployed);
        Self { queue: queue.into(), existing: deployed.map(|(name, _)| name.to_string()).collect() }
    }
}

impl Store {
    pub(super) fn new(redis: Redis, keys: TenantKeys, waiters: Arc<Waiters>) -> Self {
        let (catalog, backlog, accepted) = Default::default();
        Self { redis, keys, waiters, catalog, backlog, accepted }
    }

    /// A fresh key name for a probe to write. The caller must delete the key or let it expire.
    pub fn probe_key(&self) -> String {
        self.keys.probe()
    }

    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    pub fn queue(self: &Arc<Self>, name: &Name) -> Queue {
        Queue { store: self.clone(), name: name.clone(), keys: self.keys.queue(name) }
    }

    pub async fn catalog(&self) -> RedisResult<Catalog> {
        self.read_catalog(&self.redis.jobs).await
    }

    /// The catalog, read so as to arm [`Self::watch_catalog`].
    pub async fn watched_catalog(&self) -> RedisResult<Catalog> {
        self.read_catalog(&self.redis.claims).await
    }

    async fn read_catalog(&self, link: &Link) -> RedisResult<Catalog> {
        let read = redis::Cmd::hgetall(&self.keys.catalog);
        let stored: BTreeMap<String, bool> = link.query(&read).await?;
        let entry = |(name, deployed): (String, bool)| Some((name.parse().ok()?, deployed));
        let catalog: Catalog = stored.into_iter().filter_map(entry).collect();
        self.catalog.write().unwrap().clone_from(&catalog);
        Ok(catalog)
    }

    pub fn watch_catalog(&self) -> Watch {
        self.redis.watch(vec![self.keys.catalog.clone().into()])
    }

    /// Checks that the queue has a handler. Redis is asked only if the cached catalog says that it
    /// has none.
    pub async fn check_deployed(&self, queue: &Name) -> RedisResult<Result<(), NoSuchQueue>> {
        let deployed = |catalog: &Catalog| catalog.get(queue) == Some(&true);
        if deployed(&self.catalog.read().unwrap()) {
            return Ok(Ok(()));
        }
        let catalog = self.catalog().await?;
        Ok(if deployed(&catalog) { Ok(()) } else { Err(NoSuchQueue::new(queue, &catalog)) })
    }
}

/// A handle on one queue: its name, its keys and its tenant's connections.
pub struct Queue {
    pub(super) store: Arc<Store>,
    pub(super) name: Name,
    pub(super) keys: QueueKeys,
}

impl Queue {
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub(super) fn redis(&self) -> &Redis {
        &self.store.redis
    }
}
