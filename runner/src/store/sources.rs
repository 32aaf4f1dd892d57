//! What the cron, expiry and table sources keep in Redis.

use std::time::Duration;

use redis::{Cmd, RedisResult};

use super::{Queue, keys::SourceKeys, scripts};
use crate::{
    config::{ExpirySource, Source},
    model::{Body, Name, Nonce},
    redis::Server,
};

/// A cron source's position in its schedule.
#[derive(Clone, Copy)]
pub struct Cursor {
    /// The last tick that was taken, or else when the source was first seen.
    pub last_ms: u64,
    pub now_ms: u64,
    /// Whether ticks are being enqueued: not while the queue is paused, undeployed or held by a
    /// full Redis.
    pub taking: bool,
}

/// Something that happened to a key of an expiry source.
pub struct KeyEvent {
    pub key: Vec<u8>,
    pub kind: Event,
    /// A lower bound on when the event happened, by Redis's clock.
    pub since_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Expired,
    Deleted,
    /// Redis evicted the key for lack of memory. Its timer stays, and still fires.
    Evicted,
    Changed,
}

/// One source's state within its queue.
pub struct SourceState<'a> {
    queue: &'a Queue,
    source: &'a Source,
    keys: SourceKeys,
}

/// The result of one call of [`SourceState::expire`].
pub struct Round {
    /// The time until the next timer is due, if there is one.
    pub wait: Option<Duration>,
    /// Keys that were evicted before any runner had read their time to live, and so will not fire.
    pub unseen: Vec<Vec<u8>>,
}

impl<'a> SourceState<'a> {
    pub fn new(queue: &'a Queue, source: &'a Source) -> Self {
        Self { queue, source, keys: queue.keys.source(source) }
    }

    pub fn queue_name(&self) -> &Name {
        self.queue.name()
    }

    /// Returns the current cursor. An `offer` is the cursor as last read, a tick's time and a payload:
    /// the tick is enqueued only if the cursor has not moved since, so only one runner's offer counts.
    pub async fn tick(&self, offer: Option<(Cursor, u64, &str)>) -> RedisResult<Cursor> {
        let mut call = scripts::TICK.call(self.queue.keys.all());
        call.arg(&self.keys.cursor);
        if let Some((seen, tick_ms, payload)) = offer {
            call.arg((seen.last_ms, tick_ms, &rand::random::<Nonce>()[..], self.body(payload)));
        }
        let (last_ms, now_ms, taking) = call.run(&self.queue.redis().jobs).await?;
        Ok(Cursor { last_ms, now_ms, taking })
    }

    /// The Redis servers that hold the tenant's keys at present. There are two while its slot is
    /// moving.
    pub async fn servers_with_keys(&self) -> RedisResult<Vec<Server>> {
        self.queue.redis().servers_with_keys(&self.queue.keys.absent).await
    }

    /// Updates the timers from `events` and, with `fire`, enqueues a job for each due timer. It is safe
    /// to repeat. While the slot is moving it returns the redirect as an error, instead of waiting.
    pub async fn expire(
        &self,
        expiry: &ExpirySource,
        tenant_prefix: &str,
        events: &[KeyEvent],
        fire: bool,
    ) -> RedisResult<Round> {
        let keys = self.queue.keys.all().into_iter().chain([&*self.keys.timers, &self.keys.fired]);
        let mut call = scripts::EXPIRE.call(keys);
        call.arg((
            &rand::random::<Nonce>()[..],
            self.body(""),
            tenant_prefix,
            &expiry.strip_prefix,
            fire,
        ));
        for event in events {
            call.arg((&event.key, format!("{:?}", event.kind), event.since_ms));
        }
        let (wait_ms, unseen): (i64, _) =
            call.run(&self.queue.redis().jobs.without_redirects()).await?;
        Ok(Round { wait: wait_ms.try_into().ok().map(Duration::from_millis), unseen })
    }

    pub async fn timers(&self) -> RedisResult<u64> {
        self.query(Cmd::zcard(&self.keys.timers)).await
    }

    /// Why the source is held up, if it is.
    pub async fn error(&self) -> RedisResult<Option<String>> {
        self.query(Cmd::hget(&self.queue.keys.meta, &self.keys.error)).await
    }

    pub async fn set_error(&self, error: Option<&str>) -> RedisResult<()> {
        let (meta, field) = (&self.queue.keys.meta, &self.keys.error);
        self.query(
            error.map_or_else(|| Cmd::hdel(meta, field), |error| Cmd::hset(meta, field, error)),
        )
        .await
    }

    /// Makes a cron source start from the time at which a runner next sees it.
    pub async fn forget_cursor(&self) -> RedisResult<()> {
        self.query(Cmd::hdel(&self.queue.keys.meta, &self.keys.cursor)).await
    }

    /// Deletes the state of a source that its handler no longer has.
    pub async fn forget(&self) -> RedisResult<()> {
        let SourceKeys { cursor, error, timers, fired } = &self.keys;
        self.query::<()>(Cmd::hdel(&self.queue.keys.meta, &[cursor, error])).await?;
        self.query(Cmd::unlink(&[timers, fired])).await
    }

    fn body(&self, payload: &str) -> Vec<u8> {
        Body { metadata: self.source.metadata(), payload: payload.to_owned().into() }.encode()
    }

    async fn query<T: redis::FromRedisValue>(&self, command: Cmd) -> RedisResult<T> {
        self.queue.redis().jobs.query(&command).await
    }
}
