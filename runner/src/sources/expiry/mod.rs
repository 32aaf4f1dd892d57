//! Keys that expire. Redis drops the events that nobody hears, so each matching key gets a durable
//! timer as soon as it is seen, by an event or by a scan.

mod ear;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures_util::{FutureExt, future::select_all};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    config::ExpirySource,
    redis::{Redis, Server, glob_escape, is_redirect},
    store::{KeyEvent, SourceState},
    tenant::Tenant,
};

/// Keyspace channels, for generic commands and for expiry.
const NEEDED_EVENTS: [char; 3] = ['K', 'g', 'x'];
/// How soon it is noticed that the tenant's keys have begun to move to another server.
const LOOK_FOR_MOVES: Duration = Duration::from_millis(250);
const WHILE_MOVING: Duration = Duration::from_millis(50);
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
    let (report, events) = mpsc::channel(BUFFERED_EVENTS);
    tokio::select! {
        ended = listen(source, state, tenant, report) => ended,
        ended = follow(source, state, tenant, events) => ended,
    }
}

/// Keeps an ear on each server that has keys of the tenant's.
async fn listen(
    source: &ExpirySource,
    state: &SourceState<'_>,
    tenant: &Tenant,
    report: mpsc::Sender<KeyEvent>,
) -> Result<()> {
    let (redis, pattern) =
        (tenant.store.redis(), glob_escape(tenant.keys().prefix()) + &source.pattern);
    let (mut ears, mut is_well) = (Vec::<(Arc<Server>, _)>::new(), false);
    loop {
        let holders = state.holders().await?;
        ears.retain(|(server, _)| holders.iter().any(|holder| server.is(holder)));
        for holder in holders.into_iter().map(Arc::new) {
            if !ears.iter().any(|(server, _)| server.is(&holder)) {
                ears.push((holder.clone(), ear::listen(redis, holder, &pattern, &report).boxed()));
            }
        }
        let listening = select_all(ears.iter_mut().map(|(_, ear)| ear));
        if let Ok((Err(error), ..)) = timeout(LOOK_FOR_MOVES, listening).await {
            return Err(error);
        }
        // Only now has an ear had the time to fail.
        is_well = is_well || state.set_error(None).await.is_ok();
    }
}

/// Sets the timers by the events, and fires those that are due. After a pause none fires until the
/// events that have waited are in, for one of them may be its key's deletion.
async fn follow(
    source: &ExpirySource,
    state: &SourceState<'_>,
    tenant: &Tenant,
    mut events: mpsc::Receiver<KeyEvent>,
) -> Result<()> {
    let (mut heard, mut behind) = (Vec::new(), 0);
    loop {
        let keys = tenant.keys();
        heard.retain(|event: &KeyEvent| keys.check(&event.key).is_ok());
        let wait = match state.expire(source, keys.prefix(), &heard, behind == 0).await {
            Ok(wait) => wait,
            Err(error) if is_redirect(&error) => {
                sleep(WHILE_MOVING).await;
                behind = events.len();
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        heard.clear();
        let more = events.recv_many(&mut heard, EVENTS_AT_ONCE);
        let count = timeout(wait.unwrap_or(Duration::MAX), more).await.unwrap_or(0);
        behind = behind.saturating_sub(count);
    }
}
