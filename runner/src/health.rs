//! Whether a server is up, shared by all the jobs that need it.
//!
//! A probe is a request of the runner's own that changes nothing. Only a probe ends an outage, because
//! running a handler to find out would repeat its mail and HTTP requests.

use std::time::Instant;

use tokio::sync::{Mutex, watch};

/// `E` is the cause of an outage.
pub struct Health<E> {
    outage: watch::Sender<Option<E>>,
    /// When the last probe that succeeded began. It is locked while a probe runs.
    last_good_probe: Mutex<Option<Instant>>,
}

impl<E: Clone> Health<E> {
    /// A server counts as up until something shows that it is not.
    pub fn new() -> Self {
        Self { outage: watch::Sender::new(None), last_good_probe: Mutex::default() }
    }

    /// Fails during an outage.
    pub fn check(&self) -> Result<(), E> {
        self.outage.borrow().clone().map_or(Ok(()), Err)
    }

    /// Records an outage, or with `None` its end. Returns whether the server was up until now.
    pub fn set(&self, outage: Option<E>) -> bool {
        self.outage.send_replace(outage).is_none()
    }

    /// Returns as soon as the outage, or the lack of one, passes the test.
    pub async fn until(&self, test: impl FnMut(&Option<E>) -> bool) {
        let _ = self.outage.subscribe().wait_for(test).await;
    }

    /// Runs the probe, unless the answer is known: during an outage, or because a probe that began
    /// after `since` has succeeded. So a batch of attempts that fail together costs one probe.
    /// The probe returns when it began to talk to the server.
    pub async fn probe(
        &self,
        since: Instant,
        probe: impl Future<Output = Result<Instant, E>>,
    ) -> Result<(), E> {
        let mut last_good = self.last_good_probe.lock().await;
        self.check()?;
        if last_good.is_none_or(|began| began <= since) {
            *last_good = Some(probe.await?);
        }
        Ok(())
    }
}
