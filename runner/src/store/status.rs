//! A queue's job counts and the state of its sources. The cost of reading them does not grow with
//! the backlog.

use jiff::Timestamp;
use redis::{Cmd, RedisResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HoldReason, Queue, RedisSource, scripts};
use crate::{
    config::{Source, Unit},
    model::time::{self, ONLY_MILLISECONDS, ONLY_SECONDS},
    redis::{Call, Script},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueStatus {
    /// Waiting jobs, including delayed and retrying ones.
    pub waiting: u64,
    pub running: u64,
    pub dead: u64,
    /// Jobs that have committed, and one of whose effects was refused.
    pub blocked: u64,
    /// The total of jobs that have succeeded, on all runners.
    pub done: u64,
    /// The total of failed attempts that counted against their jobs.
    pub failed: u64,
    pub paused: bool,
    /// Why no runner takes its jobs or reads its sources, if a limit stands in the way.
    pub held: Option<String>,
    /// When it was counted, by Redis's clock.
    #[schemars(with = "String")]
    pub as_of: Timestamp,
}

impl QueueStatus {
    /// The jobs that count toward the tenant's `max-waiting`.
    pub fn kept(&self) -> u64 {
        self.waiting + self.dead + self.blocked
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    pub kind: String,
    pub name: String,
    /// Items that have not been taken yet, due or not.
    pub backlog: u64,
    pub error: Option<String>,
}

/// The work that is due or in doubt.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DueCounts {
    /// Jobs and source items that could run now, including jobs that wait only for their lane.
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

pub async fn counts(queue: &Queue) -> RedisResult<QueueStatus> {
    let (waiting, running, dead, blocked, done, failed, paused, is_held, now_ms) =
        scripts::COUNT.call(queue.keys.all()).run(&queue.redis().jobs).await?;
    let (held, as_of) =
        (bool::then(is_held, || HoldReason::RedisFull.to_string()), time::instant(now_ms));
    Ok(QueueStatus { waiting, running, dead, blocked, done, failed, paused, held, as_of })
}

/// Counts the queue's due jobs, with those of `redis_sources`, and its jobs in doubt.
pub async fn due_counts(queue: &Queue, redis_sources: &[RedisSource]) -> RedisResult<DueCounts> {
    let call = call_with_sources(queue, &scripts::SURVEY, redis_sources, &[]);
    let (due, age_ms, in_doubt) = call.run(&queue.redis().jobs).await?;
    Ok(DueCounts { due, oldest_due_ms: Some(age_ms).filter(|&ms| ms > 0), in_doubt })
}

/// Starts a call of a script that uses `due.lua`, with the keys and arguments that `due.lua` takes.
pub(super) fn call_with_sources(
    queue: &Queue,
    script: &'static Script,
    redis_sources: &[RedisSource],
    keys: &[String],
) -> Call {
    let (own, more) = (queue.keys.all().map(str::as_bytes), keys.iter().map(String::as_bytes));
    let sources = redis_sources.iter().map(|it| &it.key[..]);
    let mut call = script.call(own.into_iter().chain(sources).chain(more));
    call.arg((redis_sources.len(), Vec::from_iter(redis_sources.iter().map(|it| it.kind))));
    call
}

pub async fn of_redis_source(
    queue: &Queue,
    redis_source: &RedisSource,
) -> RedisResult<SourceStatus> {
    let (link, key) = (&queue.redis().jobs, &redis_source.key);
    let mut status = SourceStatus::empty(&redis_source.source);
    let found: String = link.query(&Cmd::key_type(key)).await?;
    match (&redis_source.source, found.as_str()) {
        (_, "none") => {}
        (Source::List { .. }, "list") => status.backlog = link.query(&Cmd::llen(key)).await?,
        (Source::SortedSet { unit, .. }, "zset") => {
            status.backlog = link.query(&Cmd::zcard(key)).await?;
            status.error = misplaced_scores(queue, key, *unit).await?;
        }
        _ => status.error = Some(format!("the key holds a {found}, so nothing is taken from it")),
    }
    Ok(status)
}

/// Describes the scores that cannot be times in the source's unit. Their members are never taken.
async fn misplaced_scores(queue: &Queue, key: &[u8], unit: Unit) -> RedisResult<Option<String>> {
    let microseconds = (ONLY_MILLISECONDS * 1000.0..f64::INFINITY, "microseconds or less");
    let (other, own) = match unit {
        Unit::Seconds => ((ONLY_MILLISECONDS..microseconds.0.start, "milliseconds"), "seconds"),
        Unit::Milliseconds => ((ONLY_SECONDS, "seconds"), "milliseconds"),
    };
    let setting = if unit == Unit::Seconds { "ms" } else { "s" };
    for ((scores, found), fix) in
        [(other, format!("set `unit = \"{setting}\"`, or ")), (microseconds, String::new())]
    {
        let read = Cmd::zcount(key, scores.start, format!("({}", scores.end));
        if let count @ 1.. = queue.redis().jobs.query::<u64>(&read).await? {
            return Ok(Some(format!("{count} scores can only be {found}: {fix}add them in {own}")));
        }
    }
    Ok(None)
}
