//! The expiry source: a job for each matching key that expires. Redis drops events that have no
//! subscriber, so each key gets a durable timer as soon as an event or a scan reveals it.

mod listener;
mod notifications;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures_util::{FutureExt, future::select_all};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use self::notifications::check_notifications;
pub use self::notifications::test_notifications;
use crate::{
    config::ExpirySource,
    redis::{Server, glob_escape, is_redirect},
    store::{KeyEvent, SourceState},
    tenant::Tenant,
};

/// How often to check whether Redis's notifications were switched off or on.
const CHECK_NOTIFICATIONS: Duration = Duration::from_secs(3);
/// How often to check whether the tenant's keys have begun to move to another server.
const LOOK_FOR_MOVES: Duration = Duration::from_millis(250);
const WHILE_MOVING: Duration = Duration::from_millis(50);
const BUFFERED_EVENTS: usize = 100_000;
const EVENTS_AT_ONCE: usize = 200;

pub(super) async fn check(source: &ExpirySource, tenant: &Tenant) -> Result<()> {
    tenant.keys().resolve(source.pattern.as_bytes())?;
    check_notifications(tenant.store.redis()).await
}

/// Refuses the source if Redis is found not to send the notifications that it needs.
pub(super) async fn probe(tenant: &Tenant) -> Result<()> {
    match notifications::fault(&tenant.store).await {
        Ok(Some(fault)) => bail!(fault),
        _ => Ok(()),
    }
}

/// Runs the source. Fails as soon as an event may have been missed, so that the restart scans the
/// keys again.
pub(super) async fn run(
    source: &ExpirySource,
    state: &SourceState<'_>,
    tenant: &Tenant,
) -> Result<()> {
    let (report, events) = mpsc::channel(BUFFERED_EVENTS);
    tokio::select! {
        ended = supervise(source, state, tenant, report) => ended,
        ended = follow(source, state, tenant, events) => ended,
    }
}

/// Runs `listen`, and reports an error while Redis's notifications are insufficient. It restarts
/// the listeners when that changes, because only a scan finds the keys that were set meanwhile.
async fn supervise(
    source: &ExpirySource,
    state: &SourceState<'_>,
    tenant: &Tenant,
    report: mpsc::Sender<KeyEvent>,
) -> Result<()> {
    let mut fault = notifications::fault(&tenant.store).await.unwrap_or_default();
    loop {
        if let Some(error) = &fault {
            let (tenant, queue, source) = (&tenant.name, state.queue_name(), &source.pattern);
            tracing::warn!(%tenant, %queue, source, error, "a source is held up");
        }
        let changed = async {
            loop {
                sleep(CHECK_NOTIFICATIONS).await;
                match notifications::fault(&tenant.store).await {
                    Ok(found) if found != fault => return found,
                    _ => {}
                }
            }
        };
        fault = tokio::select! {
            ended = listen(source, state, tenant, &report, fault.as_deref()) => return ended,
            found = changed => found,
        };
    }
}

/// Keeps a listener on each server that holds the tenant's keys. `fault` becomes the source's error.
async fn listen(
    source: &ExpirySource,
    state: &SourceState<'_>,
    tenant: &Tenant,
    report: &mpsc::Sender<KeyEvent>,
    fault: Option<&str>,
) -> Result<()> {
    let (redis, pattern) =
        (tenant.store.redis(), glob_escape(tenant.keys().prefix()) + &source.pattern);
    let (mut listeners, mut is_reported) = (Vec::<(Arc<Server>, _)>::new(), false);
    loop {
        let holders = state.servers_with_keys().await?;
        listeners.retain(|(server, _)| holders.iter().any(|holder| server.is(holder)));
        for holder in holders.into_iter().map(Arc::new) {
            if !listeners.iter().any(|(server, _)| server.is(&holder)) {
                listeners.push((
                    holder.clone(),
                    listener::listen(redis, holder, &pattern, report).boxed(),
                ));
            }
        }
        let listening = select_all(listeners.iter_mut().map(|(_, listener)| listener));
        if let Ok((Err(error), ..)) = timeout(LOOK_FOR_MOVES, listening).await {
            return Err(error);
        }
        // The stored error is replaced only now, after the listeners have had time to fail.
        is_reported = is_reported || state.set_error(fault).await.is_ok();
    }
}

/// Updates the timers from the events, and fires those that are due. After waiting for a moving
/// slot it fires none until it has caught up, because a queued event may be a due key's deletion.
async fn follow(
    source: &ExpirySource,
    state: &SourceState<'_>,
    tenant: &Tenant,
    mut events: mpsc::Receiver<KeyEvent>,
) -> Result<()> {
    let (mut received, mut behind) = (Vec::new(), 0);
    loop {
        let keys = tenant.keys();
        received.retain(|event: &KeyEvent| keys.check(&event.key).is_ok());
        let round = match state.expire(source, keys.prefix(), &received, behind == 0).await {
            Ok(round) => round,
            Err(error) if is_redirect(&error) => {
                sleep(WHILE_MOVING).await;
                behind = events.len();
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        for key in &round.unseen {
            let (tenant, queue, key) =
                (&tenant.name, state.queue_name(), String::from_utf8_lossy(key));
            tracing::error!(
                %tenant, %queue, ?key,
                "Redis evicted a key before its time could be read, so it will not fire: raise maxmemory"
            );
        }
        received.clear();
        let more = events.recv_many(&mut received, EVENTS_AT_ONCE);
        let count = timeout(round.wait.unwrap_or(Duration::MAX), more).await.unwrap_or(0);
        behind = behind.saturating_sub(count);
    }
}
