//! Replies from Redis that a runner caches briefly, to save a round trip for each job.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::model::{Name, command::Variant};

/// The number of waiting, dead and blocked jobs in each of a tenant's queues.
pub struct Backlog {
    pub(super) kept: BTreeMap<Name, u64>,
    pub(super) counted: Instant,
}

impl Backlog {
    pub fn total(&self) -> u64 {
        self.kept.values().sum()
    }

    /// How many jobs `queue` may hold: `limit`, less the jobs of the tenant's other queues.
    pub fn limit_for(&self, queue: &Name, limit: u64) -> u64 {
        limit.saturating_sub(self.total() - self.kept.get(queue).unwrap_or(&0))
    }
}

/// The write variants that Redis has accepted, each with the time of its last check. Refusals are
/// not cached, so a newly granted permission takes effect at once.
#[derive(Default)]
pub(super) struct AcceptedWrites(Mutex<HashMap<Variant, Instant>>);

impl AcceptedWrites {
    /// An ACL can change at any time, so an answer is trusted only for this long.
    const TRUSTED_FOR: Duration = Duration::from_secs(5);

    /// Whether the variant is unknown or its entry has expired. Only the first caller to see an
    /// expired entry gets `true`, so that concurrent attempts do not all check again.
    pub fn needs_asking(&self, variant: &Variant) -> bool {
        match self.0.lock().unwrap().get_mut(variant) {
            Some(asked) if asked.elapsed() < Self::TRUSTED_FOR => return false,
            Some(asked) => *asked = Instant::now(),
            None => {}
        }
        true
    }

    pub fn insert(&self, variant: Variant) {
        self.0.lock().unwrap().insert(variant, Instant::now());
    }

    pub fn remove(&self, variant: &Variant) {
        self.0.lock().unwrap().remove(variant);
    }
}
