//! What a queue's jobs share if they only read, and so need no transaction and no receipt.

use std::sync::{
    Mutex,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use tokio::sync::oneshot;

use super::error::Result;
use crate::model::JobId;

/// After this many jobs in a row that only read, the next ones are expected to. A job that reads
/// and then writes is quicker with a transaction from the start.
const STREAK: u32 = 16;
/// Receipts that one query looks for.
const MAX_LOOKUPS: usize = 256;

/// A job that asks whether an earlier attempt of it has committed.
pub(super) type Lookup = (JobId, oneshot::Sender<Result<bool>>);

#[derive(Default)]
pub(super) struct Readers {
    streak: AtomicU32,
    /// `Some` while a task is answering them.
    lookups: Mutex<Option<Vec<Lookup>>>,
}

impl Readers {
    pub fn are_expected(&self) -> bool {
        self.streak.load(Relaxed) >= STREAK
    }

    pub fn count_reader(&self) {
        self.streak.store((self.streak.load(Relaxed) + 1).min(STREAK), Relaxed);
    }

    pub fn count_writer(&self) {
        self.streak.store(0, Relaxed);
    }

    /// Returns `true` if no task is answering lookups, so that the caller must start one.
    pub fn add_lookup(&self, lookup: Lookup) -> bool {
        let mut lookups = self.lookups.lock().unwrap();
        let is_first = lookups.is_none();
        lookups.get_or_insert_default().push(lookup);
        is_first
    }

    pub fn take_lookups(&self) -> Vec<Lookup> {
        let mut lookups = self.lookups.lock().unwrap();
        let waiting = lookups.get_or_insert_default();
        waiting.drain(..waiting.len().min(MAX_LOOKUPS)).collect()
    }

    /// Returns `false` if no lookup is waiting. The task that answers them must then end.
    pub fn has_more_lookups(&self) -> bool {
        let mut lookups = self.lookups.lock().unwrap();
        lookups.take_if(|waiting| waiting.is_empty());
        lookups.is_some()
    }
}
