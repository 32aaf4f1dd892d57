//! Holds back what a prefetched job must not do until Redis has made it running.
//!
//! Such a job starts while Redis still has it as waiting, and may turn out to have been cancelled. So
//! it can compute, stage effects and run plain SQL reads, and all else waits here.

use std::time::Instant;

use tokio::sync::watch;

/// The default is that of a claimed job, which is open from the start.
#[derive(Clone, Default)]
pub struct Gate(Option<watch::Receiver<Option<Instant>>>);

/// Opens one gate. If it is dropped instead, the gate stays shut for good.
pub struct Opener(watch::Sender<Option<Instant>>);

impl Gate {
    pub fn shut() -> (Opener, Self) {
        let (opener, gate) = watch::channel(None);
        (Opener(opener), Self(Some(gate)))
    }

    pub fn is_open(&self) -> bool {
        self.0.as_ref().is_none_or(|gate| gate.borrow().is_some())
    }

    pub fn stays_shut(&self) -> bool {
        self.0.as_ref().is_some_and(|gate| gate.has_changed().is_err()) && !self.is_open()
    }

    /// When it opened. `None` if it has not, or was never shut.
    pub fn opened_at(&self) -> Option<Instant> {
        *self.0.as_ref()?.borrow()
    }

    /// Waits until it opens, or is known to stay shut.
    pub async fn opens(&self) -> bool {
        let Some(mut gate) = self.0.clone() else { return true };
        gate.wait_for(Option::is_some).await.is_ok()
    }

    /// Waits until it opens, which may be never. An error could be caught by the handler, so there is
    /// none: the attempt is stopped from outside.
    pub async fn pass(&self) {
        if !self.opens().await {
            std::future::pending().await
        }
    }
}

impl Opener {
    pub fn open(self) {
        self.0.send_replace(Some(Instant::now()));
    }
}
