//! What a queue does beside its jobs, for as long as one deployment is in force.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    backoff::Backoff, context::QueueContext, deployment::LoadedDeployment,
    instances::IdleInstances, metrics::QueueMetrics, resources::Worker, version::LoadedVersion,
};
use crate::{
    deploy,
    sources::table::DueRows,
    store::{self, LAYOUT},
};

const CHECK_CANARY_EVERY: Duration = Duration::from_millis(250);
const INDEX_AFTER: Duration = Duration::from_secs(1);

/// Runs for ever.
pub(super) async fn run(
    worker: &Worker,
    context: &QueueContext,
    deployment: &LoadedDeployment,
    metrics: &QueueMetrics,
) {
    let report_to_charts = async {
        // A queue that has never had a handler has no chart.
        if deployment.stored != Default::default() {
            let rows = DueRows::new(&context.tenant, deployment.stored.sources());
            metrics.report(&context.queue, &deployment.redis_sources, rows).await;
        }
    };
    tokio::join!(
        check_canary(context, deployment),
        free_idle_instances(deployment),
        raise_layout(worker, context, deployment),
        report_to_charts,
        index_dead_letters(context, metrics),
    );
}

async fn check_canary(context: &QueueContext, deployment: &LoadedDeployment) {
    while deployment.runs_a_canary() {
        sleep(CHECK_CANARY_EVERY).await;
        if let Ok(Some(why)) = deploy::check_canary(&context.queue, &deployment.stored).await {
            let (tenant, queue) = context.names();
            tracing::warn!(%tenant, %queue, why, "the canary is withdrawn");
        }
    }
}

/// Keeps the index close behind, so that whoever asks for it has little to wait for.
async fn index_dead_letters(context: &QueueContext, metrics: &QueueMetrics) {
    loop {
        metrics.died.notified().await;
        sleep(INDEX_AFTER).await;
        // The next reader of the index makes up for a failure.
        let _ = store::dead_letters::index(&context.queue).await;
    }
}

async fn free_idle_instances(deployment: &LoadedDeployment) {
    let pools = || deployment.versions().filter_map(LoadedVersion::idle_instances);
    while pools().next().is_some() {
        sleep(IdleInstances::LONGEST_IDLE).await;
        pools().for_each(IdleInstances::clear);
    }
}

/// Raises the queue once no older runner is left. Loading the deployment again would do that too, but
/// would cut short the claim that is under way.
async fn raise_layout(worker: &Worker, context: &QueueContext, deployment: &LoadedDeployment) {
    let (mut layout, mut backoff) = (worker.layout.clone(), Backoff::default());
    if !deployment.is_raised && layout.wait_for(|&layout| layout >= LAYOUT).await.is_ok() {
        while let Err(error) = store::layout::raise_queue(&context.queue).await {
            backoff.after(&error, context, "raise the layout").await;
        }
    }
}
