use super::Result;
use crate::{
    model::{Body, Due, Effect, HostError, JobId, Name, NewJob, time::ONLY_SECONDS},
    sandbox::{Loan, guest::Guest, wit::jobs},
    store::too_many_waiting,
};

impl jobs::Host for Guest {
    async fn enqueue(&mut self, mut job: jobs::NewJob) -> Result<String> {
        let queue = name(&job.queue)?;
        let Loan { tenant, redis, effects, trace, .. } = &mut self.loan;
        let deployed = redis.call(tenant.store.check_deployed(&queue)).await?;
        // A handler is often tried before those that it enqueues to are deployed.
        if let (Err(missing), None) = (deployed, trace) {
            return Err(HostError::invalid(missing.to_string()).into());
        }
        let limit = tenant.config.max_waiting;
        if redis.call(tenant.store.backlog(limit)).await?.total() + effects.follow_ups() as u64
            >= limit
        {
            return Err(too_many_waiting(limit).into());
        }

        // The id needs a time now. The true due time is set at the ack, and is never before this.
        let (claimed_ms, since) = self.loan.claimed;
        let now_ms = claimed_ms + since.elapsed().as_millis() as u64;
        let (due, due_ms) = match job.due {
            jobs::Due::Now => (Due::NOW, now_ms),
            jobs::Due::AfterMs(ms) => (Due::AfterMs(ms), now_ms.saturating_add(ms)),
            jobs::Due::AtMs(ms) if ONLY_SECONDS.contains(&(ms as f64)) => {
                let why = format!("the due time {ms} can only be Unix seconds: give milliseconds");
                return Err(HostError::invalid(why).into());
            }
            jobs::Due::AtMs(ms) => (Due::AtMs(ms), ms),
        };
        let id = JobId::random(due_ms, job.priority);
        self.loan.trace_context.pass_to(&mut job.metadata);
        let job = NewJob {
            body: Body { metadata: job.metadata, payload: job.payload.into() },
            due,
            key: job.key,
            replace: job.on_duplicate == jobs::OnDuplicate::Replace,
            lane: job.lane,
            priority: job.priority,
        };
        self.stage(&Effect::Enqueue { queue, id, job })?;
        Ok(id.to_string())
    }

    fn cancel(&mut self, queue: String, key: String) -> Result<()> {
        self.stage(&Effect::Cancel { queue: name(&queue)?, key })
    }
}

fn name(queue: &str) -> Result<Name, HostError> {
    queue.parse::<Name>().map_err(|error| HostError::invalid(error.to_string()))
}
