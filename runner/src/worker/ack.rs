//! The outcomes of attempts, on their way to Redis.

use std::sync::Arc;

use super::{lease::Lease, metrics::Timing};
use crate::{
    fair::Permits,
    model::{JobId, Next, Nonce},
    store::{Completed, Failed},
};

pub(super) struct Ack {
    pub outcome: Result<Completed, Failed>,
    pub timing: Timing,
    pub lease: Arc<Lease>,
    /// A job that had to be settled has given its slot up already.
    pub slot: Option<Permits>,
}

#[derive(Default)]
pub(super) struct AckBatch {
    pub completed: Vec<Completed>,
    pub failed: Vec<Failed>,
    /// For the metrics: each job, what follows if it failed, and its times.
    pub timings: Vec<(JobId, Option<Next>, Timing)>,
    /// The leases whose last jobs are in this batch.
    pub ended_leases: Vec<Nonce>,
    /// The work that the batch gives Redis.
    pub effects: usize,
    pub bytes: usize,
    pub slots: Option<Permits>,
    /// Holding these keeps them renewed until Redis has the acks.
    leases: Vec<Arc<Lease>>,
}

impl AckBatch {
    pub fn add(&mut self, Ack { outcome, timing, lease, slot }: Ack) {
        match outcome {
            Ok(job) => {
                self.effects += job.effects.count();
                self.bytes += job.effects.size() + job.report.len();
                self.timings.push((job.fenced_id.id, None, timing));
                self.completed.push(job);
            }
            Err(job) => {
                self.bytes += job.report.len();
                self.timings.push((job.fenced_id.id, Some(job.next), timing));
                self.failed.push(job);
            }
        }
        if lease.ack() {
            self.ended_leases.push(lease.token);
        }
        self.leases.push(lease);
        self.slots = self.slots.take().into_iter().chain(slot).reduce(Permits::merge);
    }

    pub fn jobs(&self) -> usize {
        self.timings.len()
    }
}
