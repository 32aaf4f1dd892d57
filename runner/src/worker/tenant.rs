//! Serves one tenant: each queue in its catalog, and its table transfers.

use std::{collections::HashSet, future::pending, sync::Arc};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    backoff::Backoff, context::QueueContext, janitor, queue, resources::Worker, slices::Slices,
    version::LoadedVersion,
};
use crate::{
    fair::Demand,
    model::Name,
    sandbox::{HttpClient, Live},
    tenant::Tenant,
};

/// Returns after `stop`, when the tenant's attempts have ended.
pub async fn serve(worker: Arc<Worker>, tenant: Arc<Tenant>, stop: CancellationToken) {
    let slots = worker.slots.group(tenant.config.weight, tenant.config.max_concurrency);
    let threads = worker.scheduler.share(tenant.config.weight);
    let slices = Arc::<Slices>::default();
    let (http, mut queues) = (HttpClient::new(tenant.clone()), JoinSet::new());
    let mut start_queue = |name: &Name, built_in| {
        let queue = Arc::new(tenant.store.queue(name));
        let backend =
            Arc::new(Live { tenant: tenant.clone(), queue: queue.clone(), http: http.clone() });
        let context = QueueContext { tenant: tenant.clone(), queue, backend, stop: stop.clone() };
        let (slots, run_queue) = (slots.member(Demand::Rare), threads.run_queue());
        queues.spawn(queue::serve(
            worker.clone(),
            context,
            slots,
            slices.clone(),
            run_queue,
            built_in,
        ));
    };
    if tenant.database.is_some() {
        start_queue(&Name::transfers(), Some(Arc::new(LoadedVersion::table_transfer())));
    }
    let monitor_relay = async {
        match &tenant.relay {
            Some(relay) => relay.monitor().await,
            None => pending().await,
        }
    };
    tokio::select! {
        () = stop.cancelled() => {}
        () = monitor_relay => {}
        () = follow_catalog(&tenant, |name| start_queue(name, None)) => {}
        () = janitor::run(&tenant, &worker.sweeps) => {}
    }
    queues.join_all().await;
}

/// Runs for ever, and calls `on_new_queue` once for each name that the catalog has or gets.
async fn follow_catalog(tenant: &Tenant, mut on_new_queue: impl FnMut(&Name)) {
    let (watch, mut backoff) = (tenant.store.watch_catalog(), Backoff::default());
    let (mut known, mut had_handlers) = (HashSet::new(), false);
    loop {
        let Ok(catalog) = tenant.store.watched_catalog().await else {
            backoff.wait().await;
            continue;
        };
        // duly itself never takes a name out of the catalog while its tenant is served.
        if std::mem::replace(&mut had_handlers, !catalog.is_empty()) && catalog.is_empty() {
            tracing::error!(
                tenant = %tenant.name,
                "Redis has lost its data, so the handlers and their jobs are gone: deploy them again"
            );
        }
        catalog.keys().filter(|&name| known.insert(name.clone())).for_each(&mut on_new_queue);
        watch.changed(None).await;
    }
}
