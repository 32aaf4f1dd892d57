//! Acks attempts: applies the effects of those that succeeded, and requeues the others or makes
//! dead letters of them.

use std::time::Duration;

use redis::RedisResult;
use tokio::{sync::mpsc::UnboundedReceiver, time::sleep};

use super::{
    ack::{Ack, AckBatch},
    backoff::Backoff,
    batching::Batching,
    context::QueueContext,
    metrics::QueueMetrics,
};
use crate::{
    model::Next,
    store::{self, Completion},
};

/// Returns when no more acks can come.
pub(super) async fn run(
    context: &QueueContext,
    batching: &Batching,
    metrics: &QueueMetrics,
    mut acks: UnboundedReceiver<Ack>,
    lease_length: Duration,
) {
    while let Some(batch) = batching.next_acks(&mut acks).await {
        // An ack carries its job's fence, so it is safe to repeat.
        let deliver = async {
            let mut backoff = Backoff::default();
            loop {
                match send(&batch, context).await {
                    Ok(completion) => return completion,
                    Err(error) => {
                        backoff.after(&error, context, "record the end of attempts").await
                    }
                }
            }
        };
        // A stopping runner does not wait for Redis for ever: the jobs' next owner settles them.
        let give_up = async {
            context.stop.cancelled().await;
            sleep(lease_length).await;
        };
        tokio::select! {
            biased;
            completion = deliver => conclude(batch, completion, context, metrics),
            () = give_up => return,
        }
    }
}

/// Failures go first, because `complete` deletes the leases that have ended, and a lease must outlast
/// its jobs. The jobs' slots are free already: `Batching::next_acks` has dropped them.
async fn send(batch: &AckBatch, context: &QueueContext) -> RedisResult<Completion> {
    let AckBatch { completed, failed, ended_leases, .. } = batch;
    if !failed.is_empty() {
        store::ack::fail(&context.queue, failed).await?;
    }
    if completed.is_empty() && ended_leases.is_empty() {
        return Ok(Completion::default());
    }
    store::ack::complete(&context.queue, completed, ended_leases).await
}

/// Lets the jobs go on that Redis has handed over to, and counts those that have ended.
fn conclude(
    batch: AckBatch,
    Completion { blocked, handed_over }: Completion,
    context: &QueueContext,
    metrics: &QueueMetrics,
) {
    for (index, opener) in batch.openers {
        if handed_over.binary_search(&index).is_ok() {
            opener.open();
        }
    }
    for job in &blocked {
        let (tenant, queue) = context.names();
        tracing::error!(
            %tenant, %queue, %job,
            "the job committed, and one of its effects is refused; it is blocked"
        );
    }
    // The metrics count a blocked job with the dead ones, since both wait for an operator.
    for (job, next, timing, _) in batch.timings.iter().filter(|(.., gate)| gate.is_open()) {
        metrics.record(if blocked.contains(job) { Some(Next::Dead) } else { *next }, *timing);
    }
}
