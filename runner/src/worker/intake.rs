//! Claims a queue's jobs as far as there are slots for them, and sleeps while there are none.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use redis::RedisError;
use tokio::time::sleep;

use super::{Backoff, Context, attempt::Attempt, lease::Leases, plan::Plan};
use crate::{
    fair::{Demand, Permits},
    model::Nonce,
    sources::Sources,
    store::{Batch, Hold},
};

/// Slots asked for: few while the queue is quiet, since they are held until the claim answers.
const BATCH: std::ops::RangeInclusive<usize> = 16..=256;

const GATHER: Duration = Duration::from_millis(10);
/// How often a busy queue with feeds counts what its siblings keep.
const RECOUNT_EVERY: Duration = Duration::from_millis(250);

pub(super) async fn run(context: Arc<Context>, leases: &Leases) {
    let mut sources = Sources::default();
    while let Some(plan) = context.stop.run_until_cancelled(load(&context)).await {
        sources.keep_to(plan.deployment.sources(), &context.tenant, &context.queue);
        context.slots.set_demand(plan.demand());
        let plan = Arc::new(plan);
        tokio::select! {
            _ = follow(&context, &plan, leases) => {}
            () = plan.upkeep(&context) => {}
        }
        context.slots.set_demand(Demand::Rare);
    }
}

async fn load(context: &Context) -> Plan {
    let mut backoff = Backoff::default();
    loop {
        match Plan::load(context).await {
            Ok(plan) => return plan,
            Err(error) => {
                backoff.after(&error, &context.tenant, &context.queue, "read the release").await
            }
        }
    }
}

/// Claims under one plan, until it is out of date or the runner stops.
async fn follow(context: &Arc<Context>, plan: &Arc<Plan>, leases: &Leases) -> Option<()> {
    if let Some(database) = context.tenant.database.as_ref().filter(|_| plan.imports("sql")) {
        context.stop.run_until_cancelled(database.vet(context.queue.name())).await?;
    }
    let watch = context.queue.watch(&plan.redis_sources);
    let (mut most, mut backoff) = (*BATCH.start(), Backoff::default());
    let (mut capacity, mut hold) = (Capacity::default(), None);
    capacity.recount(context, plan).await;
    while plan.time_left(context) != Some(Duration::ZERO) {
        let slots = context.stop.run_until_cancelled(take_slots(context, plan, most)).await?;
        let (token, asked) = (rand::random(), slots.count());
        let claim = plan.claim(token, asked, context.worker.lease, capacity.jobs);
        let batch = match context.queue.claim(&claim).await {
            Ok(batch) => batch?,
            Err(error) => {
                // In a cluster, the tenants of other shards can use them meanwhile.
                drop(slots);
                context.slots.set_demand(plan.demand());
                let batch = recover(context, plan, token, error, &mut backoff).await?;
                start(context, plan, leases, (token, batch), None).await;
                continue;
            }
        };
        backoff = Backoff::default();
        let (claimed, wait) = (batch.jobs.len(), batch.wait);
        report_hold(context, std::mem::replace(&mut hold, batch.hold), batch.hold);
        context.slots.set_demand(if claimed == asked { Demand::Backlog } else { plan.demand() });
        start(context, plan, leases, (token, batch), Some(slots)).await;
        if claimed > 0 || hold.is_some() {
            capacity.recount(context, plan).await;
        }

        if claimed == asked {
            most = (most * 2).min(*BATCH.end());
        } else {
            most = (claimed * 2).clamp(*BATCH.start(), *BATCH.end());
            let limit = wait.into_iter().chain(plan.time_left(context)).min();
            if limit != Some(Duration::ZERO) {
                context.stop.run_until_cancelled(watch.changed(limit)).await?;
            }
        }
    }
    Some(())
}

/// How many jobs the queue may keep before its feeds are no longer read. It is counted after claims
/// and not before them, so that a lone job does not wait for it.
#[derive(Default)]
struct Capacity {
    jobs: u64,
    counted: Option<Instant>,
}

impl Capacity {
    async fn recount(&mut self, Context { tenant, queue, .. }: &Context, plan: &Plan) {
        let limit = tenant.config.max_waiting;
        if !plan.redis_sources.is_empty()
            && self.counted.is_none_or(|at| at.elapsed() >= RECOUNT_EVERY)
            && let Ok(backlog) = tenant.store.backlog(limit).await
        {
            *self =
                Self { jobs: backlog.capacity(queue.name(), limit), counted: Some(Instant::now()) };
        }
    }
}

fn report_hold(context: &Context, before: Option<Hold>, now: Option<Hold>) {
    let (tenant, queue) = (&context.tenant.name, context.queue.name());
    match now {
        _ if now == before => {}
        Some(hold) => tracing::warn!(%tenant, %queue, "{hold}"),
        None => tracing::info!(%tenant, %queue, "the queue is no longer held"),
    }
}

/// Starts a batch's attempts, waiting for whatever slots it lacks.
async fn start(
    context: &Arc<Context>,
    plan: &Arc<Plan>,
    leases: &Leases,
    (token, batch): (Nonce, Batch),
    mut slots: Option<Permits>,
) {
    if batch.jobs.is_empty() {
        return;
    }
    let (lease, count) = (leases.hold(token, &batch), batch.jobs.len());
    for (started, job) in batch.jobs.into_iter().enumerate() {
        let slot = match &mut slots {
            Some(slots) if slots.count() > 0 => slots.split_one(),
            spent => spent.insert(context.slots.take(count - started).await).split_one(),
        };
        let (context, plan, lease) = (context.clone(), plan.clone(), lease.clone());
        let (account, (stalls, called_out)) = (context.account.clone(), Default::default());
        let attempt = Attempt { context, plan, lease, stalls, called_out, job };
        account.spawn(attempt.stalls.clone(), attempt.run(slot));
    }
}

async fn take_slots(context: &Context, plan: &Plan, most: usize) -> Permits {
    let Context { tenant, queue, slots, gate, .. } = context;
    let mut has_gathered = false;
    loop {
        let taken = slots.take(most).await;
        // While the queue's jobs wait for a connection, a few more would gain nothing yet.
        let is_early = !has_gathered
            && taken.count() < *BATCH.start()
            && tenant.database.as_ref().is_some_and(|it| it.keeps_waiting(queue.name()));
        if gate.is_closed() {
            drop(taken);
            slots.set_demand(plan.demand());
            gate.reopen(context).await;
        } else if is_early {
            drop(taken);
            sleep(GATHER).await;
            has_gathered = true;
        } else {
            return taken;
        }
    }
}

/// A claim that got no answer may have taken jobs. Repeated with the same token and no room, it gives
/// those and no others. `None` if the plan is out of date, or if the runner stops first.
async fn recover(
    context: &Context,
    plan: &Plan,
    token: Nonce,
    mut error: RedisError,
    backoff: &mut Backoff,
) -> Option<Batch> {
    while !context.stop.is_cancelled() {
        backoff.after(&error, &context.tenant, &context.queue, "claim").await;
        match context.queue.claim(&plan.claim(token, 0, context.worker.lease, 0)).await {
            Ok(batch) => return batch,
            Err(again) => error = again,
        }
    }
    None
}
