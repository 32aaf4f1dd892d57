//! Finds out whether Redis announces the events that an expiry source needs.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, bail};
use redis::{Cmd, PushInfo, PushKind, RedisResult, Value};
use tokio::time::sleep;

use crate::{
    redis::{Listener, Redis, glob_escape},
    store::Store,
};

const SETTING: &str = "notify-keyspace-events";
/// Keyspace channels, for generic commands and for expiry.
const NEEDED_FLAGS: [char; 3] = ['K', 'g', 'x'];
/// One event of each of those classes. Setting a key with a time to live and letting it expire
/// causes both.
const NEEDED_EVENTS: [&[u8]; 2] = [b"expire", b"expired"];
const PROBE_LIFE_MS: u64 = 1;

/// Checks the server's `notify-keyspace-events`, and passes if `CONFIG` is forbidden. Writes nothing.
pub(super) async fn check_notifications(redis: &Redis) -> Result<()> {
    match redis.setting(SETTING).await.and_then(|flags| fault_in(&flags)) {
        Some(fault) => bail!(fault),
        None => Ok(()),
    }
}

/// Returns what is wrong with the server's notifications, if anything. An error means that this
/// cannot be determined now, as when `CONFIG` is forbidden and Redis is full.
pub(super) async fn fault(store: &Store) -> RedisResult<Option<String>> {
    if let Some(flags) = store.redis().setting(SETTING).await {
        return Ok(fault_in(&flags));
    }
    listen(store).await
}

/// Fails unless Redis announces the expiry of a probe key, whatever its settings say.
pub async fn test_notifications(store: &Store) -> Result<()> {
    let Some(missed) = listen(store).await? else { return Ok(()) };
    // Prefer the error about the setting, which says exactly what to change.
    check_notifications(store.redis()).await?;
    bail!(missed)
}

async fn listen(store: &Store) -> RedisResult<Option<String>> {
    // A second probe rules out that the first one's key was evicted.
    let is_announced = probe(store).await? || probe(store).await?;
    Ok((!is_announced).then(|| {
        format!(
            "Redis does not announce expiries (a key of the runner's own expired unheard): \
             have its `{SETTING}` include `{}`",
            String::from_iter(NEEDED_FLAGS)
        )
    }))
}

fn fault_in(flags: &str) -> Option<String> {
    let has = |flag: &char| flags.contains(*flag) || (*flag != 'K' && flags.contains('A'));
    let missing: String = NEEDED_FLAGS.into_iter().filter(|flag| !has(flag)).collect();
    (!missing.is_empty()).then(|| {
        format!(
            "Redis does not announce expiries: set `{SETTING} {flags}{missing}` \
             in redis.conf, or with CONFIG SET"
        )
    })
}

/// Lets a key expire, and returns whether Redis announced that. One connection carries the commands
/// and the events in order, so no timeout is needed.
async fn probe(store: &Store) -> RedisResult<bool> {
    let (redis, key, received) = (store.redis(), store.probe_key(), Arc::new(Events::default()));
    let link = redis.server().await?.subscribe(received.clone());
    let channel = format!("__keyspace@{}__:{}", redis.database(), glob_escape(&key));
    link.query::<()>(redis::cmd("PSUBSCRIBE").arg(channel)).await?;
    link.query::<()>(redis::cmd("SET").arg((&key, "", "PX", PROBE_LIFE_MS))).await?;
    // Looking at a key whose time is up makes Redis expire it.
    while link.query(&Cmd::exists(&key)).await? {
        sleep(Duration::from_millis(PROBE_LIFE_MS)).await;
    }
    // An event may follow the reply to the command that caused it, but not the next reply.
    link.now_ms().await?;
    let received = received.0.lock().unwrap();
    Ok(NEEDED_EVENTS.iter().all(|needed| received.iter().any(|event| event == needed)))
}

#[derive(Default)]
struct Events(Mutex<Vec<Vec<u8>>>);

impl Listener for Events {
    fn pushed(&self, mut push: PushInfo) {
        if let (PushKind::PMessage, Some(Value::BulkString(event))) = (push.kind, push.data.pop()) {
            self.0.lock().unwrap().push(event);
        }
    }
}
