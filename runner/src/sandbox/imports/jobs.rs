use super::common::Result;
use crate::{
    model::{Body, Due, Effect, HostError, JobId, Name, NewJob, time::ONLY_SECONDS},
    sandbox::{context::AttemptContext, guest::Guest, wit::jobs},
};

impl jobs::Host for Guest {
    async fn enqueue(&mut self, mut job: jobs::NewJob) -> Result<String> {
        let queue = name(&job.queue)?;
        let AttemptContext { backend, calls, .. } = &mut self.context;
        calls.redis.track(backend.check_deployed(&queue)).await?;
        calls.redis.track(backend.check_max_waiting(calls.effects.follow_ups())).await?;

        // The id needs a time now. The true due time is set at the ack, and is never before this.
        let (claimed_ms, since) = self.context.claimed;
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
        self.context.trace_context.pass_to(&mut job.metadata);
        let job = NewJob {
            body: Body { metadata: job.metadata, payload: job.payload.into() },
            due,
            key: job.key,
            replace: job.on_duplicate == jobs::OnDuplicate::Replace,
            lane: job.lane,
            priority: job.priority,
        };
        self.context.stage(&Effect::Enqueue { queue, id, job })?;
        Ok(id.to_string())
    }

    fn cancel(&mut self, queue: String, key: String) -> Result<()> {
        Ok(self.context.stage(&Effect::Cancel { queue: name(&queue)?, key })?)
    }
}

fn name(queue: &str) -> Result<Name> {
    queue.parse::<Name>().map_err(|error| HostError::invalid(error.to_string()).into())
}
