//! Claims jobs, runs their attempts, and records how they ended.
//!
//! Each queue has three loops on the control runtime: `intake` claims, `lease` renews and `acks`
//! ends attempts. Attempts run on the guests' own threads, so none of the three waits behind one.

mod acks;
mod attempt;
mod blame;
mod cpu;
mod dry_run;
mod gate;
mod import;
mod intake;
mod janitor;
mod lease;
mod loaded;
mod meter;
mod plan;
mod settle;
mod spares;

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc, watch},
    task::JoinSet,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use self::{
    acks::Ack,
    cpu::{Account, Cpu},
    gate::Gate,
    lease::Leases,
    meter::Meter,
    spares::Spares,
};
pub use self::{
    dry_run::{DryRunReport, dry_run},
    meter::Meters,
};
use crate::{
    deploy::Cache,
    fair::{Demand, Member, Pool},
    model::Name,
    store::Queue,
    tenant::Tenant,
};

pub struct Worker {
    pub meters: Meters,
    cache: Arc<Cache>,
    slots: Arc<Pool>,
    cpu: Arc<Cpu>,
    /// Turns for the janitors, so that a thousand do not connect to their databases at once.
    sweeps: Semaphore,
    spares: Arc<Spares>,
    /// The fleet's.
    layout: watch::Receiver<u32>,
    lease: Duration,
}

/// What one queue's intake and attempts share.
struct Context {
    worker: Arc<Worker>,
    tenant: Arc<Tenant>,
    queue: Arc<Queue>,
    slots: Arc<Member>,
    account: Arc<Account>,
    meter: Arc<Meter>,
    secrets: Arc<crate::model::Secrets>,
    /// The acks' loop ends when this is dropped: after the intake and the last attempt.
    acks: mpsc::UnboundedSender<Ack>,
    gate: Gate,
    stop: CancellationToken,
}

impl Worker {
    pub fn new(
        cache: Arc<Cache>,
        guests: &Handle,
        concurrency: usize,
        lease: Duration,
        layout: watch::Receiver<u32>,
    ) -> Arc<Self> {
        Arc::new(Self {
            meters: Meters::new().expect("their names are valid"),
            cache,
            slots: Pool::new(concurrency),
            cpu: Cpu::start(guests),
            sweeps: Semaphore::new(2),
            spares: Arc::default(),
            layout,
            lease,
        })
    }

    /// The most instances that a worker with this `concurrency` ever has.
    pub fn most_instances(concurrency: usize) -> usize {
        Pool::most_in_use(concurrency) + Spares::MOST
    }

    /// The slots that are in use, and its `concurrency`.
    pub fn load(&self) -> (usize, usize) {
        self.slots.load()
    }

    /// Serves a tenant's queues until `stop`, and returns when its attempts have ended.
    pub async fn serve(self: Arc<Self>, tenant: Arc<Tenant>, stop: CancellationToken) {
        let slots = self.slots.group(tenant.config.weight, tenant.config.max_concurrency);
        let cpu = self.cpu.share(tenant.config.weight);
        let mut queues = JoinSet::new();
        let discover = async {
            let (watch, mut served, mut backoff) =
                (tenant.store.watch_catalog(), HashSet::new(), Backoff::default());
            let mut had_handlers = false;
            loop {
                let Ok(catalog) = tenant.store.watched_catalog().await else {
                    backoff.wait().await;
                    continue;
                };
                // Nothing of duly's ever takes a name out of the catalog while its tenant is served.
                if std::mem::replace(&mut had_handlers, !catalog.is_empty()) && catalog.is_empty() {
                    tracing::error!(
                        tenant = %tenant.name,
                        "Redis has lost its data, so the handlers and their jobs are gone: deploy them again"
                    );
                }
                let imports = tenant.database.is_some().then(Name::transfers);
                for name in
                    catalog.into_keys().chain(imports).filter(|name| served.insert(name.clone()))
                {
                    let (tenant, stop) = (tenant.clone(), stop.clone());
                    queues.spawn(self.clone().serve_queue(
                        tenant,
                        name,
                        slots.member(Demand::Rare),
                        cpu.account(),
                        stop,
                    ));
                }
                watch.changed(None).await;
            }
        };
        let watch_relay = async {
            if let Some(relay) = &tenant.relay {
                relay.watch().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            () = stop.cancelled() => {}
            () = watch_relay => {}
            () = discover => {}
            () = janitor::run(&tenant, &self.sweeps) => {}
        }
        queues.join_all().await;
    }

    async fn serve_queue(
        self: Arc<Self>,
        tenant: Arc<Tenant>,
        name: Name,
        slots: Arc<Member>,
        account: Arc<Account>,
        stop: CancellationToken,
    ) {
        let queue = Arc::new(tenant.store.queue(&name));
        let (lease, leases) = (self.lease, Leases::default());
        let (acks, ended) = mpsc::unbounded_channel();
        let meter = Arc::new(self.meters.meter(&tenant.name, &name));
        let context = Context {
            worker: self,
            tenant: tenant.clone(),
            queue: queue.clone(),
            slots,
            account: account.clone(),
            meter: meter.clone(),
            secrets: Arc::default(),
            acks,
            gate: Gate::default(),
            stop: stop.clone(),
        };
        let work = async {
            tokio::join!(
                intake::run(Arc::new(context), &leases),
                acks::run(&tenant, &queue, &account, &meter, ended, &stop, lease),
            )
        };
        tokio::select! {
            _ = work => {}
            () = leases.renew(&queue, lease) => {}
        }
    }
}

/// Pauses between tries at a server that is away. They stay short, because an owner must reach
/// Redis again within half a lease of its return.
#[derive(Default)]
struct Backoff(u32);

impl Backoff {
    async fn wait(&mut self) {
        self.0 += 1;
        sleep(Duration::from_millis(10) * self.0.min(20)).await;
    }

    /// Waits, and logs the first of a run of errors. An outage is logged where it is detected.
    async fn after(
        &mut self,
        error: &redis::RedisError,
        tenant: &Tenant,
        queue: &Queue,
        doing: &str,
    ) {
        if self.0 == 0 && !crate::redis::is_outage(error) {
            let (tenant, queue) = (&tenant.name, queue.name());
            tracing::error!(%tenant, %queue, %error, "cannot {doing}; trying again");
        }
        self.wait().await;
    }
}
