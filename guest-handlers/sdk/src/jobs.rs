//! Follow-up jobs. They are staged, and exist only once this job has completed.

use std::time::Duration;

use crate::{
    Result,
    error::millis,
    redis::Arg,
    wit::jobs::{self, Due, OnDuplicate},
};

#[must_use = "nothing happens until `enqueue`"]
pub struct NewJob(jobs::NewJob);

pub fn new(queue: &str, payload: impl Arg) -> NewJob {
    NewJob(jobs::NewJob {
        queue: queue.into(),
        payload: payload.to_bytes(),
        due: Due::Now,
        key: None,
        on_duplicate: OnDuplicate::Drop,
        lane: None,
        priority: 0,
        metadata: Vec::new(),
    })
}

/// Removes the waiting job with this key, if there is one.
pub fn cancel(queue: &str, key: &str) -> Result<()> {
    Ok(jobs::cancel(queue, key)?)
}

impl NewJob {
    pub fn after(self, delay: Duration) -> Self {
        Self(jobs::NewJob { due: Due::AfterMs(millis(delay)), ..self.0 })
    }

    pub fn at_ms(self, unix_ms: u64) -> Self {
        Self(jobs::NewJob { due: Due::AtMs(unix_ms), ..self.0 })
    }

    /// It is dropped if a job with this key is waiting.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self(jobs::NewJob { key: Some(key.into()), ..self.0 })
    }

    /// It replaces the waiting job with its key.
    pub fn replace(self) -> Self {
        Self(jobs::NewJob { on_duplicate: OnDuplicate::Replace, ..self.0 })
    }

    /// Jobs that share a lane run one at a time, in order.
    pub fn lane(self, lane: impl Into<String>) -> Self {
        Self(jobs::NewJob { lane: Some(lane.into()), ..self.0 })
    }

    /// Among due jobs, higher runs first.
    pub fn priority(self, priority: i8) -> Self {
        Self(jobs::NewJob { priority, ..self.0 })
    }

    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.metadata.push((name.into(), value.into()));
        self
    }

    /// Gives the id that the job will have.
    pub fn enqueue(self) -> Result<String> {
        Ok(jobs::enqueue(&self.0)?)
    }
}
