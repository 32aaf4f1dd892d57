//! Holds a tenant to its `max-waiting`, over all of its queues.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use redis::RedisResult;

use super::Store;
use crate::model::Name;

/// A count is trusted for this long, but only while it is this far below the limit.
const TRUST: Duration = Duration::from_secs(1);
const MARGIN: u64 = 200_000;

/// How many jobs each queue keeps: those that wait, and the dead and blocked ones.
pub struct Backlog {
    kept: BTreeMap<Name, u64>,
    counted: Instant,
}

impl Backlog {
    pub fn total(&self) -> u64 {
        self.kept.values().sum()
    }

    /// How many one queue may keep, beside what the others have.
    pub fn capacity(&self, queue: &Name, limit: u64) -> u64 {
        limit.saturating_sub(self.total() - self.kept.get(queue).unwrap_or(&0))
    }
}

impl Store {
    /// Exact enough to be compared with `limit`.
    pub async fn backlog(self: &Arc<Self>, limit: u64) -> RedisResult<Arc<Backlog>> {
        let known = self.backlog.lock().unwrap().clone();
        if let Some(known) =
            known.filter(|it| it.counted.elapsed() < TRUST && it.total() + MARGIN < limit)
        {
            return Ok(known);
        }
        let counted = Instant::now();
        let count = async |name: Name| {
            RedisResult::Ok((name.clone(), self.queue(&name).counts().await?.kept()))
        };
        let kept = try_join_all(self.catalog().await?.into_keys().map(count)).await?;
        let backlog = Arc::new(Backlog { kept: kept.into_iter().collect(), counted });
        *self.backlog.lock().unwrap() = Some(backlog.clone());
        Ok(backlog)
    }
}
