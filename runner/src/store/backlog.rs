//! Holds a tenant to its `max-waiting`, over all of its queues.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use redis::RedisResult;

use super::{Store, cached::Backlog, status};
use crate::model::Name;

/// A count is trusted for this long, but only while it is this far below the limit.
const TRUST: Duration = Duration::from_secs(1);
const MARGIN: u64 = 200_000;

/// Exact enough to be compared with `limit`.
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
