//! Claims a queue's due jobs as far as the runner has slots for them, and sleeps while none is due.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use redis::{RedisError, RedisResult};
use tokio::time::{sleep, timeout};

use super::{
    backoff::Backoff,
    batching::Batching,
    context::QueueContext,
    deployment::LoadedDeployment,
    lease::{Lease, Leases},
    prefetch,
    processor::Processor,
};
use crate::{
    fair::{Demand, Member, Permits},
    model::Nonce,
    store::{self, Batch, HoldReason},
};

/// How often a busy queue with sources counts the tenant's jobs, for `max-waiting`.
const RECOUNT_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Claimer<'a> {
    pub context: &'a QueueContext,
    pub deployment: &'a Arc<LoadedDeployment>,
    pub batching: &'a Batching,
    /// The queue's share of the runner's slots. Its demand tells the pool how many to keep free for it.
    pub slots: &'a Arc<Member>,
    pub leases: &'a Leases,
    pub lease_length: Duration,
    pub processor: &'a Arc<Processor>,
}

/// Why a claimer has stopped.
pub(super) enum Exit {
    Stopping,
    /// The deployment has changed in Redis, or is due to be loaded again.
    Reload,
}

impl Claimer<'_> {
    /// Claims until the deployment must be loaded again, or the runner stops.
    pub async fn run(&self) -> Result<Infallible, Exit> {
        let Self { context: QueueContext { tenant, queue, .. }, deployment, .. } = self;
        self.slots.set_demand(deployment.idle_demand());
        if let Some(database) = tenant.database.as_ref().filter(|_| deployment.imports_sql()) {
            self.unless_stopping(database.until_set_up(queue.name())).await?;
        }
        let watch = store::claim::watch(queue, &deployment.redis_sources);
        let (mut backoff, mut backlog_limit, mut hold) =
            (Backoff::default(), BacklogLimit::default(), None);
        self.recount(&mut backlog_limit).await;

        while deployment.reload_in(tenant) != Some(Duration::ZERO) {
            let slots = self.unless_stopping(self.reserve_slots()).await?;
            let (token, asked) = (rand::random(), slots.count());
            let batch = match self.claim(token, asked, backlog_limit.jobs).await {
                Ok(batch) => batch.ok_or(Exit::Reload)?,
                Err(error) => {
                    // In a cluster, the tenants of other shards can use the slots meanwhile.
                    self.give_back(slots);
                    let batch = self.repeat_claim(token, error, &mut backoff).await?;
                    self.start(token, batch, None).await;
                    continue;
                }
            };
            backoff = Backoff::default();
            let (got, wait) = (batch.jobs.len(), batch.wait);
            self.log_if_held(std::mem::replace(&mut hold, batch.hold), batch.hold);
            let pause = self.batching.after_claim(asked, got);
            self.slots.set_demand(if got == asked {
                Demand::Backlog
            } else {
                deployment.idle_demand()
            });
            let acked = self.start(token, batch, Some(slots)).await;
            if got > 0 || hold.is_some() {
                self.recount(&mut backlog_limit).await;
            }
            // Each handover changes the watched keys, but until the last ack a claim would get nothing.
            if let Some(acked) = acked.filter(|_| deployment.runs_one_at_a_time()) {
                let _ = timeout(2 * prefetch::WINDOW, acked).await;
                continue;
            }

            // Nothing more is due until a key changes, or until the time that the claim has named.
            let limit = wait.into_iter().chain(deployment.reload_in(tenant)).min();
            if got < asked && limit != Some(Duration::ZERO) {
                let woken = async {
                    if !pause.is_zero() {
                        sleep(pause).await;
                    }
                    watch.changed(None).await;
                };
                let _ =
                    self.unless_stopping(timeout(limit.unwrap_or(Duration::MAX), woken)).await?;
            }
        }
        Err(Exit::Reload)
    }

    async fn unless_stopping<T>(&self, wait: impl Future<Output = T>) -> Result<T, Exit> {
        self.context.stop.run_until_cancelled(wait).await.ok_or(Exit::Stopping)
    }

    async fn reserve_slots(&self) -> Permits {
        loop {
            let slots = self.batching.next_claim().await;
            if !self.processor.breaker.is_tripped() {
                return slots;
            }
            self.give_back(slots);
            self.processor.breaker.until_reset(self.context).await;
        }
    }

    fn give_back(&self, slots: Permits) {
        drop(slots);
        self.slots.set_demand(self.deployment.idle_demand());
    }

    /// `None` if the deployment has changed in Redis.
    async fn claim(
        &self,
        token: Nonce,
        slots: usize,
        backlog_limit: u64,
    ) -> RedisResult<Option<Batch>> {
        let (lease, prefetch) = (self.lease_length, self.processor.prefetch.get());
        let claim = self.deployment.claim(token, slots, lease, backlog_limit, prefetch);
        store::claim::take(&self.context.queue, &claim).await
    }

    /// A claim that got no answer may have taken jobs. Repeated with the same token and no slots, it
    /// returns those and no others.
    async fn repeat_claim(
        &self,
        token: Nonce,
        mut error: RedisError,
        backoff: &mut Backoff,
    ) -> Result<Batch, Exit> {
        while !self.context.stop.is_cancelled() {
            backoff.after(&error, self.context, "claim").await;
            match self.claim(token, 0, 0).await {
                Ok(batch) => return batch.ok_or(Exit::Reload),
                Err(again) => error = again,
            }
        }
        Err(Exit::Stopping)
    }

    /// Hands each job to the processor with a slot. A repeated claim has reserved none, so it waits.
    /// If there are jobs, it returns a future that is ready when all of them are acked.
    async fn start(
        &self,
        token: Nonce,
        batch: Batch,
        mut slots: Option<Permits>,
    ) -> Option<impl Future<Output = ()> + use<>> {
        if batch.jobs.is_empty() {
            return None;
        }
        let (lease, count) =
            (self.leases.keep_renewed(Lease::new(token, &batch)), batch.jobs.len());
        for (started, job) in batch.jobs.into_iter().enumerate() {
            let slot = match &mut slots {
                Some(slots) if slots.count() > 0 => slots.split_one(),
                spent => spent.insert(self.slots.take(count - started).await).split_one(),
            };
            self.processor.spawn(job, self.deployment.clone(), lease.clone(), slot);
        }
        Some(lease.ended())
    }

    /// Counts after a claim and not before it, so that a lone job does not wait for the count.
    async fn recount(&self, backlog_limit: &mut BacklogLimit) {
        let QueueContext { tenant, queue, .. } = self.context;
        let limit = tenant.config.max_waiting;
        if !self.deployment.redis_sources.is_empty()
            && backlog_limit.counted.is_none_or(|at| at.elapsed() >= RECOUNT_EVERY)
            && let Ok(backlog) = store::backlog::count(&tenant.store, limit).await
        {
            let jobs = backlog.limit_for(queue.name(), limit);
            *backlog_limit = BacklogLimit { jobs, counted: Some(Instant::now()) };
        }
    }

    /// Logs when a full Redis or `max-waiting` begins or ceases to hold the claims back.
    fn log_if_held(&self, before: Option<HoldReason>, now: Option<HoldReason>) {
        let (tenant, queue) = self.context.names();
        match now {
            _ if now == before => {}
            Some(hold) => tracing::warn!(%tenant, %queue, "{hold}"),
            None => tracing::info!(%tenant, %queue, "the queue is no longer held"),
        }
    }
}

/// The queue's part of the tenant's `max-waiting`. At this many jobs, claims take no more items from
/// its lists and sorted sets.
#[derive(Default)]
struct BacklogLimit {
    jobs: u64,
    counted: Option<Instant>,
}
