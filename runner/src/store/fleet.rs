//! The runners that are alive, and the layout that all of them know.
//!
//! No job's fate depends on this list being right: a runner that is wrongly taken for gone is shut
//! out, and does no harm.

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

/// A runner that has not been seen for this long is gone.
const SILENCE: Duration = Duration::from_secs(10);
/// Within this time, every runner that is alive and reaches Redis is heard.
const ALL_HEARD_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Runner {
    /// New at each start.
    pub id: String,
    pub host: String,
    pub pid: u32,
    /// Of duly.
    pub version: String,
    /// The newest layout of Redis that it knows.
    #[serde(default = "first_layout")]
    pub layout: u32,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// By Redis's clock.
    #[schemars(with = "String")]
    pub seen_at: Timestamp,
    /// The slots that were in use then.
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

pub struct Fleet {
    /// This runner's.
    pub id: String,
    redis: Arc<Redis>,
    link: Link,
    layout: watch::Sender<u32>,
    heartbeats: Mutex<Heartbeats>,
}

/// This runner's own.
#[derive(Default)]
struct Heartbeats {
    last: Option<Instant>,
    /// When they resumed after Redis had been away, or had forgotten them.
    resumed: Option<Instant>,
}

impl Fleet {
    pub const HEARTBEAT: Duration = Duration::from_secs(3);

    pub fn new(redis: Arc<Redis>) -> Self {
        Self {
            id: hex::encode(rand::random::<[u8; 6]>()),
            link: redis.at(keys::RUNNERS).control,
            layout: watch::Sender::new(layout::FIRST),
            heartbeats: Mutex::default(),
            redis,
        }
    }

    pub async fn announce(&self, runner: Runner) -> RedisResult<()> {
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

    /// Whether a runner that is not on the list can be taken for gone. After an outage of Redis it
    /// cannot, until all have had the time to be heard.
    pub fn is_complete(&self) -> bool {
        let Heartbeats { last, resumed } = *self.heartbeats.lock().unwrap();
        let is_recent = |time: Instant| time.elapsed() < ALL_HEARD_WITHIN;
        last.is_some_and(is_recent) && !resumed.is_some_and(is_recent)
    }

    pub async fn remove(&self, id: &str) -> RedisResult<()> {
        self.link.query(&Cmd::hdel(keys::RUNNERS, id)).await
    }

    /// The oldest first. Those that are gone are removed on the way.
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

    /// Raises the layout to this runner's, unless an older runner may be alive. Gives that runner.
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

    /// Says why something that needs this runner's layout cannot be done yet, if it cannot.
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
