//! What a primary's replicas have, and waiting until one has a write.

use std::time::{Duration, Instant};

use redis::{Cmd, InfoDict, RedisResult, aio::MultiplexedConnection};
use tokio::time::sleep;

use super::errors::{is_outage, outage};

/// Replicas report once a second, so one that has not confirmed after this long is not going to.
const TIMEOUT: Duration = Duration::from_secs(3);
/// `WAIT` blocks every later command on its socket, so a long wait is made of short ones.
const WAIT_MS: u64 = 200;
const POLL: Duration = Duration::from_millis(20);

/// What `INFO` says of a server's role.
pub struct Replication {
    pub is_primary: bool,
    /// The online replicas. One that is still loading its first copy can confirm nothing.
    pub replicas: Vec<Replica>,
    /// How many bytes of writes the primary has taken.
    offset: u64,
    /// `min-replicas-to-write` is set, and no replica is recent enough to count towards it.
    refuses_writes: bool,
}

/// A replica's last report to the primary.
pub struct Replica {
    offset: u64,
    age: Duration,
}

impl Replication {
    pub(super) fn command() -> Cmd {
        redis::cmd("INFO").arg("replication").take()
    }

    pub(super) fn read(info: &InfoDict) -> Self {
        let replica = |line: String| {
            let field = |name| line.split(',').find_map(|field| field.strip_prefix(name));
            let number = |name| field(name).and_then(|text| text.parse().ok()).unwrap_or(0);
            let (offset, age) = (number("offset="), Duration::from_secs(number("lag=")));
            (field("state=") == Some("online")).then_some(Replica { offset, age })
        };
        let lines = (0..).map_while(|n| info.get(&format!("slave{n}")));
        Self {
            is_primary: info.get::<String>("role").is_none_or(|role| role == "master"),
            replicas: lines.filter_map(replica).collect(),
            offset: info.get("master_repl_offset").unwrap_or(u64::MAX),
            refuses_writes: info.get("min_slaves_good_slaves") == Some(0),
        }
    }

    /// Whether no job can start because no replica is keeping up.
    pub(super) fn is_stalled(&self) -> bool {
        let freshest = self.replicas.iter().map(|replica| replica.age).min();
        self.refuses_writes || freshest.is_some_and(|age| age > TIMEOUT)
    }
}

/// What a replica is known to have of one socket's writes.
pub(super) struct Confirmed {
    /// A replica has every write that was answered before this instant.
    until: Instant,
    may_wait: bool,
}

impl Confirmed {
    pub fn nothing() -> Self {
        Self { until: Instant::now(), may_wait: true }
    }

    /// Whether a replica has every write answered before `wanted`, waiting for one if need be.
    pub async fn reach(
        &mut self,
        wanted: Instant,
        socket: &mut MultiplexedConnection,
    ) -> RedisResult<bool> {
        let deadline = wanted + TIMEOUT;
        while self.until <= wanted && Instant::now() < deadline {
            let asked = Instant::now();
            let is_confirmed = match self.may_wait {
                true => self.wait(socket).await?,
                false => poll(socket, deadline).await?,
            };
            if is_confirmed {
                self.until = asked;
            }
        }
        Ok(self.until > wanted)
    }

    async fn wait(&mut self, socket: &mut MultiplexedConnection) -> RedisResult<bool> {
        match redis::cmd("WAIT").arg((1, WAIT_MS)).query_async::<u32>(socket).await {
            Err(error) if error.code().is_some() && !is_outage(&error) => {
                self.may_wait = false;
                Ok(false)
            }
            replicas => Ok(replicas? > 0),
        }
    }
}

/// Stands in for `WAIT` where that is forbidden, by comparing the offsets that replicas report with
/// the primary's. Only `WAIT` makes them report at once, so this takes up to a second.
async fn poll(socket: &mut MultiplexedConnection, deadline: Instant) -> RedisResult<bool> {
    let mut written = None;
    while Instant::now() < deadline {
        let now = Replication::read(&Replication::command().query_async(socket).await?);
        if !now.is_primary {
            return Err(outage("the primary has become a replica"));
        }
        let written = *written.get_or_insert(now.offset);
        if now.replicas.iter().any(|replica| replica.offset >= written) {
            return Ok(true);
        }
        sleep(POLL).await;
    }
    Ok(false)
}
