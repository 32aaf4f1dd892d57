//! One primary: its connections, and whether it has a replica to wait for.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use redis::{ConnectionInfo, RedisResult};

use super::{
    Watcher,
    connection::{Connection, ReplicatedSocket, TIMEOUT},
    dialer::Dialer,
    errors::outage,
    replication::Replication,
};

const BULK_TIMEOUT: Duration = Duration::from_secs(60);
/// How long writes still wait for a replica after the last one disconnects. It may have been promoted
/// without the runner knowing yet, and writes that only the old primary has must not be acted on.
const REPLICA_GRACE: Duration = Duration::from_secs(10);

/// A primary, with a connection for each kind of traffic. [`super::Redis`] describes the kinds.
pub(super) struct Node {
    pub claims: Connection,
    pub control: Connection,
    pub jobs: Connection,
    pub guests: Connection,
    pub bulk: Connection,
    /// Set once the server has been demoted or replaced as primary.
    pub demoted: AtomicBool,
    replicas: Mutex<Replicas>,
    lagging: AtomicBool,
}

#[derive(Clone, Copy)]
enum Replicas {
    Unknown,
    None,
    Online,
    GoneSince(Instant),
}

impl Node {
    pub fn new(address: ConnectionInfo, watcher: Arc<Watcher>, dialer: &Dialer) -> Arc<Self> {
        let open =
            |timeout, listener| Connection::new(address.clone(), timeout, listener, dialer.clone());
        Arc::new(Self {
            claims: open(TIMEOUT, Some(watcher)),
            control: open(TIMEOUT, None),
            jobs: open(TIMEOUT, None),
            guests: open(TIMEOUT, None),
            bulk: open(BULK_TIMEOUT, None),
            replicas: Mutex::new(Replicas::Unknown),
            demoted: AtomicBool::new(false),
            lagging: AtomicBool::new(false),
        })
    }

    pub fn address(&self) -> &ConnectionInfo {
        &self.control.address
    }

    /// Reads `INFO replication` over the given connection, and records whether the server has replicas.
    pub async fn examine(&self, over: &Connection) -> RedisResult<Replication> {
        let found = Replication::read(&over.query(&Replication::command()).await?);
        let mut replicas = self.replicas.lock().unwrap();
        *replicas = match *replicas {
            _ if !found.replicas.is_empty() => Replicas::Online,
            Replicas::Unknown | Replicas::None => Replicas::None,
            Replicas::Online => Replicas::GoneSince(Instant::now()),
            Replicas::GoneSince(since) if since.elapsed() < REPLICA_GRACE => *replicas,
            Replicas::GoneSince(_) => {
                let redis = self.address().addr();
                tracing::warn!(%redis, "Redis has no replica left; going on without one");
                Replicas::None
            }
        };
        Ok(found)
    }

    /// Whether there is a replica to wait for.
    pub async fn has_replicas(&self) -> RedisResult<bool> {
        let replicas = || *self.replicas.lock().unwrap();
        if let Replicas::Unknown = replicas() {
            self.examine(&self.control).await?;
        }
        Ok(!matches!(replicas(), Replicas::None))
    }

    /// Waits until a replica has what was written on the socket. An outage if none confirms in time.
    pub async fn wait_for_replica(&self, mut socket: ReplicatedSocket) -> RedisResult<()> {
        let (confirmed, redis) = (socket.is_replicated().await?, self.address().addr());
        match (self.lagging.swap(!confirmed, Relaxed), confirmed) {
            (false, false) => {
                tracing::warn!(%redis, "no replica confirms writes; jobs wait for one")
            }
            (true, true) => tracing::info!(%redis, "a replica confirms writes again"),
            _ => {}
        }
        confirmed.then_some(()).ok_or_else(|| outage("no replica has confirmed the write"))
    }
}
