//! Follow-up jobs. They are staged, and exist only once this job has completed.

use std::{ops::Range, time::Duration};

use crate::{
    Result,
    error::millis,
    redis::{Arg, finite_bytes},
    retry,
    wit::jobs::{self, Due, OnDuplicate},
};

/// Timestamps that were probably meant as Unix seconds (the years 2001 to 5138). Read as
/// milliseconds they are long past, so the job would run at once.
const LIKELY_SECONDS: Range<u64> = 1_000_000_000..100_000_000_000;

#[must_use = "nothing happens until `enqueue`"]
pub struct NewJob(Result<jobs::NewJob>);

pub fn new(queue: &str, payload: impl Arg) -> NewJob {
    NewJob(finite_bytes(payload).map(|payload| jobs::NewJob {
        queue: queue.into(),
        payload,
        due: Due::Now,
        key: None,
        on_duplicate: OnDuplicate::Drop,
        lane: None,
        priority: 0,
        metadata: Vec::new(),
    }))
}

/// Removes the waiting job with this key, if there is one.
pub fn cancel(queue: &str, key: &str) -> Result<()> {
    Ok(jobs::cancel(queue, key)?)
}

impl NewJob {
    pub fn after(self, delay: Duration) -> Self {
        self.with(|job| job.due = Due::AfterMs(millis(delay)))
    }

    pub fn at_ms(self, unix_ms: u64) -> Self {
        if LIKELY_SECONDS.contains(&unix_ms) {
            return Self(Err(retry(format!("{unix_ms} is Unix seconds, not milliseconds"))));
        }
        self.with(|job| job.due = Due::AtMs(unix_ms))
    }

    /// Sets a deduplication key: the new job is dropped if a job with this key is already waiting.
    pub fn key(self, key: impl Into<String>) -> Self {
        self.with(|job| job.key = Some(key.into()))
    }

    /// Makes the new job replace a waiting job that has the same key, instead of being dropped.
    pub fn replace(self) -> Self {
        self.with(|job| job.on_duplicate = OnDuplicate::Replace)
    }

    /// Jobs that share a lane run one at a time, in order.
    pub fn lane(self, lane: impl Into<String>) -> Self {
        self.with(|job| job.lane = Some(lane.into()))
    }

    /// Among due jobs, a higher priority runs first. The default is 0.
    pub fn priority(self, priority: i8) -> Self {
        self.with(|job| job.priority = priority)
    }

    pub fn metadata(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|job| job.metadata.push((name.into(), value.into())))
    }

    /// Stages the job, and returns the id that it will have.
    pub fn enqueue(self) -> Result<String> {
        Ok(jobs::enqueue(&self.0?)?)
    }

    fn with(mut self, change: impl FnOnce(&mut jobs::NewJob)) -> Self {
        if let Ok(job) = &mut self.0 {
            change(job);
        }
        self
    }
}
