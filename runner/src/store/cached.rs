//! Answers of Redis that a runner keeps for a moment, so that not every job asks again.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::model::{Name, command::Variant};

/// How many jobs each queue keeps: those that wait, and the dead and blocked ones.
pub struct Backlog {
    pub(super) kept: BTreeMap<Name, u64>,
    pub(super) counted: Instant,
}

impl Backlog {
    pub fn total(&self) -> u64 {
        self.kept.values().sum()
    }

    /// How many one queue may keep, beside what the others have.
    pub fn capacity(&self, queue: &Name, limit: u64) -> u64 {
        limit.saturating_sub(self.total() - self.kept.get(queue).unwrap_or(&0))
    }
}

/// When Redis was last asked about each variant of a write that it accepts. A refusal is not kept,
/// so a permission that is granted counts at once.
#[derive(Default)]
pub(super) struct AcceptedWrites(Mutex<HashMap<Variant, Instant>>);

impl AcceptedWrites {
    /// An ACL can change at any time, so an answer is trusted only for this long.
    const TRUSTED_FOR: Duration = Duration::from_secs(5);

    /// Of the callers that find an old answer, only the first is told to ask again.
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
