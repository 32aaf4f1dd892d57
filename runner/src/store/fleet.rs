//! The list of live runners, and the newest Redis layout that all of them support.
//!
//! No job's correctness depends on this list: a runner that is wrongly taken for dead is shut out,
//! and does no harm.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use redis::{Cmd, RedisResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{LAYOUT, keys, layout, scripts::write_even_if_full};
use crate::{
    model::time,
    redis::{Link, Redis},
};

/// A runner with no heartbeat for this long counts as dead.
const SILENCE: Duration = Duration::from_secs(10);
/// Every live runner that can reach Redis sends a heartbeat within this time.
const ALL_HEARD_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Runner {
    /// A random id that is new at each start.
    pub id: String,
    pub host: String,
    pub pid: u32,
    /// The release of duly that it runs.
    pub version: String,
    /// The newest layout of Redis that it knows.
    #[serde(default = "first_layout")]
    pub layout: u32,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// The time of its last heartbeat, by Redis's clock.
    #[schemars(with = "String")]
    pub seen_at: Timestamp,
    /// The slots that were in use at that heartbeat.
    pub running: usize,
    pub concurrency: usize,
    /// It has stopped claiming, and exits when its attempts have ended.
    pub draining: bool,
}

fn first_layout() -> u32 {
    layout::FIRST
}

impl std::fmt::Display for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the runner on {} with pid {}", self.host, self.pid)
    }
}

/// This runner's handle on the list of live runners.
pub struct Fleet {
    /// This runner's id.
    pub id: String,
    redis: Arc<Redis>,
    link: Link,
    layout: watch::Sender<u32>,
    heartbeats: Mutex<Heartbeats>,
}

/// The timing of this runner's own heartbeats, from which [`Fleet::is_complete`] detects an outage.
#[derive(Default)]
struct Heartbeats {
    last: Option<Instant>,
    /// When heartbeats resumed after Redis had been unreachable, or had lost this runner's entry.
    resumed: Option<Instant>,
}

impl Fleet {
    pub const HEARTBEAT: Duration = Duration::from_secs(3);

    pub fn new(redis: Arc<Redis>) -> Self {
        Self {
            id: hex::encode(rand::random::<[u8; 6]>()),
            link: redis.for_key(keys::RUNNERS).control,
            layout: watch::Sender::new(layout::FIRST),
            heartbeats: Mutex::default(),
            redis,
        }
    }

    /// Writes this runner's heartbeat.
    pub async fn heartbeat(&self, runner: Runner) -> RedisResult<()> {
        let seen_at = time::instant(self.link.now_ms().await?);
        let json = serde_json::json!(Runner { seen_at, ..runner }).to_string();
        let was_missing: bool =
            write_even_if_full("HSET", keys::RUNNERS, (&self.id, json)).run(&self.link).await?;
        let heartbeats = &mut *self.heartbeats.lock().unwrap();
        if heartbeats.last.is_some_and(|last| was_missing || last.elapsed() > ALL_HEARD_WITHIN) {
            heartbeats.resumed = Some(Instant::now());
        }
        heartbeats.last = Some(Instant::now());
        Ok(())
    }

    /// Whether a runner that is missing from the list can be taken for dead. After an outage of
    /// Redis it cannot, until every runner has had time to send a heartbeat.
    pub fn is_complete(&self) -> bool {
        let Heartbeats { last, resumed } = *self.heartbeats.lock().unwrap();
        let is_recent = |time: Instant| time.elapsed() < ALL_HEARD_WITHIN;
        last.is_some_and(is_recent) && !resumed.is_some_and(is_recent)
    }

    pub async fn remove(&self, id: &str) -> RedisResult<()> {
        self.link.query(&Cmd::hdel(keys::RUNNERS, id)).await
    }

    /// The live runners, the oldest first. Entries of dead ones are deleted as a side effect.
    pub async fn runners(&self) -> RedisResult<Vec<Runner>> {
        let since = time::instant(self.link.now_ms().await? - time::millis(SILENCE));
        let stored: BTreeMap<String, String> =
            self.link.query(&Cmd::hgetall(keys::RUNNERS)).await?;
        let mut alive = Vec::new();
        for (id, json) in stored {
            match serde_json::from_str::<Runner>(&json) {
                Ok(runner) if runner.seen_at >= since => alive.push(runner),
                _ => self.remove(&id).await?,
            }
        }
        alive.sort_by_key(|runner| runner.started_at);
        Ok(alive)
    }

    /// The layout as it was last seen. It only ever rises.
    pub fn layout(&self) -> watch::Receiver<u32> {
        self.layout.subscribe()
    }

    /// Raises the stored layout to this runner's, unless an older runner may be alive. Returns that
    /// older runner, if one is listed.
    pub async fn raise_layout(&self) -> RedisResult<Option<Runner>> {
        let stored = layout::read(&self.redis).await?;
        let (mut layout, mut older) = (stored.unwrap_or(0).max(*self.layout.borrow()), None);
        if layout < LAYOUT {
            older = self.runners().await?.into_iter().find(|runner| runner.layout < LAYOUT);
            layout = if older.is_none() && self.is_complete() { LAYOUT } else { layout };
        }
        if stored < Some(layout) {
            layout::write(&self.redis, layout).await?;
        }
        self.layout.send_if_modified(|known| std::mem::replace(known, layout) != layout);
        Ok(older)
    }

    /// Returns an error message for `feature` if the stored layout cannot be raised to this
    /// runner's yet.
    pub async fn needs_upgrade(&self, feature: &str) -> RedisResult<Option<String>> {
        if *self.layout.borrow() >= LAYOUT {
            return Ok(None);
        }
        let older = self.raise_layout().await?;
        let older = older.map_or("a runner that may still be alive".into(), |it| it.to_string());
        Ok((*self.layout.borrow() < LAYOUT).then(|| {
            format!(
                "{feature} needs every runner to be upgraded, and {older} is an older duly: \
                 upgrade or stop it, and try again"
            )
        }))
    }
}
