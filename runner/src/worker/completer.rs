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
use crate::{model::Next, store};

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
            while let Err(error) = send(&batch, context, metrics).await {
                backoff.after(&error, context, "record the end of attempts").await;
            }
        };
        // A stopping runner does not wait for Redis for ever: the jobs' next owner settles them.
        let give_up = async {
            context.stop.cancelled().await;
            sleep(lease_length).await;
        };
        tokio::select! {
            biased;
            () = deliver => {}
            () = give_up => return,
        }
    }
}

/// Failures go first, because `complete` deletes the leases that have ended, and a lease must outlast
/// its jobs. The jobs' slots are free already: `Batching::next_acks` has dropped them.
async fn send(batch: &AckBatch, context: &QueueContext, metrics: &QueueMetrics) -> RedisResult<()> {
    let AckBatch { completed, failed, ended_leases, timings, .. } = batch;
    if !failed.is_empty() {
        store::ack::fail(&context.queue, failed).await?;
    }
    let mut blocked = Vec::new();
    if !completed.is_empty() || !ended_leases.is_empty() {
        blocked = store::ack::complete(&context.queue, completed, ended_leases).await?;
    }
    for job in &blocked {
        let (tenant, queue) = context.names();
        tracing::error!(
            %tenant, %queue, %job,
            "the job committed, and one of its effects is refused; it is blocked"
        );
    }
    // The metrics count a blocked job with the dead ones, since both wait for an operator.
    for (job, next, timing) in timings {
        metrics.record(if blocked.contains(job) { Some(Next::Dead) } else { *next }, *timing);
    }
    Ok(())
}
