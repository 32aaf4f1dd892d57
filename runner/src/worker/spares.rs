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

const MOST_FOR_A_TENANT: usize = 32;
/// Whatever an instance leaks goes with it after this many jobs.
const JOBS_PER_INSTANCE: u32 = 1000;

/// All of a runner's.
#[derive(Default)]
pub(super) struct Spares {
    /// The one that has been idle longest comes first.
    idle: Mutex<VecDeque<Spare>>,
    shelves: AtomicU64,
}

struct Spare {
    shelf: u64,
    tenant: Name,
    instance: Instance,
}

/// Those of one loaded version. They go when this is dropped.
pub(super) struct Shelf {
    spares: Arc<Spares>,
    id: u64,
    tenant: Name,
    /// Over all of the tenant's shelves.
    allowance: usize,
}

impl Spares {
    pub const MOST: usize = 128;

    pub fn shelf(self: &Arc<Self>, tenant: &Tenant) -> Shelf {
        Shelf {
            spares: self.clone(),
            id: self.shelves.fetch_add(1, Relaxed),
            tenant: tenant.name.clone(),
            allowance: MOST_FOR_A_TENANT.min(tenant.config.max_concurrency.unwrap_or(usize::MAX)),
        }
    }
}

impl Shelf {
    pub const LONGEST_IDLE: Duration = Duration::from_secs(300);

    pub fn take(&self) -> Option<Instance> {
        let mut idle = self.spares.idle.lock().unwrap();
        let newest = idle.iter().rposition(|spare| spare.shelf == self.id)?;
        idle.remove(newest).map(|spare| spare.instance)
    }

    pub fn keep(&self, instance: Instance) {
        if instance.jobs >= JOBS_PER_INSTANCE {
            return;
        }
        let mut idle = self.spares.idle.lock().unwrap();
        let mut own = (0..idle.len()).filter(|&index| idle[index].tenant == self.tenant);
        let displaced = match own.next() {
            Some(oldest) if own.count() + 1 >= self.allowance => idle.remove(oldest),
            _ if idle.len() >= Spares::MOST => idle.pop_front(),
            _ => None,
        };
        idle.push_back(Spare { shelf: self.id, tenant: self.tenant.clone(), instance });
        // Freeing an instance's memory takes too long to hold the lock for.
        drop((idle, displaced));
    }

    pub fn clear(&self) {
        while self.take().is_some() {}
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.clear();
    }
}
