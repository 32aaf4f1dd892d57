//! Keys that expire. Redis drops the events that nobody hears, so each matching key gets a durable
//! timer as soon as it is seen, by an event or by a scan.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use async_trait::async_trait;
use redis::{PushInfo, PushKind, RedisResult, Value, aio::MultiplexedConnection};
use tokio::{
    sync::{Notify, mpsc},
    time::{sleep, timeout},
};

use crate::{
    config::ExpirySource,
    redis::{Listener, Redis, glob_escape},
    store::{KeyEvent, SourceState},
    tenant::Tenant,
};

/// Keyspace channels, for generic commands and for expiry.
const NEEDED_EVENTS: [char; 3] = ['K', 'g', 'x'];
const HEARTBEAT: Duration = Duration::from_secs(1);
const BUFFERED_EVENTS: usize = 100_000;
const EVENTS_AT_ONCE: usize = 200;

pub(super) async fn check(source: &ExpirySource, tenant: &Tenant) -> Result<()> {
    tenant.keys().resolve(source.pattern.as_bytes())?;
    check_notifications(tenant.store.redis()).await
}

pub async fn check_notifications(redis: &Redis) -> Result<()> {
    // Where CONFIG is forbidden there is no telling.
    let Some(flags) = redis.setting("notify-keyspace-events").await else {
        return Ok(());
    };
    let has = |flag: &char| flags.contains(*flag) || (*flag != 'K' && flags.contains('A'));
    let missing: String = NEEDED_EVENTS.into_iter().filter(|flag| !has(flag)).collect();
    if !missing.is_empty() {
        bail!(
            "Redis does not announce expiries: set `notify-keyspace-events {flags}{missing}` \
             in redis.conf, or with CONFIG SET"
        );
    }
    Ok(())
}

/// Returns an error as soon as an event may have been missed. Running it again scans again.
pub(super) async fn run(
    source: &ExpirySource,
    state: &SourceState<'_>,
    tenant: &Tenant,
) -> Result<()> {
    let (redis, prefix) = (tenant.store.redis(), tenant.keys().prefix().to_owned());
    let pattern = glob_escape(&prefix) + &source.pattern;
    let (sender, mut events) = mpsc::channel(BUFFERED_EVENTS);
    let ear = Arc::new(Ear {
        channel: format!("__keyspace@{}__:", redis.database()),
        events: sender,
        since_ms: AtomicU64::new(0),
        missed: Notify::new(),
    });
    let link = redis.subscribe(ear.clone());
    let beat = async || link.now_ms().await.map(|now_ms| ear.since_ms.store(now_ms, Relaxed));
    beat().await?;
    link.query::<()>(redis::cmd("PSUBSCRIBE").arg(format!("{}{pattern}", ear.channel))).await?;
    state.set_error(None).await?;

    let heartbeat = async {
        loop {
            sleep(HEARTBEAT).await;
            beat().await?;
        }
    };
    let scan = async {
        let mut scan = redis.scan(pattern);
        while let Some(keys) = scan.next().await? {
            for key in keys {
                let _ = ear.events.send(KeyEvent { key, kind: "changed", since_ms: 0 }).await;
            }
        }
        std::future::pending().await
    };
    let follow = async {
        let mut heard = Vec::new();
        loop {
            let keys = tenant.keys();
            heard.retain(|event: &KeyEvent| keys.check(&event.key).is_ok());
            let wait = state.expire(&link, source, &prefix, &heard).await?;
            heard.clear();
            let _ = timeout(
                wait.unwrap_or(Duration::MAX),
                events.recv_many(&mut heard, EVENTS_AT_ONCE),
            )
            .await;
        }
    };
    tokio::select! {
        ended = heartbeat => ended,
        ended = scan => ended,
        ended = follow => ended,
        () = ear.missed.notified() => bail!("some of Redis's events were missed"),
    }
}

struct Ear {
    channel: String,
    events: mpsc::Sender<KeyEvent>,
    /// The last time that Redis told on this connection. All that it sends later happened later.
    since_ms: AtomicU64,
    missed: Notify,
}

#[async_trait]
impl Listener for Ear {
    async fn connected(&self, _: &mut MultiplexedConnection) -> RedisResult<()> {
        // A second connection, such as one to a new primary, has no subscription.
        if self.since_ms.load(Relaxed) != 0 {
            self.missed.notify_one();
        }
        Ok(())
    }

    fn pushed(&self, push: PushInfo) {
        let heard = match (push.kind, &push.data[..]) {
            (PushKind::PMessage, [_, Value::BulkString(channel), Value::BulkString(event)]) => {
                let kind = match &event[..] {
                    b"expired" => "expired",
                    b"del" | b"rename_from" | b"move_from" | b"evicted" => "deleted",
                    _ => "changed",
                };
                let key = channel.get(self.channel.len()..).unwrap_or_default().into();
                self.events
                    .try_send(KeyEvent { key, kind, since_ms: self.since_ms.load(Relaxed) })
                    .is_ok()
            }
            (kind, _) => kind != PushKind::Disconnection,
        };
        if !heard {
            self.missed.notify_one();
        }
    }
}
