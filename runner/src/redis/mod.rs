//! Connections to Redis, and the private server that runs when none is configured.

mod embedded;
mod inspect;
mod link;
mod scan;
mod script;
mod watch;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use redis::{ConnectionInfo, IntoConnectionInfo, ProtocolVersion, io::tcp::TcpSettings};

pub use embedded::{Embedded, Socket};
pub use inspect::Profile;
pub use link::{Link, Listener, is_outage};
pub use scan::glob_escape;
pub use script::{Call, Script};
pub use watch::{Watch, Watcher};

const TIMEOUT: Duration = Duration::from_secs(5);
const BULK_TIMEOUT: Duration = Duration::from_secs(60);

/// One server, with a connection for each kind of traffic so that none waits behind another.
pub struct Redis {
    /// Claims, whose reads also arm the wake-ups.
    pub claims: Link,
    /// Lease renewals and readiness: small and never late.
    pub control: Link,
    /// Acks, enqueues and the operator's commands.
    pub jobs: Link,
    /// Handlers' reads and `write-now`.
    pub guests: Link,
    /// Components, which run to tens of megabytes.
    pub bulk: Link,
    pub watcher: Arc<Watcher>,
    address: ConnectionInfo,
}

impl Redis {
    /// Connections are made on first use, and are driven by the runtime that this is called on.
    pub fn new(address: impl IntoConnectionInfo) -> Result<Arc<Self>> {
        let address = address
            .into_connection_info()
            .ok()
            .context("`redis` is not a Redis URL such as redis://127.0.0.1:6379")?;
        let settings = address.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let address = address
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let watcher = Arc::new(Watcher::default());
        let link = |timeout| Link::new(address.clone(), timeout, None);
        Ok(Arc::new(Self {
            claims: Link::new(address.clone(), TIMEOUT, Some(watcher.clone())),
            control: link(TIMEOUT),
            jobs: link(TIMEOUT),
            guests: link(TIMEOUT),
            bulk: link(BULK_TIMEOUT),
            watcher,
            address,
        }))
    }

    /// A connection of the listener's own, for subscriptions.
    pub fn subscribe(&self, listener: Arc<dyn Listener>) -> Link {
        Link::new(self.address.clone(), TIMEOUT, Some(listener))
    }

    /// The number of the logical database.
    pub fn database(&self) -> i64 {
        self.address.redis_settings().db()
    }

    /// One of the server's settings, unless `CONFIG` is forbidden.
    pub async fn setting(&self, name: &str) -> Option<String> {
        let pairs: Vec<(String, String)> =
            self.jobs.query(redis::cmd("CONFIG").arg(("GET", name))).await.ok()?;
        pairs.into_iter().next().map(|(_, value)| value)
    }

    /// Where the server is, without its password.
    pub fn place(&self) -> String {
        self.address.addr().to_string()
    }

    /// Pings for ever. This finds a connection that has gone silent, replaces it, and says once
    /// when Redis goes away and once when it is back.
    pub async fn keep_alive(self: Arc<Self>) {
        let mut up = true;
        loop {
            let pause = if up { 1000 } else { 100 };
            self.watcher.disconnected_or(Duration::from_millis(pause)).await;
            match (up, self.claims.ping().await) {
                (true, Err(error)) => {
                    tracing::warn!(%error, "Redis is unreachable; jobs wait until it is back");
                    up = false;
                }
                (false, Ok(())) => {
                    tracing::info!("Redis is back");
                    up = true;
                }
                _ => {}
            }
        }
    }
}
