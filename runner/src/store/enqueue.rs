//! Adding jobs.

use redis::{RedisError, RedisResult, Value, from_redis_value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    NoSuchQueue, Queue, Waiter, backlog,
    scripts::{self, parse_word},
};
use crate::model::{DecodeError, HostError, JobId, NewJob, Nonce};

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Enqueued {
    /// The job that now waits: for a duplicate, the one that holds the key.
    pub id: JobId,
    pub status: EnqueueStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Admission")]
pub enum EnqueueStatus {
    Queued,
    /// It took the place of a waiting job with the same key.
    Replaced,
    /// It was dropped, because a job with the same key is waiting.
    Duplicate,
}

#[derive(Debug, thiserror::Error)]
pub enum EnqueueError {
    #[error(transparent)]
    NoSuchQueue(NoSuchQueue),
    #[error(transparent)]
    Full(HostError),
    #[error(transparent)]
    Redis(#[from] RedisError),
}

/// Subscribes to a job's result. Call it before [`add`], so that a fast job's result is not missed.
pub async fn waiter(queue: &Queue) -> RedisResult<Waiter> {
    queue.store.waiters.add(queue.redis(), &queue.keys.finished).await
}

/// Adds jobs in order, all or none, to a queue that has a handler. With a `waiter`, `jobs` must be
/// a single job, whose result the waiter gets.
pub async fn add(
    queue: &Queue,
    jobs: &[NewJob],
    waiter: Option<&Waiter>,
    max_waiting: u64,
) -> Result<Vec<Enqueued>, EnqueueError> {
    let backlog_limit =
        backlog::count(&queue.store, max_waiting).await?.limit_for(&queue.name, max_waiting);
    match run_script(queue, jobs, waiter, Some(backlog_limit)).await? {
        Value::BulkString(refusal) if refusal == b"full" => {
            Err(EnqueueError::Full(too_many_waiting(max_waiting)))
        }
        Value::BulkString(_) => Err(EnqueueError::NoSuchQueue(NoSuchQueue::new(
            &queue.name,
            &queue.store.catalog().await?,
        ))),
        replies => Ok(decode(replies)?),
    }
}

/// Adds one of the runner's own jobs, such as a table transfer. Its queue needs no handler, and no
/// limit applies.
pub async fn add_internal(queue: &Queue, job: &NewJob) -> RedisResult<()> {
    run_script(queue, std::slice::from_ref(job), None, None).await.map(drop)
}

async fn run_script(
    queue: &Queue,
    jobs: &[NewJob],
    waiter: Option<&Waiter>,
    backlog_limit: Option<u64>,
) -> RedisResult<Value> {
    let nonce: Nonce = waiter.map_or_else(rand::random, Waiter::nonce);
    let mut call = scripts::ENQUEUE.call(queue.keys.all());
    call.arg((
        &nonce[..],
        waiter.is_some(),
        backlog_limit.map_or(String::new(), |it| it.to_string()),
    ));
    for job in jobs {
        call.arg(JobId::rank(job.priority)).arg(&job.fields()[..]);
    }
    call.write(&queue.redis().jobs).await
}

pub fn too_many_waiting(limit: u64) -> HostError {
    HostError::limit("the number of waiting, dead and blocked jobs", "max-waiting", limit)
}

fn decode(replies: Value) -> RedisResult<Vec<Enqueued>> {
    let enqueued = |(status, id): (String, Vec<u8>)| {
        let id = JobId::from_bytes(&id).ok_or(DecodeError::Malformed)?;
        Ok(Enqueued { id, status: parse_word(&status)? })
    };
    from_redis_value::<Vec<_>>(replies)?.into_iter().map(enqueued).collect()
}
