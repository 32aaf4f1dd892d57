//! Claiming jobs, and renewing their leases.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use redis::{Cmd, RedisResult, Value, from_redis_value};

use super::{
    Prefetched, Queue, RedisSource, Revision, keys,
    scripts::{self, parse_word},
};
use crate::{
    model::{DecodeError, Fence, Flags, JobId, Nonce, Record},
    redis::Watch,
};

const FENCE_LEN: usize = 7;

/// A request for a batch of due jobs: the arguments of `claim.lua`.
pub struct Claim<'a> {
    /// The revision of the deployment that the other fields were read from.
    pub revision: &'a Revision,
    /// Names the lease. A claim that got no answer is repeated with the same token, and returns the
    /// same batch. Every other claim needs a new one.
    pub token: Nonce,
    /// The runner's free slots, and so the most jobs to claim.
    pub slots: usize,
    pub lease: Duration,
    /// The handler's version to run. With `None`, only jobs in doubt are claimed.
    pub version: Option<u32>,
    /// The canary's version, and the percentage of attempts that it gets.
    pub canary: Option<(u32, u8)>,
    pub concurrency: Option<u32>,
    /// The least time between two starts, if the queue has a rate limit.
    pub interval: Option<Duration>,
    pub redis_sources: &'a [RedisSource],
    /// `redis_sources` are read only while the queue has fewer waiting, dead and blocked jobs than
    /// this.
    pub backlog_limit: u64,
    /// The most jobs to prefetch behind each claimed job that holds a lane.
    pub prefetch: usize,
}

/// A limit that stops claims from taking due jobs, although the queue is not paused.
#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize, thiserror::Error, Debug)]
#[serde(rename_all = "kebab-case")]
pub enum HoldReason {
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

/// The jobs of one claim. They share a fence and a lease.
pub struct Batch {
    pub fence: Fence,
    pub now_ms: u64,
    /// When the reply arrived, by this machine's clock. It is just after `now_ms`, which is Redis's.
    pub answered: Instant,
    /// How long until there may be more to claim even if no key changes, as when a job falls due.
    pub wait: Option<Duration>,
    pub jobs: Vec<ClaimedJob>,
    pub hold: Option<HoldReason>,
}

pub struct ClaimedJob {
    /// The version that the attempt runs; for a job in doubt, the one that the lost attempt ran.
    pub version: u32,
    pub record: Record,
    /// When this attempt fell due.
    pub due_ms: u64,
    /// The jobs that are next in line, if this one holds a lane.
    pub prefetched: Vec<Prefetched>,
}

impl ClaimedJob {
    /// Reads an entry of `running`.
    pub(super) fn decode(mut entry: Bytes) -> Result<Self, DecodeError> {
        entry.try_get_uint(FENCE_LEN)?;
        let (version, record) = (entry.try_get_u32()?, Record::decode(entry)?);
        Ok(Self { version, due_ms: record.id.due_ms(), record, prefetched: Vec::new() })
    }
}

/// A reply of `claim.lua`.
type Taken = (i64, u64, i64, Vec<Vec<u8>>, Vec<(usize, u64)>, String, Vec<Copies>);
type Copies = (usize, Vec<u8>, Vec<Vec<u8>>);

/// A job's id and its claim's fence. Every change to a running job must present both, so that a
/// former owner's late call does nothing.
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

/// Claims a batch. Returns `None` if the deployment is no longer at `claim.revision`. Each call
/// arms [`watch`].
pub async fn take(queue: &Queue, claim: &Claim<'_>) -> RedisResult<Option<Batch>> {
    let keys = queue.keys.all().map(str::as_bytes).into_iter();
    let mut call =
        scripts::CLAIM.call(keys.chain(claim.redis_sources.iter().map(|source| &source.key[..])));
    call.arg((&claim.revision.0, &claim.token[..], claim.slots, half(claim.lease)))
        .arg((
            claim.version.unwrap_or(0),
            claim.canary.unwrap_or_default(),
            claim.concurrency.unwrap_or(0),
        ))
        .arg((claim.interval.unwrap_or_default().as_secs_f64() * 1e6, claim.backlog_limit))
        .arg(claim.prefetch);
    for source in claim.redis_sources {
        call.arg((source.kind, &source.body));
    }
    let mut answer = call.send(&queue.redis().claims).await?;
    let answered = Instant::now();
    let reply @ Value::Array(_) = std::mem::take(&mut answer.reply) else { return Ok(None) };
    let (fence, now_ms, wait_us, entries, dues, hold, copies): Taken = from_redis_value(reply)?;
    // Wait for a replica. If a failover lost this claim, its jobs would be claimed again, and one
    // from a source would get a new id, so no receipt could stop its second run.
    if !entries.is_empty() {
        answer.replicated().await?;
    }
    let jobs = entries.into_iter().map(|entry| ClaimedJob::decode(entry.into()));
    let mut jobs: Vec<_> = jobs.collect::<Result<_, _>>()?;
    for (index, due_ms) in dues {
        jobs[index].due_ms = due_ms;
    }
    for (index, origin, members) in copies {
        jobs[index].prefetched =
            Prefetched::decode_all(&jobs[index].record, origin.into(), members);
    }
    Ok(Some(Batch {
        fence: Fence(fence),
        now_ms,
        answered,
        wait: wait_us.try_into().ok().map(Duration::from_micros),
        jobs,
        hold: parse_word(&hold).ok(),
    }))
}

/// Wakes when a claim may find something that the last one did not.
pub fn watch(queue: &Queue, redis_sources: &[RedisSource]) -> Watch {
    let (keys, [_, old_running, _]) = (&queue.keys, &queue.keys.in_layout_1);
    let own = [&keys.waiting, &keys.running, old_running, &keys.holders, &keys.meta];
    let own = own.map(|key| key.clone().into_bytes()).into_iter();
    queue.redis().watch(own.chain(redis_sources.iter().map(|source| source.key.clone())).collect())
}

/// Extends leases. Returns, for each, the jobs that it still owns and that have not been cancelled.
pub async fn renew(
    queue: &Queue,
    tokens: &[Nonce],
    lease: Duration,
) -> RedisResult<Vec<Vec<JobId>>> {
    let mut call = scripts::RENEW.call(queue.keys.all());
    call.arg(half(lease));
    for token in tokens {
        call.arg(&token[..]);
    }
    let live: Vec<Vec<u8>> = call.run(&queue.redis().control).await?;
    let ids = |joined: &Vec<u8>| joined.chunks(JobId::LEN).filter_map(JobId::from_bytes).collect();
    Ok(live.iter().map(ids).collect())
}

/// Flags a running job as in doubt, so that `status` counts it. The protocol does not depend on this.
pub async fn mark_in_doubt(queue: &Queue, job: FencedId) -> RedisResult<()> {
    scripts::DOUBT.call(queue.keys.all()).arg(job).run(&queue.redis().jobs).await
}

/// Fails unless Redis would accept a handler's `write-now` step at present. It changes nothing.
pub async fn probe(queue: &Queue) -> RedisResult<()> {
    scripts::PROBE.call([&queue.keys.absent]).write(&queue.redis().guests).await
}

/// The job's encoded body, from its record or, if it was spilled, from `details`.
pub async fn body(queue: &Queue, job: &Record) -> RedisResult<Bytes> {
    if job.flags.has(Flags::SPILLED) {
        detail(queue, "body", job.id).await
    } else {
        Ok(job.body.clone())
    }
}

/// The encoded effects that a committed job has yet to apply.
pub async fn remaining_effects(queue: &Queue, id: JobId) -> RedisResult<Bytes> {
    detail(queue, "rest", id).await
}

async fn detail(queue: &Queue, kind: &str, id: JobId) -> RedisResult<Bytes> {
    let read = Cmd::hget(&queue.keys.details, keys::detail(kind, id));
    let found: Option<Vec<u8>> = queue.redis().guests.query(&read).await?;
    Ok(found.unwrap_or_default().into())
}

fn half(lease: Duration) -> u64 {
    crate::model::time::millis(lease / 2)
}
