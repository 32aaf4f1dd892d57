use redis::{RedisError, RedisResult, Value, from_redis_value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NoSuchQueue, Queue, Waiter, scripts, word};
use crate::model::{DecodeError, HostError, JobId, NewJob, Nonce};

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Enqueued {
    /// The job that now waits: for a duplicate, the one that holds the key.
    pub id: JobId,
    pub status: Admission,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Admission {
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

impl Queue {
    /// Adds jobs in order, all or none. With an `ending`, the one job announces its end to it.
    pub async fn enqueue(
        &self,
        jobs: &[NewJob],
        waiter: Option<&Waiter>,
        max_waiting: u64,
    ) -> Result<Vec<Enqueued>, EnqueueError> {
        let capacity = self.store.backlog(max_waiting).await?.capacity(&self.name, max_waiting);
        let nonce: Nonce = waiter.map_or_else(rand::random, Waiter::nonce);
        let mut call = scripts::ENQUEUE.call(self.keys.all());
        call.arg((&nonce[..], waiter.is_some(), !self.name.is_imports(), capacity));
        for job in jobs {
            call.arg(JobId::rank(job.priority)).arg(&job.fields()[..]);
        }
        match call.write(&self.redis().jobs).await? {
            Value::BulkString(refusal) if refusal == b"full" => {
                Err(EnqueueError::Full(too_many_waiting(max_waiting)))
            }
            Value::BulkString(_) => Err(EnqueueError::NoSuchQueue(NoSuchQueue::new(
                &self.name,
                &self.store.catalog().await?,
            ))),
            replies => Ok(decode(replies)?),
        }
    }
}

pub fn too_many_waiting(limit: u64) -> HostError {
    HostError::limit("the number of waiting, dead and blocked jobs", "max-waiting", limit)
}

fn decode(replies: Value) -> RedisResult<Vec<Enqueued>> {
    let enqueued = |(status, id): (String, Vec<u8>)| {
        let id = JobId::from_bytes(&id).ok_or(DecodeError::Malformed)?;
        Ok(Enqueued { id, status: word(&status)? })
    };
    from_redis_value::<Vec<_>>(replies)?.into_iter().map(enqueued).collect()
}
