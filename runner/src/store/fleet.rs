//! The runners that are alive. It is for people to look at: no job's fate depends on it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use redis::{Cmd, RedisResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::keys;
use crate::{model::time, redis::Redis};

/// A runner that has not been seen for this long is gone.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Runner {
    /// New at each start.
    pub id: String,
    pub host: String,
    pub pid: u32,
    /// Of duly.
    pub version: String,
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

pub struct Fleet(Redis);

impl Fleet {
    pub const HEARTBEAT: Duration = Duration::from_secs(3);

    pub fn new(redis: &Redis) -> Self {
        Self(redis.at(keys::RUNNERS))
    }

    pub async fn announce(&self, runner: Runner) -> RedisResult<()> {
        let seen_at = time::instant(self.0.control.now_ms().await?);
        let json = serde_json::to_string(&Runner { seen_at, ..runner.clone() });
        let write = Cmd::hset(keys::RUNNERS, runner.id, json.expect("a runner is plain data"));
        self.0.control.query(&write).await
    }

    pub async fn remove(&self, id: &str) -> RedisResult<()> {
        self.0.control.query(&Cmd::hdel(keys::RUNNERS, id)).await
    }

    /// The oldest first. Those that are gone are removed on the way.
    pub async fn runners(&self) -> RedisResult<Vec<Runner>> {
        let link = &self.0.control;
        let since = time::instant(link.now_ms().await? - time::millis(SILENCE));
        let stored: BTreeMap<String, String> = link.query(&Cmd::hgetall(keys::RUNNERS)).await?;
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
}
