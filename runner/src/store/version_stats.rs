//! Counters for each version of a handler, from which a canary is judged.

use redis::{Cmd, RedisResult};
use serde::{Deserialize, Serialize};

use super::Queue;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VersionStats {
    pub done: u64,
    /// Failed attempts.
    pub failed: u64,
    /// The total run time of the jobs that are done.
    pub micros: u64,
}

impl VersionStats {
    /// The mean run time of the jobs that are done.
    pub fn mean_ms(self) -> Option<f64> {
        (self.done > 0).then(|| self.micros as f64 / self.done as f64 / 1000.0)
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            done: self.done.saturating_sub(earlier.done),
            failed: self.failed.saturating_sub(earlier.failed),
            micros: self.micros.saturating_sub(earlier.micros),
        }
    }
}

/// Fields of `meta`, which `complete.lua` and `fail.lua` add to.
fn fields(version: u32) -> [String; 3] {
    ["done", "failed", "micros"].map(|figure| format!("{figure}:{version}"))
}

pub async fn read(queue: &Queue, version: u32) -> RedisResult<VersionStats> {
    let read = Cmd::hmget(&queue.keys.meta, &fields(version));
    let [done, failed, micros] =
        queue.redis().jobs.query::<[Option<u64>; 3]>(&read).await?.map(Option::unwrap_or_default);
    Ok(VersionStats { done, failed, micros })
}

pub async fn delete(queue: &Queue, version: u32) -> RedisResult<()> {
    queue.redis().jobs.query(&Cmd::hdel(&queue.keys.meta, &fields(version))).await
}
