//! Ticks of a schedule, each taken once by whichever runner offers it first.
//!
//! Of the ticks that were missed while no runner was taking them, only the latest runs.

use std::time::Duration;

use anyhow::{Error, Result, ensure};
use tokio::time::sleep;

use crate::{
    config::{CronSource, Schedule},
    model::NewJob,
    store::SourceState,
    tenant::Tenant,
};

/// A runner that is merely busy still takes every tick, up to this late. Later ticks count as missed.
const LATE_MS: u64 = 60_000;
/// Redis's clock is read again at least this often, because it may be adjusted.
const LONGEST_SLEEP_MS: u64 = 60_000;
const WHILE_PAUSED_MS: u64 = 1000;

pub(super) fn check(source: &CronSource, tenant: &Tenant) -> Result<()> {
    let schedule = Schedule::new(&source.schedule, &source.time_zone).map_err(Error::msg)?;
    let now_ms = jiff::Timestamp::now().as_millisecond().unsigned_abs();
    ensure!(schedule.after(now_ms).is_some(), "the schedule has no tick to come");
    Ok(NewJob::new(source.payload.clone()).check(tenant.config.max_payload)?)
}

pub(super) async fn run(source: &CronSource, state: &SourceState<'_>) -> Result<()> {
    let schedule = Schedule::new(&source.schedule, &source.time_zone).map_err(Error::msg)?;
    let mut cursor = state.tick(None).await?;
    state.set_error(None).await?;
    let mut was_away = true;
    while let Some(next) = schedule.after(cursor.last_ms) {
        let now = cursor.now_ms;
        if next > now {
            sleep(Duration::from_millis((next - now).min(LONGEST_SLEEP_MS))).await;
            (cursor, was_away) = (state.tick(None).await?, false);
        } else if cursor.taking {
            let missed = was_away || now - next > LATE_MS;
            let tick = schedule.latest(now).filter(|_| missed).unwrap_or(next).max(next);
            cursor = state.tick(Some((cursor, tick, &source.payload))).await?;
        } else {
            sleep(Duration::from_millis(WHILE_PAUSED_MS)).await;
            (cursor, was_away) = (state.tick(None).await?, true);
        }
    }
    Ok(())
}
