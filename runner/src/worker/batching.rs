//! When a queue claims and when it acks.
//!
//! Each is one script call, which costs about the same for one job as for dozens. So both wait for
//! more jobs, but only while the queue has other work in hand: attempts that are ready to run, or that
//! wait for a database connection. A lone job is never held up, and on a busy queue the wait leaves no
//! thread or connection idle.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{sleep, timeout},
};

use super::{
    ack::{Ack, AckBatch},
    context::QueueContext,
    scheduler::RunQueue,
};
use crate::fair::{Member, Permits};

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

pub(super) struct Batching {
    context: Arc<QueueContext>,
    slots: Arc<Member>,
    run_queue: Arc<RunQueue>,
    claim_size: AtomicUsize,
}

impl Batching {
    pub fn new(context: Arc<QueueContext>, slots: Arc<Member>, run_queue: Arc<RunQueue>) -> Self {
        Self { context, slots, run_queue, claim_size: AtomicUsize::new(*CLAIM_SIZE.start()) }
    }

    /// Returns when it is time to claim, with a slot for each job to ask for.
    pub async fn next_claim(&self) -> Permits {
        let size = self.claim_size.load(Relaxed);
        let slots = self.slots.take(size).await;
        if slots.count() >= *CLAIM_SIZE.start() || !self.waits_for_database() {
            return slots;
        }
        drop(slots);
        sleep(CLAIM_DELAY).await;
        self.slots.take(size).await
    }

    /// Sizes the next claim by what the last one got.
    pub fn after_claim(&self, asked: usize, got: usize) {
        let base = if got == asked { self.claim_size.load(Relaxed) } else { got };
        self.claim_size.store((2 * base).clamp(*CLAIM_SIZE.start(), *CLAIM_SIZE.end()), Relaxed);
    }

    /// Returns when it is time to ack. `None` when no more acks can come.
    pub async fn next_acks(&self, acks: &mut UnboundedReceiver<Ack>) -> Option<AckBatch> {
        let mut batch = AckBatch::default();
        batch.add(acks.recv().await?);
        if acks.len() < ENOUGH_ACKS && self.waits_for_database() {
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
        // The attempts are over, so the next claim need not wait for Redis to answer this batch.
        batch.slots = None;
        Some(batch)
    }

    fn waits_for_database(&self) -> bool {
        let QueueContext { tenant, queue, .. } = &*self.context;
        tenant.database.as_ref().is_some_and(|database| database.has_waiting_jobs(queue.name()))
    }
}
