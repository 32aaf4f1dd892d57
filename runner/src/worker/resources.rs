//! What all the queues of a runner share.

use std::{sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{Semaphore, watch},
};

use super::{instances::InstancePool, metrics::Metrics, scheduler::Scheduler};
use crate::{deploy::Cache, fair::Pool};

pub struct Worker {
    pub(super) metrics: Metrics,
    pub(super) cache: Arc<Cache>,
    /// An attempt holds one slot from its claim to its ack. There are `concurrency` of them.
    pub(super) slots: Arc<Pool>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) instances: Arc<InstancePool>,
    /// Turns for the tenants' janitors, so that a thousand do not connect to their databases at once.
    pub(super) sweeps: Semaphore,
    /// The layout of Redis that every live runner knows.
    pub(super) layout: watch::Receiver<u32>,
    pub(super) lease: Duration,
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
            metrics: Metrics::new().expect("their names are valid"),
            cache,
            slots: Pool::new(concurrency),
            scheduler: Scheduler::start(guests),
            instances: Arc::default(),
            sweeps: Semaphore::new(2),
            layout,
            lease,
        })
    }

    /// The most instances that a worker with this `concurrency` ever has.
    pub fn most_instances(concurrency: usize) -> usize {
        Pool::most_in_use(concurrency) + InstancePool::MAX_IDLE
    }

    /// The slots that are in use, and the runner's `concurrency`.
    pub fn load(&self) -> (usize, usize) {
        self.slots.load()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }
}
