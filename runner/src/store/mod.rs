//! The runner's own data in Redis. Every change of a job's state is one script in `lua/`.

mod ack;
mod backlog;
mod chart;
mod claim;
mod commands;
mod components;
mod deployment;
mod enqueue;
mod error_groups;
mod find;
mod fleet;
mod keys;
mod layout;
#[cfg(test)]
mod model_test;
mod operate;
mod permissions;
mod prefixes;
mod registrations;
mod registry;
mod scripts;
mod search;
mod sources;
mod status;
mod tokens;
mod version_stats;
mod waiters;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, RwLock},
};

use redis::{ErrorKind, RedisError, RedisResult, ToRedisArgs};

pub use ack::{Completed, Failed};
pub use chart::{Activity, Point, Range, Recent, Window};
pub use claim::{Batch, Claim, ClaimedJob, FencedId, Hold, RedisSource};
pub use commands::{Check, CommandError, CommandLimits, Cost, Reply, Scalar, Verdict};
pub use components::Components;
pub use deployment::{Canary, Deployment, Deployments, Revision, Setting, Version};
pub use enqueue::{Admission, EnqueueError, Enqueued, too_many_waiting};
pub use find::Found;
pub use fleet::{Fleet, Runner};
pub use layout::LAYOUT;
pub use operate::{Action, Condition, Response};
pub use prefixes::Prefixes;
pub use registrations::Registration;
pub use registry::Registry;
pub use sources::{Event, KeyEvent, SourceState};
pub use status::{QueueStatus, SourceStatus, Survey};
pub use tokens::{Scope, Token};
pub use version_stats::VersionStats;
pub use waiters::Waiter;

use self::{
    keys::{QueueKeys, TenantKeys},
    waiters::Waiters,
};
use crate::{
    model::{DecodeError, Name},
    redis::{Call, Link, Redis, Watch},
};

/// One tenant's queues.
pub struct Store {
    redis: Redis,
    keys: TenantKeys,
    waiters: Arc<Waiters>,
    /// As last read.
    catalog: RwLock<Catalog>,
    backlog: Mutex<Option<Arc<backlog::Backlog>>>,
    accepted: commands::Accepted,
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

    /// Asks Redis only if the queue had no handler when the catalog was last read.
    pub async fn check_deployed(&self, queue: &Name) -> RedisResult<Result<(), NoSuchQueue>> {
        let deployed = |catalog: &Catalog| catalog.get(queue) == Some(&true);
        if deployed(&self.catalog.read().unwrap()) {
            return Ok(Ok(()));
        }
        let catalog = self.catalog().await?;
        Ok(if deployed(&catalog) { Ok(()) } else { Err(NoSuchQueue::new(queue, &catalog)) })
    }
}

/// One queue. Its methods are spread over this room's files by what they do.
pub struct Queue {
    store: Arc<Store>,
    name: Name,
    keys: QueueKeys,
}

impl Queue {
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    fn redis(&self) -> &Redis {
        &self.store.redis
    }
}

impl From<DecodeError> for RedisError {
    fn from(damaged: DecodeError) -> Self {
        (ErrorKind::Parse, "stored data cannot be read", damaged.to_string()).into()
    }
}

/// A small write that a full Redis does not refuse: what an operator or a runner needs to recover.
fn write_even_if_full(command: &str, key: &str, args: impl ToRedisArgs) -> Call {
    let mut call = scripts::FORCE.call([key]);
    call.arg((command, args));
    call
}

/// Reads a script's reply that is one of a few words.
fn word<T: serde::de::DeserializeOwned>(word: &str) -> Result<T, DecodeError> {
    let input = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(word);
    T::deserialize(input).map_err(|_| DecodeError::Malformed)
}
