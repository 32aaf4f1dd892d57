//! A queue's figures. Reading them costs the same whatever the backlog.

use redis::{Cmd, RedisResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Feed, Queue, scripts};
use crate::{
    config::{Source, Unit},
    model::time::ONLY_MILLISECONDS,
    redis::{Call, Script},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    pub kind: String,
    pub name: String,
    /// Items that have not been taken yet, due or not.
    pub backlog: u64,
    pub error: Option<String>,
}

/// What is held up.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Survey {
    /// Jobs that could run now or wait only for their lane, and such items of sources.
    pub due: u64,
    /// How long the oldest has been due. Items of a list and jobs behind a lane have no age.
    pub oldest_due_ms: Option<u64>,
    /// Running jobs whose runner has gone silent, or whose commit is being settled.
    pub in_doubt: u64,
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

    pub async fn survey(&self, feeds: &[Feed]) -> RedisResult<Survey> {
        let call = self.measuring(&scripts::SURVEY, feeds, &[]);
        let (due, age_ms, in_doubt) = call.run(&self.redis().jobs).await?;
        Ok(Survey { due, oldest_due_ms: Some(age_ms).filter(|&ms| ms > 0), in_doubt })
    }

    /// A call of a script that `due.lua` comes before.
    pub(super) fn measuring(
        &self,
        script: &'static Script,
        feeds: &[Feed],
        keys: &[String],
    ) -> Call {
        let (own, more) = (self.keys.all().map(str::as_bytes), keys.iter().map(String::as_bytes));
        let sources = feeds.iter().map(|feed| &feed.key[..]);
        let mut call = script.call(own.into_iter().chain(sources).chain(more));
        call.arg((feeds.len(), Vec::from_iter(feeds.iter().map(|feed| feed.kind))));
        call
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
