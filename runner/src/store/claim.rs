//! Taking jobs, and keeping hold of them.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use redis::{Cmd, RedisResult, Value, from_redis_value};

use super::{Queue, Revision, keys, scripts, word};
use crate::{
    config::{End, Source, Unit},
    model::{Body, DecodeError, Fence, Flags, HostError, JobId, KeySpace, Nonce, Record},
    redis::Watch,
};

const FENCE_LEN: usize = 7;

/// A list or sorted set that the claim script drains.
#[derive(Clone, Debug)]
pub struct RedisSource {
    pub(super) key: Vec<u8>,
    pub(super) source: Source,
    /// As the script knows it.
    pub(super) kind: &'static str,
    /// The body of its jobs, up to the payload.
    body: Vec<u8>,
}

impl RedisSource {
    /// `None` for the other kinds of source.
    pub fn new(source: &Source, keys: &KeySpace) -> Result<Option<Self>, HostError> {
        let kind = match source {
            Source::SortedSet { unit: Unit::Seconds, .. } => "s",
            Source::SortedSet { unit: Unit::Milliseconds, .. } => "ms",
            Source::List { push: End::Left, .. } => "left",
            Source::List { push: End::Right, .. } => "right",
            Source::Table(_) | Source::Expiry(_) | Source::Cron(_) => return Ok(None),
        };
        let body = Body { metadata: source.metadata(), payload: Bytes::new() }.encode();
        Ok(Some(Self {
            key: keys.resolve(source.place().as_bytes())?,
            source: source.clone(),
            kind,
            body,
        }))
    }
}

pub struct Claim<'a> {
    /// Of the release that the other fields come from.
    pub revision: &'a Revision,
    /// New for each claim, except to repeat one that got no answer.
    pub token: Nonce,
    pub slots: usize,
    pub lease: Duration,
    /// Without one, only jobs in doubt are claimed.
    pub version: Option<u32>,
    /// A version, and the percentage of attempts that it gets.
    pub canary: Option<(u32, u8)>,
    pub concurrency: Option<u32>,
    pub interval: Option<Duration>,
    pub redis_sources: &'a [RedisSource],
    /// The feeds are read only while the queue keeps fewer jobs than this.
    pub capacity: u64,
}

/// What keeps claims from taking jobs that are due, although nobody has paused the queue.
#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize, thiserror::Error, Debug)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    #[error(
        "Redis is full and this queue's jobs add to it, so they wait: raise its maxmemory, or \
         purge jobs or delete keys"
    )]
    RedisFull,
    #[error(
        "the tenant is at its `max-waiting`, which counts dead letters too, so its sources are not \
         read: purge jobs, retry those that can now succeed, or raise the limit"
    )]
    MaxWaiting,
}

pub struct Batch {
    pub fence: Fence,
    pub now_ms: u64,
    /// By this machine's clock, just after that.
    pub answered: Instant,
    /// When there may be more to claim even if no key changes.
    pub wait: Option<Duration>,
    pub jobs: Vec<ClaimedJob>,
    pub hold: Option<Hold>,
}

pub struct ClaimedJob {
    /// The version that the attempt runs; for a job in doubt, the one that the lost attempt ran.
    pub version: u32,
    pub record: Record,
    /// When this attempt fell due.
    pub due_ms: u64,
}

impl ClaimedJob {
    /// Reads an entry of `running`.
    pub(super) fn decode(mut entry: Bytes) -> Result<Self, DecodeError> {
        entry.try_get_uint(FENCE_LEN)?;
        let (version, record) = (entry.try_get_u32()?, Record::decode(entry)?);
        Ok(Self { version, due_ms: record.id.due_ms(), record })
    }
}

/// A reply of `claim.lua`.
type Taken = (i64, u64, i64, Vec<Vec<u8>>, Vec<(usize, u64)>, String);

/// What every step of a running job must show.
#[derive(Clone, Copy, Debug)]
pub struct FencedId {
    pub id: JobId,
    pub fence: Fence,
}

impl FencedId {
    pub(super) fn fence_bytes(self) -> [u8; FENCE_LEN] {
        let [_, bytes @ ..] = self.fence.0.to_be_bytes();
        bytes
    }
}

impl redis::ToRedisArgs for FencedId {
    fn write_redis_args<W: ?Sized + redis::RedisWrite>(&self, out: &mut W) {
        out.write_arg(self.id.as_bytes());
        out.write_arg(&self.fence_bytes());
    }
}

impl Queue {
    /// `None` if the release has changed. Each call arms [`Self::watch`].
    pub async fn claim(&self, claim: &Claim<'_>) -> RedisResult<Option<Batch>> {
        let keys = self.keys.all().map(str::as_bytes).into_iter();
        let mut call =
            scripts::CLAIM.call(keys.chain(claim.redis_sources.iter().map(|feed| &feed.key[..])));
        call.arg((&claim.revision.0, &claim.token[..], claim.slots, half(claim.lease)))
            .arg((
                claim.version.unwrap_or(0),
                claim.canary.unwrap_or_default(),
                claim.concurrency.unwrap_or(0),
            ))
            .arg((claim.interval.unwrap_or_default().as_secs_f64() * 1e6, claim.capacity));
        for feed in claim.redis_sources {
            call.arg((feed.kind, &feed.body));
        }
        let mut answer = call.send(&self.redis().claims).await?;
        let answered = Instant::now();
        let reply @ Value::Array(_) = std::mem::take(&mut answer.reply) else { return Ok(None) };
        let (fence, now_ms, wait_us, entries, dues, hold): Taken = from_redis_value(reply)?;
        // After a failover, a job whose claim was forgotten would be claimed again: one from a source
        // under a new id, which no receipt could stop.
        if !entries.is_empty() {
            answer.replicated().await?;
        }
        let jobs = entries.into_iter().map(|entry| ClaimedJob::decode(entry.into()));
        let mut jobs: Vec<_> = jobs.collect::<Result<_, _>>()?;
        for (index, due_ms) in dues {
            jobs[index].due_ms = due_ms;
        }
        Ok(Some(Batch {
            fence: Fence(fence),
            now_ms,
            answered,
            wait: wait_us.try_into().ok().map(Duration::from_micros),
            jobs,
            hold: word(&hold).ok(),
        }))
    }

    /// Wakes when a claim may find something that the last one did not.
    pub fn watch(&self, redis_sources: &[RedisSource]) -> Watch {
        let (keys, [_, old_running, _]) = (&self.keys, &self.keys.in_layout_1);
        let own = [&keys.waiting, &keys.running, old_running, &keys.holders, &keys.meta];
        let own = own.map(|key| key.clone().into_bytes()).into_iter();
        self.redis().watch(own.chain(redis_sources.iter().map(|feed| feed.key.clone())).collect())
    }

    /// Extends leases, and gives for each the jobs that are to go on.
    pub async fn renew(&self, tokens: &[Nonce], lease: Duration) -> RedisResult<Vec<Vec<JobId>>> {
        let mut call = scripts::RENEW.call(self.keys.all());
        call.arg(half(lease));
        for token in tokens {
            call.arg(&token[..]);
        }
        let live: Vec<Vec<u8>> = call.run(&self.redis().control).await?;
        let ids =
            |joined: &Vec<u8>| joined.chunks(JobId::LEN).filter_map(JobId::from_bytes).collect();
        Ok(live.iter().map(ids).collect())
    }

    /// Lets `status` count the job as in doubt.
    pub async fn doubt(&self, job: FencedId) -> RedisResult<()> {
        scripts::DOUBT.call(self.keys.all()).arg(job).run(&self.redis().jobs).await
    }

    /// Fails unless a handler's step could write to Redis now.
    pub async fn probe(&self) -> RedisResult<()> {
        scripts::PROBE.call([&self.keys.absent]).write(&self.redis().guests).await
    }

    /// The job's encoded body, wherever it is kept.
    pub async fn body(&self, job: &Record) -> RedisResult<Bytes> {
        if job.flags.has(Flags::SPILLED) {
            self.detail("body", job.id).await
        } else {
            Ok(job.body.clone())
        }
    }

    /// The encoded effects that a committed job has yet to apply.
    pub async fn rest(&self, id: JobId) -> RedisResult<Bytes> {
        self.detail("rest", id).await
    }

    async fn detail(&self, kind: &str, id: JobId) -> RedisResult<Bytes> {
        let read = Cmd::hget(&self.keys.details, keys::detail(kind, id));
        let found: Option<Vec<u8>> = self.redis().guests.query(&read).await?;
        Ok(found.unwrap_or_default().into())
    }
}

fn half(lease: Duration) -> u64 {
    crate::model::time::millis(lease / 2)
}
