//! A queue's figures. Reading them costs the same whatever the backlog.

use redis::{Cmd, RedisResult};
use serde::{Deserialize, Serialize};

use super::{Feed, Queue, scripts};
use crate::{
    config::{Source, Unit},
    model::time::ONLY_MILLISECONDS,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueStatus {
    /// Delayed and retrying jobs too.
    pub waiting: u64,
    pub running: u64,
    pub dead: u64,
    /// Successes ever, on all runners.
    pub done: u64,
    /// Attempts used up ever.
    pub failed: u64,
    pub paused: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceStatus {
    pub kind: String,
    pub name: String,
    /// Items that have not been taken yet, due or not.
    pub backlog: u64,
    pub error: Option<String>,
}

impl SourceStatus {
    pub fn empty(source: &Source) -> Self {
        Self { kind: source.kind().into(), name: source.place().into(), backlog: 0, error: None }
    }
}

impl Queue {
    pub async fn counts(&self) -> RedisResult<QueueStatus> {
        let (waiting, running, dead, done, failed, paused) =
            scripts::COUNT.call(self.keys.all()).run(&self.redis().jobs).await?;
        Ok(QueueStatus { waiting, running, dead, done, failed, paused })
    }

    pub async fn feed_status(&self, feed: &Feed) -> RedisResult<SourceStatus> {
        let (link, key) = (&self.redis().jobs, &feed.key);
        let mut status = SourceStatus::empty(&feed.source);
        let found: String = link.query(&Cmd::key_type(key)).await?;
        match (&feed.source, found.as_str()) {
            (_, "none") => {}
            (Source::List { .. }, "list") => status.backlog = link.query(&Cmd::llen(key)).await?,
            (Source::SortedSet { unit, .. }, "zset") => {
                status.backlog = link.query(&Cmd::zcard(key)).await?;
                let far: u64 = link.query(&Cmd::zcount(key, ONLY_MILLISECONDS, "(+inf")).await?;
                status.error = (*unit == Unit::Seconds && far > 0).then(|| {
                    format!(
                        "{far} scores can only be milliseconds: \
                         set `unit = \"ms\"`, or add them in seconds"
                    )
                });
            }
            _ => {
                status.error = Some(format!("the key holds a {found}, so nothing is taken from it"))
            }
        }
        Ok(status)
    }
}
