//! Connections to Redis: one server, a primary behind Sentinels, or a cluster. Also the private
//! server that runs when none is configured.

mod address;
mod connection;
mod dialer;
mod discovery;
mod embedded;
mod embedded_log;
mod errors;
mod inspect;
mod link;
mod monitor;
mod node;
mod replication;
mod script;
mod server;
mod topology;
mod watch;

use std::sync::Arc;

use redis::{RedisError, RedisResult};

pub use address::Address;
pub use connection::{Listener, NoListener};
pub use embedded::{Embedded, Socket};
pub use errors::{is_at_client_limit, is_outage, is_redirect, unwrapped_reply};
pub use inspect::Profile;
pub use link::Link;
pub use script::{Call, Script};
pub use server::{Server, Subscription, glob_escape};
pub use watch::{Watch, Watcher};

use self::{address::Kind, topology::Topology};

/// A handle on whichever primary currently owns one slot. Outside a cluster, one primary owns them
/// all. There is a link for each kind of traffic, so that none waits behind another.
pub struct Redis {
    /// Claims, and the other reads that arm wake-ups.
    pub claims: Link,
    /// Lease renewals and readiness: small and never late.
    pub control: Link,
    /// Acks, enqueues and the operator's commands.
    pub jobs: Link,
    /// Handlers' reads and `write-now`.
    pub guests: Link,
    /// Components, which run to tens of megabytes, and long listings.
    pub bulk: Link,
    topology: Arc<Topology>,
    slot: u16,
}

impl Redis {
    /// Connections are made on first use, and are driven by the runtime that this is called on.
    pub fn new(address: Address) -> Arc<Self> {
        Arc::new(Self::of_slot(Arc::new(Topology::new(address)), 0))
    }

    /// A handle for a key's slot, and so for all keys with its hash tag. Handles share connections.
    pub fn for_key(&self, key: &str) -> Self {
        let hashed = hash_tag(key).unwrap_or(key).as_bytes();
        let slot = crc16::State::<crc16::XMODEM>::calculate(hashed) % discovery::SLOTS;
        Self::of_slot(self.topology.clone(), slot)
    }

    /// One handle for each primary.
    pub async fn shards(&self) -> RedisResult<Vec<Self>> {
        let slots = self.topology.shards().await?.into_iter();
        Ok(slots.map(|slot| Self::of_slot(self.topology.clone(), slot)).collect())
    }

    fn of_slot(topology: Arc<Topology>, slot: u16) -> Self {
        let link = |which| Link::new(topology.clone(), slot, which);
        Self {
            claims: link(|node| &node.claims),
            control: link(|node| &node.control),
            jobs: link(|node| &node.jobs),
            guests: link(|node| &node.guests),
            bulk: link(|node| &node.bulk),
            topology,
            slot,
        }
    }

    pub fn watch(&self, keys: Vec<Vec<u8>>) -> Watch {
        self.topology.watcher.watch(keys)
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.topology.address.kind, Kind::Cluster { .. })
    }

    /// The number of the logical database.
    pub fn database(&self) -> i64 {
        self.topology.address.primary.redis_settings().db()
    }

    /// One of the server's settings, unless `CONFIG` is forbidden.
    pub async fn setting(&self, name: &str) -> Option<String> {
        let pairs: Vec<(String, String)> =
            self.jobs.query(redis::cmd("CONFIG").arg(("GET", name))).await.ok()?;
        pairs.into_iter().next().map(|(_, value)| value)
    }

    /// The primary's address or, if that is not known yet, the configured one. It has no password.
    pub fn place(&self) -> String {
        match self.topology.known_owner(self.slot) {
            Some(node) => node.address().addr().to_string(),
            None => self.topology.address.to_string(),
        }
    }

    /// Words an error for the operator: which Redis cannot be used, why, and the usual fix.
    pub fn explain(&self, error: &RedisError) -> String {
        let (text, is_tls) = (error.to_string(), self.topology.address.is_tls());
        let fix = match error.code() {
            Some("NOAUTH") => "Give its password, as in redis://:PASSWORD@HOST",
            Some("WRONGPASS") => "Fix the user or the password in `redis`",
            Some("NOPERM") => "Give its account the rights that docs/redis.md lists",
            Some("OOM") => "Raise its `maxmemory`, or purge jobs",
            Some("NOREPLICAS") => "Bring its replicas back, or lower `min-replicas-to-write`",
            Some("MISCONF") => "See its log for why it cannot save",
            _ if is_at_client_limit(error) => "Raise its `maxclients`",
            _ if text.contains("no replica has") => "Bring a replica up to date, or disconnect it",
            _ if text.contains("No such master") => "Fix the primary's name in `redis`",
            _ if text.contains("CertificateRequired") => "Add `?cert=FILE&key=FILE` to `redis`",
            _ if let Some(fix) = crate::tls::fix(&text) => fix,
            _ if error.is_timeout() && is_tls => "If that port has no TLS, write redis for rediss",
            _ if error.is_connection_dropped() && !error.is_connection_refusal() && !is_tls => {
                "If that port has TLS, write rediss for redis"
            }
            _ => "Start it, or fix `redis`",
        };
        format!("cannot use Redis at {}: {}. {fix}", self.place(), text.trim_end_matches('.'))
    }

    /// Fails unless every primary answers and is still a primary. Returns `false` if jobs on one of
    /// them are stalled for lack of a replica.
    pub async fn check(&self) -> RedisResult<bool> {
        let primaries = self.topology.check(|node| &node.control).await?;
        Ok(!primaries.iter().any(|primary| primary.is_stalled()))
    }

    pub async fn keep_alive(self: Arc<Self>) {
        self.topology.keep_alive().await;
    }
}

/// Reads the reply to `TIME`.
fn time_in_ms((seconds, micros): (u64, u64)) -> u64 {
    seconds * 1000 + micros / 1000
}

/// The part of a key, between its first braces, that alone decides its slot.
pub fn hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    Some(tag).filter(|tag| !tag.is_empty())
}
