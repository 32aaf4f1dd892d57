//! One primary: its connections, and whether it has a replica to wait for.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use redis::{ConnectionInfo, InfoDict, RedisResult};
use tokio::runtime::Handle;

use super::{
    Watcher,
    connection::{Connection, TIMEOUT, Wire, outage},
};

const BULK_TIMEOUT: Duration = Duration::from_secs(60);
/// A replica that has left may have been promoted, which the runner is yet to hear. So for this
/// long it is still waited for, and nothing that only the old primary knows of is acted on.
const REPLICA_GRACE: Duration = Duration::from_secs(10);

/// It has a connection for each kind of traffic. [`super::Redis`] says what they are.
pub(super) struct Node {
    pub claims: Connection,
    pub control: Connection,
    pub jobs: Connection,
    pub guests: Connection,
    pub bulk: Connection,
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
    pub fn new(address: ConnectionInfo, watcher: Arc<Watcher>, runtime: &Handle) -> Arc<Self> {
        let open = |timeout, listener| {
            Connection::new(address.clone(), timeout, listener, runtime.clone())
        };
        Arc::new(Self {
            claims: open(TIMEOUT, Some(watcher)),
            control: open(TIMEOUT, None),
            jobs: open(TIMEOUT, None),
            guests: open(TIMEOUT, None),
            bulk: open(BULK_TIMEOUT, None),
            replicas: Mutex::new(Replicas::Unknown),
            lagging: AtomicBool::new(false),
        })
    }

    pub fn address(&self) -> &ConnectionInfo {
        &self.control.address
    }

    /// Asks the server over one of its connections whether it is a primary, and notes its replicas.
    pub async fn is_primary(&self, over: &Connection) -> RedisResult<bool> {
        let info: InfoDict = over.query(redis::cmd("INFO").arg("replication")).await?;
        let mut replicas = self.replicas.lock().unwrap();
        *replicas = match *replicas {
            _ if online_replicas(&info) > 0 => Replicas::Online,
            Replicas::Unknown | Replicas::None => Replicas::None,
            Replicas::Online => Replicas::GoneSince(Instant::now()),
            Replicas::GoneSince(since) if since.elapsed() < REPLICA_GRACE => *replicas,
            Replicas::GoneSince(_) => {
                let redis = self.address().addr();
                tracing::warn!(%redis, "Redis has no replica left; going on without one");
                Replicas::None
            }
        };
        Ok(info.get::<String>("role").is_none_or(|role| role == "master"))
    }

    /// Returns when a replica has what was written on the wire, or at once if there are none.
    pub async fn replicated(&self, mut wire: Wire) -> RedisResult<()> {
        let replicas = || *self.replicas.lock().unwrap();
        if let Replicas::Unknown = replicas() {
            self.is_primary(&self.control).await?;
        }
        if let Replicas::None = replicas() {
            return Ok(());
        }
        let (confirmed, redis) = (wire.is_replicated().await?, self.address().addr());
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

/// One that is still loading its first copy can confirm nothing, and cannot be promoted.
pub(super) fn online_replicas(info: &InfoDict) -> usize {
    let replicas = (0..).map_while(|n| info.get::<String>(&format!("slave{n}")));
    replicas.filter(|replica| replica.contains("state=online")).count()
}
