//! Idle instances, kept for `instance = "reuse"`. A new one takes the place of the one that has been
//! idle longest, so the allowance goes to the queues that are at work.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::{model::Name, sandbox::Instance, tenant::Tenant};

const MAX_IDLE_FOR_A_TENANT: usize = 32;
/// Whatever an instance leaks goes with it after this many jobs.
const JOBS_PER_INSTANCE: u32 = 1000;

/// All of a runner's idle instances.
#[derive(Default)]
pub(super) struct InstancePool {
    /// The one that has been idle longest comes first.
    idle: Mutex<VecDeque<Idle>>,
    next_owner: AtomicU64,
}

struct Idle {
    /// The id of its version's [`IdleInstances`].
    owner: u64,
    tenant: Name,
    instance: Instance,
}

/// One loaded version's part of the pool. Its instances are freed when this is dropped.
pub(super) struct IdleInstances {
    pool: Arc<InstancePool>,
    id: u64,
    tenant: Name,
    /// How many the tenant may have over all its versions.
    allowance: usize,
}

impl InstancePool {
    pub const MAX_IDLE: usize = 128;

    pub fn for_version(self: &Arc<Self>, tenant: &Tenant) -> IdleInstances {
        IdleInstances {
            pool: self.clone(),
            id: self.next_owner.fetch_add(1, Relaxed),
            tenant: tenant.name.clone(),
            allowance: MAX_IDLE_FOR_A_TENANT
                .min(tenant.config.max_concurrency.unwrap_or(usize::MAX)),
        }
    }
}

impl IdleInstances {
    pub const LONGEST_IDLE: Duration = Duration::from_secs(300);

    pub fn take(&self) -> Option<Instance> {
        let mut idle = self.pool.idle.lock().unwrap();
        let newest = idle.iter().rposition(|it| it.owner == self.id)?;
        idle.remove(newest).map(|it| it.instance)
    }

    pub fn keep(&self, instance: Instance) {
        if instance.jobs >= JOBS_PER_INSTANCE {
            return;
        }
        let mut idle = self.pool.idle.lock().unwrap();
        let mut own = (0..idle.len()).filter(|&index| idle[index].tenant == self.tenant);
        let displaced = match own.next() {
            Some(oldest) if own.count() + 1 >= self.allowance => idle.remove(oldest),
            _ if idle.len() >= InstancePool::MAX_IDLE => idle.pop_front(),
            _ => None,
        };
        idle.push_back(Idle { owner: self.id, tenant: self.tenant.clone(), instance });
        // Freeing an instance's memory takes too long to hold the lock for.
        drop((idle, displaced));
    }

    pub fn clear(&self) {
        while self.take().is_some() {}
    }
}

impl Drop for IdleInstances {
    fn drop(&mut self) {
        self.clear();
    }
}
