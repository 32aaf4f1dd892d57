//! Counts the jobs of all of a tenant's queues, to enforce its `max-waiting`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use redis::RedisResult;

use super::{Store, cached::Backlog, status};
use crate::model::Name;

/// A cached count is reused for `TRUST`, but only while it is more than `MARGIN` below the limit.
const TRUST: Duration = Duration::from_secs(1);
const MARGIN: u64 = 200_000;

/// Returns the tenant's backlog: a cached count when far below `limit`, and otherwise a fresh one.
pub async fn count(store: &Arc<Store>, limit: u64) -> RedisResult<Arc<Backlog>> {
    let known = store.backlog.lock().unwrap().clone();
    if let Some(known) =
        known.filter(|it| it.counted.elapsed() < TRUST && it.total() + MARGIN < limit)
    {
        return Ok(known);
    }
    let counted = Instant::now();
    let count = async |name: Name| {
        RedisResult::Ok((name.clone(), status::counts(&store.queue(&name)).await?.kept()))
    };
    let kept = try_join_all(store.catalog().await?.into_keys().map(count)).await?;
    let backlog = Arc::new(Backlog { kept: kept.into_iter().collect(), counted });
    *store.backlog.lock().unwrap() = Some(backlog.clone());
    Ok(backlog)
}
