//! When a queue claims and when it acks.
//!
//! Each is one script call, which costs about the same for one job as for dozens. So both wait for
//! more jobs, but only while the queue has other work in hand: attempts that are ready to run, or that
//! wait for a database connection. A lone job is never held up, and on a busy queue the wait leaves no
//! thread or connection idle.

use std::{
    ops::RangeInclusive,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{sleep, sleep_until, timeout},
};

use super::{
    ack::{Ack, AckBatch},
    context::QueueContext,
    scheduler::RunQueue,
    slices::Slices,
};
use crate::fair::{Demand, Member, Permits};

/// How many jobs a claim asks for. A quiet queue asks for few, since their slots are held until Redis
/// has answered.
const CLAIM_SIZE: RangeInclusive<usize> = 16..=256;
/// While the database is the bottleneck, a small claim waits this long for more slots.
const CLAIM_DELAY: Duration = Duration::from_millis(10);

/// A batch of this many acks is sent without delay.
const ENOUGH_ACKS: usize = 64;
/// How long a smaller one waits for attempts that are ready to run, and for those that wait for the
/// database.
const ACK_DELAY_FOR_THREADS: Duration = Duration::from_millis(2);
const ACK_DELAY_FOR_DATABASE: Duration = Duration::from_millis(5);

// A batch of acks stops growing at any of these, so that no script holds Redis for long.
const MAX_ACKS: usize = 256;
const MAX_EFFECTS: usize = 1000;
const MAX_BYTES: usize = 1 << 20;

/// A queue counts as busy after this many full claims in a row, if its last jobs took less than `QUICK`.
/// Slower ones would keep the slots of a slice long after it.
const BUSY_AFTER: u32 = 2;
const QUICK: Duration = Duration::from_millis(100);

/// Each delayed job that is added wakes its queue for nothing. After this many such claims, each soon
/// after the last, the queue pauses before it heeds the next wake-up.
const FUTILE_AFTER: u32 = 8;
const FUTILE_WITHIN: Duration = Duration::from_millis(10);
const FUTILE_PAUSE: Duration = Duration::from_millis(4);

pub(super) struct Batching {
    context: Arc<QueueContext>,
    slots: Arc<Member>,
    slices: Arc<Slices>,
    run_queue: Arc<RunQueue>,
    recent: Mutex<Recent>,
}

/// How the queue's last claims and jobs have gone.
struct Recent {
    claim_size: usize,
    claimed: Instant,
    /// How many claims in a row got all that they asked for, and how many got nothing.
    full: u32,
    futile: u32,
    were_quick: bool,
    slice_ends: Instant,
}

impl Batching {
    pub fn new(
        context: Arc<QueueContext>,
        slots: Arc<Member>,
        slices: Arc<Slices>,
        run_queue: Arc<RunQueue>,
    ) -> Self {
        let now = Instant::now();
        let recent = Recent {
            claim_size: *CLAIM_SIZE.start(),
            claimed: now,
            full: 0,
            futile: 0,
            were_quick: false,
            slice_ends: now,
        };
        Self { context, slots, slices, run_queue, recent: Mutex::new(recent) }
    }

    /// Returns when it is time to claim, with a slot for each job to ask for.
    pub async fn next_claim(&self) -> Permits {
        if let Some(start) = self.book_slice().filter(|&start| start > Instant::now()) {
            self.slots.set_demand(Demand::Idle);
            sleep_until(start.into()).await;
            self.slots.set_demand(Demand::Backlog);
        }
        let size = self.recent.lock().unwrap().claim_size;
        let slots = self.slots.take(size).await;
        if slots.count() >= *CLAIM_SIZE.start() || !self.waits_for_database() {
            return slots;
        }
        drop(slots);
        sleep(CLAIM_DELAY).await;
        self.slots.take(size).await
    }

    /// When the queue's next slice starts, if it needs one.
    fn book_slice(&self) -> Option<Instant> {
        let recent = &mut *self.recent.lock().unwrap();
        let needs_one =
            recent.full >= BUSY_AFTER && recent.were_quick && recent.slice_ends < Instant::now();
        let slice = needs_one.then(|| self.slices.book())?;
        recent.slice_ends = slice.end;
        Some(slice.start)
    }

    /// Sizes the next claim by what the last one got. Returns how long to ignore wake-ups.
    pub fn after_claim(&self, asked: usize, got: usize) -> Duration {
        let recent = &mut *self.recent.lock().unwrap();
        let base = if got == asked { recent.claim_size } else { got };
        recent.claim_size = (2 * base).clamp(*CLAIM_SIZE.start(), *CLAIM_SIZE.end());
        let is_futile = got == 0 && recent.claimed.elapsed() < FUTILE_WITHIN;
        recent.full = if got == asked { recent.full.saturating_add(1) } else { 0 };
        recent.futile = if is_futile { recent.futile.saturating_add(1) } else { 0 };
        recent.claimed = Instant::now();
        if recent.futile >= FUTILE_AFTER { FUTILE_PAUSE } else { Duration::ZERO }
    }

    /// Returns when it is time to ack. `None` when no more acks can come.
    pub async fn next_acks(&self, acks: &mut UnboundedReceiver<Ack>) -> Option<AckBatch> {
        let mut batch = AckBatch::default();
        batch.add(acks.recv().await?);
        // A handover has a job waiting for it, which may hold a connection.
        if acks.len() < ENOUGH_ACKS && batch.openers.is_empty() && self.waits_for_database() {
            sleep(ACK_DELAY_FOR_DATABASE).await;
        }
        let missing = ENOUGH_ACKS.saturating_sub(acks.len());
        let _ = timeout(ACK_DELAY_FOR_THREADS, self.run_queue.after_turns(missing)).await;
        while batch.jobs() < MAX_ACKS
            && batch.effects < MAX_EFFECTS
            && batch.bytes < MAX_BYTES
            && let Ok(ack) = acks.try_recv()
        {
            batch.add(ack);
        }
        let recent = &mut *self.recent.lock().unwrap();
        recent.were_quick = batch.timings.iter().all(|(_, _, timing, _)| timing.took < QUICK);
        // The end of a job may let another start, so the next wake-up is not to be ignored.
        recent.futile = 0;
        // The attempts are over, so the next claim need not wait for Redis to answer this batch.
        batch.slots = None;
        Some(batch)
    }

    fn waits_for_database(&self) -> bool {
        let QueueContext { tenant, queue, .. } = &*self.context;
        tenant.database.as_ref().is_some_and(|database| database.has_waiting_jobs(queue.name()))
    }
}
