use redis::{RedisResult, Value, from_redis_value};
use serde::{Deserialize, Serialize};

use super::{Ending, NoSuchQueue, Queue, scripts, word};
use crate::model::{Damaged, JobId, NewJob, Nonce};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Enqueued {
    /// The job that now waits: for a duplicate, the one that holds the key.
    pub id: JobId,
    pub status: Admission,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Admission {
    Queued,
    /// It took the place of a waiting job with the same key.
    Replaced,
    /// It was dropped, because a job with the same key is waiting.
    Duplicate,
}

impl Queue {
    /// Adds jobs in order, all or none. With an `ending`, the one job announces its end to it.
    pub async fn enqueue(
        &self,
        jobs: &[NewJob],
        ending: Option<&Ending>,
    ) -> RedisResult<Result<Vec<Enqueued>, NoSuchQueue>> {
        let nonce: Nonce = ending.map_or_else(rand::random, Ending::nonce);
        let mut call = scripts::ENQUEUE.call(self.keys.all());
        call.arg(&nonce[..]).arg(ending.is_some());
        for job in jobs {
            call.arg(JobId::rank(job.priority)).arg(&job.fields()[..]);
        }
        let reply @ Value::Array(_) = call.run(&self.redis().jobs).await? else {
            return Ok(Err(NoSuchQueue::new(&self.name, &self.store.catalog().await?)));
        };
        let enqueued = |(status, id): (String, Vec<u8>)| {
            let id = JobId::from_bytes(&id).ok_or(Damaged::Malformed)?;
            Ok(Enqueued { id, status: word(&status)? })
        };
        from_redis_value::<Vec<_>>(reply)?
            .into_iter()
            .map(enqueued)
            .collect::<RedisResult<_>>()
            .map(Ok)
    }
}
