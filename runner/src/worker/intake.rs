//! Claims a queue's jobs as far as there is room, and sleeps while there are none.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use redis::RedisError;
use tokio::time::sleep;

use super::{Backoff, Context, attempt::Attempt, lease::Leases, plan::Plan, slots::Room};
use crate::{model::Nonce, sources::Sources, store::Batch};

/// Slots asked for: few while the queue is quiet, since they are held until the claim answers.
const BATCH: std::ops::RangeInclusive<usize> = 16..=256;

const GATHER: Duration = Duration::from_millis(10);

pub(super) async fn run(context: Arc<Context>, leases: &Leases) {
    let mut sources = Sources::default();
    while let Some(plan) = context.stop.run_until_cancelled(load(&context)).await {
        sources.keep_to(plan.release.sources(), &context.tenant, &context.queue);
        let plan = Arc::new(plan);
        tokio::select! {
            _ = follow(&context, &plan, leases) => {}
            () = plan.upkeep(&context) => {}
        }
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
    let watch = context.queue.watch(&plan.feeds);
    let (mut most, mut backoff) = (*BATCH.start(), Backoff::default());
    while plan.time_left(context) != Some(Duration::ZERO) {
        let room = context.stop.run_until_cancelled(make_room(context, most)).await?;
        let (token, asked) = (rand::random(), room.size());
        let batch = match context.queue.claim(&plan.claim(token, asked, context.worker.lease)).await
        {
            Ok(batch) => batch?,
            Err(error) => {
                // In a cluster, the tenants of other shards can use it meanwhile.
                drop(room);
                let batch = recover(context, plan, token, error, &mut backoff).await?;
                start(context, plan, leases, (token, batch), None).await;
                continue;
            }
        };
        backoff = Backoff::default();
        let (claimed, wait) = (batch.jobs.len(), batch.wait);
        start(context, plan, leases, (token, batch), Some(room)).await;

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

/// Starts a batch's attempts, waiting for whatever room it lacks.
async fn start(
    context: &Arc<Context>,
    plan: &Arc<Plan>,
    leases: &Leases,
    (token, batch): (Nonce, Batch),
    mut room: Option<Room>,
) {
    if batch.jobs.is_empty() {
        return;
    }
    let (lease, count) = (leases.hold(token, &batch), batch.jobs.len());
    for (started, job) in batch.jobs.into_iter().enumerate() {
        let slot = match &mut room {
            Some(room) if room.size() > 0 => room.split_one(),
            spent => spent.insert(context.share.take(count - started).await).split_one(),
        };
        let (stalls, lease) = (Arc::default(), lease.clone());
        let attempt = Attempt { context: context.clone(), plan: plan.clone(), lease, stalls, job };
        context.account.spawn(attempt.stalls.clone(), attempt.run(slot));
    }
}

async fn make_room(context: &Context, most: usize) -> Room {
    let Some(database) = &context.tenant.database else { return context.share.take(most).await };
    if context.awaits_database.swap(false, Relaxed) {
        database.up().await;
    }
    let room = context.share.take(most).await;
    if room.size() >= *BATCH.start() || !database.is_busy() {
        return room;
    }
    // The runner is full of jobs that wait for a connection, so more would gain nothing yet.
    drop(room);
    sleep(GATHER).await;
    context.share.take(most).await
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
        match context.queue.claim(&plan.claim(token, 0, context.worker.lease)).await {
            Ok(batch) => return batch,
            Err(again) => error = again,
        }
    }
    None
}
