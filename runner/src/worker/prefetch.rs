//! Runs the jobs of a lane, or of a queue with `concurrency = 1`, without a claim for each.
//!
//! A claim returns copies of the jobs that are next in line. When a job succeeds, its ack asks Redis to
//! hand over to the next one, which starts at once behind a [`Gate`]. `store/lua/prefetch.lua` is the
//! other half.

use std::{
    ops::RangeInclusive,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
    vec,
};

use super::ack::Ack;
use crate::{
    fair::Permits,
    gate::Gate,
    store::{ClaimedJob, Prefetched},
};

/// No prefetched job starts later than this after its claim, so that others get a turn at the slot.
pub(super) const WINDOW: Duration = Duration::from_millis(20);
const SIZE: RangeInclusive<usize> = 1..=256;

/// How many jobs a queue prefetches behind each claimed one: about as many as have started in time.
#[derive(Default)]
pub(super) struct PrefetchSize(AtomicUsize);

impl PrefetchSize {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed).clamp(*SIZE.start(), *SIZE.end())
    }
}

/// The prefetched jobs behind one claimed job.
pub(super) struct Line<'a> {
    jobs: vec::IntoIter<Prefetched>,
    version: u32,
    started: usize,
    size: &'a PrefetchSize,
}

impl<'a> Line<'a> {
    pub fn behind(claimed: &mut ClaimedJob, size: &'a PrefetchSize) -> Self {
        let jobs = std::mem::take(&mut claimed.prefetched).into_iter();
        Self { jobs, version: claimed.version, started: 0, size }
    }

    /// Adds a handover to the ack, if another job is to follow. The caller must then run and ack that
    /// job, because Redis may have it as running.
    pub fn hand_over(&mut self, ack: &mut Ack) -> Option<(ClaimedJob, Gate, Permits)> {
        let completed = ack.outcome.as_mut().ok()?;
        let is_late = || ack.lease.claimed_instant.elapsed() > WINDOW;
        if self.jobs.len() == 0 || ack.gate.stays_shut() || is_late() {
            return None;
        }
        let slot = ack.slot.take()?;
        let Prefetched { record, due_ms, handover } = self.jobs.next()?;
        let (opener, gate) = Gate::shut();
        (completed.handover, ack.next) = (Some(handover), Some(opener));
        ack.lease.add_job();
        self.started += 1;
        Some((
            ClaimedJob { version: self.version, record, due_ms, prefetched: Vec::new() },
            gate,
            slot,
        ))
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        match (self.started, self.jobs.len()) {
            (0, 0) => {}
            (all, 0) => _ = self.size.0.fetch_max(2 * all, Relaxed),
            (some, _) => self.size.0.store(some, Relaxed),
        }
    }
}
