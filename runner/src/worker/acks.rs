//! Records how attempts ended, in batches. A batch waits only while other attempts are ready to run
//! or queue for a connection. So an ack on a quiet runner goes at once, and on a busy one its wait
//! leaves no thread or connection idle.

use std::{sync::Arc, time::Duration};

use redis::RedisResult;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Backoff,
    cpu::Account,
    lease::Lease,
    meter::{Meter, Timing},
};
use crate::{
    fair::Permits,
    model::{JobId, Next, Nonce},
    store::{Completed, Failed, Queue},
    tenant::Tenant,
};

const WORTH_WAITING_FOR: usize = 64;
const LONGEST_WAIT: Duration = Duration::from_millis(2);
const WHILE_DATABASE_IS_BUSY: Duration = Duration::from_millis(5);

// A batch stops growing at any of these, so that no script holds Redis for long.
const MAX_JOBS: usize = 256;
const MAX_EFFECTS: usize = 1000;
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Ack {
    pub ending: Result<Completed, Failed>,
    pub timing: Timing,
    pub lease: Arc<Lease>,
    /// A job that had to be settled has given its slot up already.
    pub slot: Option<Permits>,
}

#[derive(Default)]
struct Batch {
    completed: Vec<Completed>,
    failed: Vec<Failed>,
    /// Each attempt's, with what follows it if it failed.
    timings: Vec<(JobId, Option<Next>, Timing)>,
    ended_leases: Vec<Nonce>,
    effects: usize,
    bytes: usize,
    /// Kept renewed until Redis has answered.
    leases: Vec<Arc<Lease>>,
    slots: Option<Permits>,
}

pub(super) async fn run(
    tenant: &Tenant,
    queue: &Queue,
    account: &Account,
    meter: &Meter,
    mut acks: UnboundedReceiver<Ack>,
    stop: &CancellationToken,
    lease: Duration,
) {
    while let Some(first) = acks.recv().await {
        let mut batch = Batch::default();
        batch.add(first);
        if acks.len() < WORTH_WAITING_FOR
            && tenant.database.as_ref().is_some_and(|it| it.keeps_waiting(queue.name()))
        {
            sleep(WHILE_DATABASE_IS_BUSY).await;
        }
        let _ = timeout(
            LONGEST_WAIT,
            account.after_turns(WORTH_WAITING_FOR.saturating_sub(acks.len())),
        )
        .await;
        while !batch.is_full()
            && let Ok(next) = acks.try_recv()
        {
            batch.add(next);
        }
        // The attempts are over, so the next claim need not wait for Redis to answer this.
        batch.slots = None;
        let deliver = async {
            let mut backoff = Backoff::default();
            while let Err(error) = batch.send(tenant, queue, meter).await {
                backoff.after(&error, tenant, queue, "record the end of attempts").await;
            }
        };
        // A stopping runner does not wait for ever: the next owner settles what it leaves.
        let give_up = async {
            stop.cancelled().await;
            sleep(lease).await;
        };
        tokio::select! {
            biased;
            () = deliver => {}
            () = give_up => return,
        }
    }
}

impl Batch {
    fn add(&mut self, Ack { ending, timing, lease, slot }: Ack) {
        match ending {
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

    fn is_full(&self) -> bool {
        self.leases.len() >= MAX_JOBS || self.effects >= MAX_EFFECTS || self.bytes >= MAX_BYTES
    }

    /// Failures go first, because a lease must outlast all of its jobs.
    async fn send(&self, tenant: &Tenant, queue: &Queue, meter: &Meter) -> RedisResult<()> {
        if !self.failed.is_empty() {
            queue.fail(&self.failed).await?;
        }
        let mut refused = Vec::new();
        if !self.completed.is_empty() || !self.ended_leases.is_empty() {
            refused = queue.complete(&self.completed, &self.ended_leases).await?;
        }
        for job in &refused {
            let (tenant, queue) = (&tenant.name, queue.name());
            tracing::error!(%tenant, %queue, %job, "the job committed, and one of its effects is refused; it is blocked");
        }
        for (job, next, timing) in &self.timings {
            meter.record(refused.contains(job).then_some(Next::Bury).or(*next), *timing);
        }
        Ok(())
    }
}
