//! Wakes a task when a key changes, even if an application changed it with a plain `ZADD`.
//!
//! With `CLIENT TRACKING`, Redis sends one push for the first change to a key after this connection
//! read it. So whoever is woken must read the key again, on the claims link, to hear of the next.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use redis::{PushInfo, PushKind, RedisResult, Value, aio::MultiplexedConnection};
use tokio::{sync::Notify, time::timeout};

use super::{Listener, is_outage};

/// How often a watch wakes without a push, as a safety net. `POLL` applies where tracking is refused.
const SWEEP: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);

/// Routes Redis's invalidation pushes to the [`Watch`]es on each key.
#[derive(Default)]
pub struct Watcher {
    watches: Mutex<HashMap<Vec<u8>, Vec<Arc<Notify>>>>,
    polling: AtomicBool,
    disconnected: Notify,
}

impl Watcher {
    pub(super) fn watch(self: &Arc<Self>, keys: Vec<Vec<u8>>) -> Watch {
        let changed = Arc::new(Notify::new());
        let mut watches = self.watches.lock().unwrap();
        for key in &keys {
            watches.entry(key.clone()).or_default().push(changed.clone());
        }
        Watch { watcher: self.clone(), keys, changed }
    }

    pub(super) async fn disconnected_or(&self, limit: Duration) {
        let _ = timeout(limit, self.disconnected.notified()).await;
    }

    pub(super) fn wake_all(&self) {
        self.watches.lock().unwrap().values().flatten().for_each(|watch| watch.notify_one());
    }
}

#[async_trait]
impl Listener for Watcher {
    async fn connected(&self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        match redis::cmd("CLIENT").arg("TRACKING").arg("ON").exec_async(connection).await {
            Ok(()) => self.polling.store(false, Relaxed),
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => {
                if !self.polling.swap(true, Relaxed) {
                    tracing::warn!(%error, "Redis refuses CLIENT TRACKING; polling every {POLL:?}");
                }
            }
        }
        // A new connection tracks nothing yet, so every task must read its keys again.
        self.wake_all();
        Ok(())
    }

    fn pushed(&self, push: PushInfo) {
        match (push.kind, push.data.first()) {
            (PushKind::Invalidate, Some(Value::Array(keys))) => {
                let watches = self.watches.lock().unwrap();
                for key in keys {
                    let Value::BulkString(key) = key else { continue };
                    watches.get(key).into_iter().flatten().for_each(|watch| watch.notify_one());
                }
            }
            // The database was flushed.
            (PushKind::Invalidate, _) => self.wake_all(),
            (PushKind::Disconnection, _) => self.disconnected.notify_one(),
            _ => {}
        }
    }
}

/// A registration for wake-ups when some keys change. Dropping it unregisters.
pub struct Watch {
    watcher: Arc<Watcher>,
    keys: Vec<Vec<u8>>,
    changed: Arc<Notify>,
}

impl Watch {
    /// Returns when a key may have changed since this last returned, or after `limit`.
    pub async fn changed(&self, limit: Option<Duration>) {
        let sweep = if self.watcher.polling.load(Relaxed) { POLL } else { SWEEP };
        let limit = limit.map_or(sweep, |limit| limit.min(sweep));
        let _ = timeout(limit, self.changed.notified()).await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watches = self.watcher.watches.lock().unwrap();
        for key in &self.keys {
            if let Some(others) = watches.get_mut(key) {
                others.retain(|other| !Arc::ptr_eq(other, &self.changed));
                if others.is_empty() {
                    watches.remove(key);
                }
            }
        }
    }
}
