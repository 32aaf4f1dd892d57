//! The outcomes of attempts, on their way to Redis.

use std::sync::Arc;

use super::{lease::Lease, metrics::Timing};
use crate::{
    fair::Permits,
    gate::{Gate, Opener},
    model::{JobId, Next, Nonce},
    store::{Completed, Failed},
};

pub(super) struct Ack {
    pub outcome: Result<Completed, Failed>,
    pub timing: Timing,
    pub lease: Arc<Lease>,
    /// The job's own. If it stays shut, Redis passes over this ack.
    pub gate: Gate,
    /// Opens the gate of the job that this ack hands over to.
    pub next: Option<Opener>,
    /// A job that was settled has given its slot up already, and one that hands over passes it on.
    pub slot: Option<Permits>,
}

#[derive(Default)]
pub(super) struct AckBatch {
    pub completed: Vec<Completed>,
    pub failed: Vec<Failed>,
    /// For each handover, its job's index in `completed`.
    pub openers: Vec<(usize, Opener)>,
    /// For the metrics: each job, what follows if it failed, its times and its gate.
    pub timings: Vec<(JobId, Option<Next>, Timing, Gate)>,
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
    pub fn add(&mut self, Ack { outcome, timing, lease, gate, next, slot }: Ack) {
        match outcome {
            Ok(job) => {
                self.effects += job.effects.count();
                self.bytes += job.effects.size() + job.report.len();
                self.timings.push((job.fenced_id.id, None, timing, gate));
                self.openers.extend(next.map(|opener| (self.completed.len(), opener)));
                self.completed.push(job);
            }
            Err(job) => {
                self.bytes += job.report.len();
                self.timings.push((job.fenced_id.id, Some(job.next), timing, gate));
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
