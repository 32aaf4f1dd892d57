//! Subscribes to the keyspace events of an expiry source's keys on one Redis server.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use redis::{Cmd, PushInfo, PushKind, RedisResult, Value, aio::MultiplexedConnection};
use tokio::{
    sync::{Notify, mpsc},
    time::sleep,
};

use super::{BUFFERED_EVENTS, EVENTS_AT_ONCE};
use crate::{
    redis::{Listener, Redis, Server, Subscription},
    store::{Event, KeyEvent},
};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// Reports every matching key that exists, and every event from now on. Fails as soon as an event
/// may have been missed.
pub(super) async fn listen(
    redis: &Redis,
    server: Arc<Server>,
    pattern: &str,
    report: &mpsc::Sender<KeyEvent>,
) -> Result<Infallible> {
    let (events, mut received) = mpsc::channel(BUFFERED_EVENTS);
    let channel = format!("__keyspace@{}__:", redis.database());
    let listener = Arc::new(KeyspaceListener {
        channel,
        events,
        since_ms: AtomicU64::new(0),
        missed: Notify::new(),
    });
    let link = server.subscribe(listener.clone());
    let beat = async || link.now_ms().await.map(|now_ms| listener.since_ms.store(now_ms, Relaxed));
    beat().await?;
    link.query::<()>(redis::cmd("PSUBSCRIBE").arg(format!("{}{pattern}", listener.channel)))
        .await?;

    let heartbeat = async {
        loop {
            sleep(HEARTBEAT).await;
            beat().await?;
        }
    };
    let scan = async {
        let mut scan = server.scan(pattern.into());
        while let Some(keys) = scan.next().await? {
            for key in keys {
                report.send(KeyEvent { key, kind: Event::Changed, since_ms: 0 }).await?;
            }
        }
        std::future::pending().await
    };
    let pass_on = async {
        let mut batch = Vec::new();
        loop {
            received.recv_many(&mut batch, EVENTS_AT_ONCE).await;
            verify_deletions(&mut batch, redis, &link).await?;
            for event in batch.drain(..) {
                report.send(event).await?;
            }
        }
    };
    tokio::select! {
        ended = heartbeat => ended,
        ended = scan => ended,
        ended = pass_on => ended,
        () = listener.missed.notified() => bail!("some of Redis's events were missed"),
    }
}

/// A deletion cancels a timer, but Redis also announces two other things as deletions: an expiry
/// seen on a replica, and a key that a cluster has moved. Fails on the first, and turns the second
/// into a change.
async fn verify_deletions(
    events: &mut [KeyEvent],
    redis: &Redis,
    link: &Subscription,
) -> Result<()> {
    let deletions = Vec::from_iter(events.iter_mut().filter(|event| event.kind == Event::Deleted));
    ensure!(deletions.is_empty() || link.is_primary().await?, "Redis has become a replica");
    let look = async |event: &mut KeyEvent| {
        if redis.is_cluster() && redis.jobs.query(&Cmd::exists(&event.key)).await? {
            event.kind = Event::Changed;
        }
        RedisResult::Ok(())
    };
    try_join_all(deletions.into_iter().map(look)).await?;
    Ok(())
}

struct KeyspaceListener {
    channel: String,
    events: mpsc::Sender<KeyEvent>,
    /// The last time read from Redis on this connection. Any event that arrives afterwards happened
    /// later.
    since_ms: AtomicU64,
    missed: Notify,
}

#[async_trait]
impl Listener for KeyspaceListener {
    async fn connected(&self, _: &mut MultiplexedConnection) -> RedisResult<()> {
        Ok(())
    }

    fn pushed(&self, push: PushInfo) {
        let received = match (push.kind, &push.data[..]) {
            (PushKind::PMessage, [_, Value::BulkString(channel), Value::BulkString(event)]) => {
                let kind = match &event[..] {
                    b"expired" => Event::Expired,
                    b"del" | b"rename_from" | b"move_from" => Event::Deleted,
                    b"evicted" => Event::Evicted,
                    _ => Event::Changed,
                };
                let key = channel.get(self.channel.len()..).unwrap_or_default().into();
                let since_ms = self.since_ms.load(Relaxed);
                self.events.try_send(KeyEvent { key, kind, since_ms }).is_ok()
            }
            (kind, _) => kind != PushKind::Disconnection,
        };
        if !received {
            self.missed.notify_one();
        }
    }
}
