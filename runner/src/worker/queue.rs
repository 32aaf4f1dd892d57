//! Serves one queue on this runner: connects its claimer, processor and completer, and gives the
//! claimer each new deployment.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::{
    batching::Batching, chores, claimer::Claimer, completer, context::QueueContext,
    deployment::Loader, lease::Leases, processor::Processor, resources::Worker,
    scheduler::RunQueue, slices::Slices, version::LoadedVersion,
};
use crate::{
    fair::{Demand, Member},
    sources::Sources,
};

/// Returns when the queue has been told to stop, and its attempts are acked. A queue of the runner's
/// own jobs has a `built_in` version in place of deployed ones.
pub(super) async fn serve(
    worker: Arc<Worker>,
    context: QueueContext,
    slots: Arc<Member>,
    slices: Arc<Slices>,
    run_queue: Arc<RunQueue>,
    built_in: Option<Arc<LoadedVersion>>,
) {
    let (worker, context, leases) = (&*worker, &Arc::new(context), &Leases::default());
    let metrics = &worker.metrics.of_queue(&context.tenant.name, context.queue.name());
    let batching = &Batching::new(context.clone(), slots.clone(), slices, run_queue.clone());
    let (acks, acks_to_send) = mpsc::unbounded_channel();

    // The completer runs until `acks` is dropped with the processor: after the last attempt.
    let claim = async move {
        let (breaker, prefetch) = Default::default();
        let processor =
            Arc::new(Processor { context: context.clone(), run_queue, breaker, prefetch, acks });
        let loader = Loader { worker, context, built_in, secrets: Arc::default() };
        let mut sources = Sources::default();
        while let Some(deployment) = context.stop.run_until_cancelled(loader.load()).await {
            sources.set(deployment.stored.sources(), &context.tenant, &context.queue);
            let (deployment, processor, slots) = (&Arc::new(deployment), &processor, &slots);
            let lease_length = worker.lease;
            let claimer =
                Claimer { context, deployment, batching, slots, leases, lease_length, processor };
            tokio::select! {
                _ = claimer.run() => {}
                () = chores::run(worker, context, deployment, metrics) => {}
            }
            slots.set_demand(Demand::Rare);
        }
    };
    let complete = completer::run(context, batching, metrics, acks_to_send, worker.lease);
    tokio::select! {
        _ = async { tokio::join!(claim, complete) } => {}
        () = leases.renew(&context.queue, worker.lease) => {}
    }
}
