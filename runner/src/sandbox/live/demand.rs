//! Keeps the HTTP pool from opening more connections than there are requests that wait for one.
//!
//! hyper-util starts a connection for each request that finds none idle, and finishes it even if the
//! request gets another meanwhile. During slow TLS handshakes, a few connections serve many requests,
//! and each of those would start one more.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::Origin;

tokio::task_local! {
    /// The request that is being polled. The pool gives its connector nothing but a URI.
    pub(super) static REQUEST: Request;
}

/// One origin's requests that have no connection, and its connections that are being opened.
#[derive(Default)]
struct Counts {
    waiting: usize,
    connecting: usize,
}

type Shared = Arc<watch::Sender<Counts>>;

/// The counts of each origin that has any.
#[derive(Default)]
pub(super) struct Demand(Mutex<HashMap<Origin, Weak<watch::Sender<Counts>>>>);

#[derive(Clone)]
pub(super) struct Request {
    counts: Shared,
    /// Cancelled when the request has its response, or has been given up.
    pub ended: CancellationToken,
}

/// Counts as a waiting request until it is dropped.
pub(super) struct Waiting(Shared);

/// Counts as a connection being opened until it is dropped.
pub(super) struct Connecting(Shared);

impl Demand {
    pub fn wait(&self, origin: &Origin) -> (Request, Waiting) {
        let mut origins = self.0.lock().unwrap();
        let counts = origins.get(origin).and_then(Weak::upgrade).unwrap_or_else(|| {
            let counts = Shared::default();
            origins.retain(|_, counts| counts.strong_count() > 0);
            origins.insert(origin.clone(), Arc::downgrade(&counts));
            counts
        });
        counts.send_modify(|counts| counts.waiting += 1);
        (Request { counts: counts.clone(), ended: CancellationToken::new() }, Waiting(counts))
    }
}

impl Request {
    /// Returns when a new connection is needed. `None` if this request has ended first.
    pub async fn turn_to_connect(self) -> Option<Connecting> {
        let mut changes = self.counts.subscribe();
        let take_turn = |counts: &mut Counts| {
            // A request whose kept connection was stale needs another, and no longer counts as waiting.
            let is_needed = counts.connecting < counts.waiting.max(1);
            counts.connecting += usize::from(is_needed);
            is_needed
        };
        while !self.counts.send_if_modified(take_turn) {
            self.ended.run_until_cancelled(changes.changed()).await?.ok()?;
        }
        Some(Connecting(self.counts))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.send_modify(|counts| counts.waiting -= 1);
    }
}

impl Drop for Connecting {
    fn drop(&mut self) {
        self.0.send_modify(|counts| counts.connecting -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_connection_that_another_request_has_left_under_way_is_waited_for() {
        let demand = Demand::default();
        let wait = |host| demand.wait(&Origin::try_from(format!("https://{host}")).unwrap());
        let (first, waiting) = wait("a");
        let left_behind = first.turn_to_connect().now_or_never().unwrap();
        drop(waiting);

        let [(second, _waiting), (elsewhere, _also)] = ["a", "b"].map(wait);
        let mut turn = Box::pin(second.turn_to_connect());

        assert!((&mut turn).now_or_never().is_none());
        assert!(elsewhere.turn_to_connect().now_or_never().is_some());
        drop(left_behind);
        assert!(turn.now_or_never().unwrap().is_some());
    }
}
