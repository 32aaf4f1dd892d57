//! An operator's actions: retrying, skipping, cancelling and purging jobs, and pausing queues.

use std::{ops::RangeInclusive, time::Duration};

use redis::{Cmd, RedisResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Queue, find,
    find::Cursor,
    scripts::{self, parse_word, write_even_if_full},
    status,
};
use crate::model::{JobId, State, time::millis};

/// The most jobs in one script call, so that no call blocks Redis for long.
const STEP: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Retry,
    /// Retry a blocked job without the effect that was refused.
    Skip,
    Cancel,
    Purge,
}

/// What an action did to a job, or the state that stood in its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Response")]
pub enum ActionOutcome {
    Retried,
    Skipped,
    Cancelled,
    /// The job is running, and will be cancelled unless it commits first.
    Marked,
    Purged,
    Waiting,
    Running,
    Dead,
    Blocked,
    /// The job has committed, and waits to apply the rest of its effects.
    Committed,
    /// The job is no longer as the request described it.
    Changed,
    Finished,
    Missing,
}

impl ActionOutcome {
    pub fn is_success(self) -> bool {
        matches!(
            self,
            Self::Retried | Self::Skipped | Self::Cancelled | Self::Marked | Self::Purged
        )
    }
}

impl Action {
    /// The states of the jobs that this action applies to.
    pub fn states(self) -> &'static [State] {
        match self {
            Self::Retry => &[State::Dead, State::Blocked],
            Self::Skip => &[State::Blocked],
            Self::Cancel => &[State::Waiting, State::Running],
            Self::Purge => {
                &[State::Waiting, State::Dead, State::Blocked, State::Done, State::Cancelled]
            }
        }
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A precondition of an action. The script that acts tests it, so a job that has changed since the
/// operator saw it is left alone.
#[derive(Clone)]
pub struct Condition {
    pub state: Option<State>,
    /// When the job must have entered its state, in Unix milliseconds.
    pub since_ms: RangeInclusive<u64>,
}

impl Condition {
    pub const ANY: Self = Self { state: None, since_ms: 0..=u64::MAX };

    fn is_met_by(&self, state: State, since_ms: u64) -> bool {
        self.state.is_none_or(|wanted| wanted == state) && self.since_ms.contains(&since_ms)
    }

    /// Matches jobs in `state`, and with `before_ms` only those that entered it before that time.
    pub fn in_state(state: State, before_ms: Option<u64>) -> Self {
        let latest = before_ms.map_or(u64::MAX, |before| before.saturating_sub(1));
        Self { state: Some(state), since_ms: 0..=latest }
    }
}

pub async fn on_job(
    queue: &Queue,
    action: Action,
    id: JobId,
    condition: Condition,
) -> RedisResult<ActionOutcome> {
    match run_script(queue, action, &[id], &condition).await?.pop() {
        None | Some(ActionOutcome::Missing) => {}
        Some(response) => return Ok(response),
    }
    let Some((entry, job)) =
        find::finished(queue).await?.into_iter().find(|(_, job)| job.record.id == id)
    else {
        return Ok(ActionOutcome::Missing);
    };
    match action {
        _ if !condition.is_met_by(job.state, job.time_ms) => Ok(ActionOutcome::Changed),
        Action::Purge => purge_finished(queue, &entry).await,
        _ => Ok(ActionOutcome::Finished),
    }
}

/// Acts on all jobs in a state, in bounded steps, and returns the number of successes. It ends even
/// if jobs keep arriving. `before_ms` and `most` apply only to dead and blocked jobs, of which it
/// takes the oldest.
pub async fn on_all(
    queue: &Queue,
    action: Action,
    state: State,
    before_ms: Option<u64>,
    most: usize,
) -> RedisResult<u64> {
    let mut successes = 0;
    let mut left = match state {
        State::Done | State::Cancelled => {
            for (entry, _) in
                find::finished(queue).await?.iter().filter(|(_, job)| job.state == state)
            {
                successes += u64::from(purge_finished(queue, entry).await?.is_success());
            }
            return Ok(successes);
        }
        State::Dead | State::Blocked => {
            let before_ms =
                before_ms.unwrap_or(u64::MAX).min(queue.redis().jobs.now_ms().await? + 1);
            return on_dead_or_blocked(queue, action, state, before_ms, most).await;
        }
        State::Waiting => status::counts(queue).await?.waiting,
        State::Running => status::counts(queue).await?.running,
    };
    // Removing a lane's first job moves its next one to `waiting`, perhaps behind the cursor. So
    // the scan repeats until a pass changes nothing.
    loop {
        let (before, mut cursor) = (successes, Cursor::default());
        while left > 0
            && let Some(ids) = find::page(queue, state, &mut cursor, STEP).await?
        {
            let done =
                on_each(queue, action, &ids, &Condition::in_state(state, None), STEP).await?;
            (successes, left) = (successes + done, left.saturating_sub(done));
        }
        if successes == before || state == State::Running {
            return Ok(successes);
        }
    }
}

/// Acts on the open jobs among `ids`, in bounded steps, and stops after `most` successes.
pub async fn on_each(
    queue: &Queue,
    action: Action,
    mut ids: &[JobId],
    condition: &Condition,
    most: usize,
) -> RedisResult<u64> {
    let mut successes = 0;
    while let Some(step @ [_, ..]) = ids.split_off(..STEP.min(most - successes).min(ids.len())) {
        let responses = run_script(queue, action, step, condition).await?;
        successes += responses.iter().filter(|response| response.is_success()).count();
    }
    Ok(successes as u64)
}

/// Purges the dead letters that are older than `retention`.
pub async fn expire_dead(queue: &Queue, retention: Duration) -> RedisResult<u64> {
    let before_ms = queue.redis().jobs.now_ms().await?.saturating_sub(millis(retention));
    on_dead_or_blocked(queue, Action::Purge, State::Dead, before_ms, usize::MAX).await
}

/// Goes through the jobs from the oldest, so that retried jobs keep their order.
async fn on_dead_or_blocked(
    queue: &Queue,
    action: Action,
    state: State,
    before_ms: u64,
    most: usize,
) -> RedisResult<u64> {
    let (condition, bound) = (Condition::in_state(state, Some(before_ms)), format!("({before_ms}"));
    let (mut successes, mut refused) = (0, 0);
    while successes < most {
        let step = STEP.min(most - successes).cast_signed();
        let read =
            Cmd::zrangebyscore_limit(find::dead_or_blocked(queue, state), 0, &bound, refused, step);
        let ids: Vec<Vec<u8>> = queue.redis().jobs.query(&read).await?;
        if ids.is_empty() {
            break;
        }
        let valid: Vec<_> = ids.iter().filter_map(|id| JobId::from_bytes(id)).collect();
        let done = on_each(queue, action, &valid, &condition, STEP).await? as usize;
        successes += done;
        refused += (ids.len() - done).cast_signed();
    }
    Ok(successes as u64)
}

async fn run_script(
    queue: &Queue,
    action: Action,
    ids: &[JobId],
    condition: &Condition,
) -> RedisResult<Vec<ActionOutcome>> {
    let Condition { state, since_ms } = condition;
    let state = state.map(|state| state.to_string()).unwrap_or_default();
    let replies: Vec<String> = (scripts::OPERATE.call(queue.keys.with_dead_index()))
        .arg((action.to_string(), state, since_ms.start(), since_ms.end()))
        .arg(Vec::from_iter(ids.iter().map(JobId::as_bytes)))
        .write(&queue.redis().jobs)
        .await?;
    Ok(replies.iter().map(|reply| parse_word(reply)).collect::<Result<_, _>>()?)
}

async fn purge_finished(queue: &Queue, finished: &[u8]) -> RedisResult<ActionOutcome> {
    let removed = queue.redis().jobs.query(&Cmd::lrem(&queue.keys.finished, 1, finished)).await?;
    Ok(if removed { ActionOutcome::Purged } else { ActionOutcome::Missing })
}

pub async fn set_paused(queue: &Queue, paused: bool) -> RedisResult<()> {
    let (meta, link) = (&queue.keys.meta, &queue.redis().jobs);
    match paused {
        true => write_even_if_full("HSET", meta, ("paused", 1)).write(link).await,
        false => link.write(&Cmd::hdel(meta, "paused")).await,
    }
}
