//! What an operator does to jobs and queues.

use std::time::Duration;

use redis::{Cmd, RedisResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Queue, find::Cursor, scripts, word};
use crate::model::{JobId, State};

/// Dead letters older than this are purged. `prelude.lua` also bounds their number.
const DEAD_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
/// Jobs in one script call.
const STEP: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Retry,
    Cancel,
    Purge,
}

/// What an action did to a job, or the state that stood in its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Response {
    Retried,
    Cancelled,
    /// It is running, and is cancelled unless it commits first.
    Marked,
    Purged,
    Waiting,
    Running,
    Dead,
    /// It has committed, and only some of its Redis writes remain.
    Unfinished,
    Finished,
    Missing,
}

impl Response {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Retried | Self::Cancelled | Self::Marked | Self::Purged)
    }
}

impl Action {
    /// The states whose jobs it can act on.
    pub fn states(self) -> &'static [State] {
        match self {
            Self::Retry => &[State::Dead],
            Self::Cancel => &[State::Waiting, State::Running],
            Self::Purge => &[State::Waiting, State::Dead, State::Done, State::Cancelled],
        }
    }
}

impl Queue {
    pub async fn act_on(&self, action: Action, id: JobId) -> RedisResult<Response> {
        match self.act(action, &[id]).await?.pop() {
            None | Some(Response::Missing) => {}
            Some(response) => return Ok(response),
        }
        match self.finished().await?.into_iter().find(|(_, job)| job.record.id == id) {
            Some((entry, _)) if action == Action::Purge => self.forget(&entry).await,
            Some(_) => Ok(Response::Finished),
            None => Ok(Response::Missing),
        }
    }

    /// Acts on the jobs in a state, in bounded steps, and counts the successes. It stops after as
    /// many as there were at the start, so that new arrivals cannot keep it going.
    pub async fn act_on_all(&self, action: Action, state: State) -> RedisResult<u64> {
        let mut successes = 0;
        let mut left = match state {
            State::Done | State::Cancelled => {
                for (entry, _) in
                    self.finished().await?.iter().filter(|(_, job)| job.state == state)
                {
                    successes += u64::from(self.forget(entry).await?.is_success());
                }
                return Ok(successes);
            }
            State::Dead => return self.act_on_dead(action, usize::MAX).await,
            State::Waiting => self.counts().await?.waiting,
            State::Running => self.counts().await?.running,
        };
        // Taking a lane's first job moves its next one to `waiting`, perhaps behind the cursor.
        loop {
            let (before, mut cursor) = (successes, Cursor::default());
            while left > 0
                && let Some(ids) = self.page(state, &mut cursor, STEP).await?
            {
                let done = self.act_on_each(action, &ids).await?;
                (successes, left) = (successes + done, left.saturating_sub(done));
            }
            if successes == before || state == State::Running {
                return Ok(successes);
            }
        }
    }

    /// Acts on jobs that have not finished, in bounded steps, and counts the successes.
    pub async fn act_on_each(&self, action: Action, ids: &[JobId]) -> RedisResult<u64> {
        let mut successes = 0;
        for ids in ids.chunks(STEP) {
            successes += self.act(action, ids).await?.iter().filter(|it| it.is_success()).count();
        }
        Ok(successes as u64)
    }

    /// Acts on the oldest dead letters, and on none that dies meanwhile.
    pub async fn act_on_dead(&self, action: Action, most: usize) -> RedisResult<u64> {
        self.act_on_dead_by(action, self.redis().jobs.now_ms().await?, most).await
    }

    /// Purges the dead letters that are past their retention.
    pub async fn expire_dead(&self) -> RedisResult<u64> {
        let cutoff = self.redis().jobs.now_ms().await? - DEAD_RETENTION.as_millis() as u64;
        self.act_on_dead_by(Action::Purge, cutoff, usize::MAX).await
    }

    /// Oldest first, so that retried jobs keep their order.
    async fn act_on_dead_by(
        &self,
        action: Action,
        died_by_ms: u64,
        most: usize,
    ) -> RedisResult<u64> {
        let (mut successes, mut refused) = (0, 0);
        loop {
            let step = STEP.min(most - successes as usize).cast_signed();
            let read = Cmd::zrangebyscore_limit(&self.keys.dead, 0, died_by_ms, refused, step);
            let ids: Vec<Vec<u8>> = self.redis().jobs.query(&read).await?;
            if ids.is_empty() {
                return Ok(successes);
            }
            let valid: Vec<_> = ids.iter().filter_map(|id| JobId::from_bytes(id)).collect();
            let done = self.act_on_each(action, &valid).await?;
            successes += done;
            refused += (ids.len() - done as usize).cast_signed();
        }
    }

    async fn act(&self, action: Action, ids: &[JobId]) -> RedisResult<Vec<Response>> {
        let script = match action {
            Action::Retry => &scripts::RETRY,
            Action::Cancel => &scripts::CANCEL,
            Action::Purge => &scripts::PURGE,
        };
        let ids: Vec<_> = ids.iter().map(JobId::as_bytes).collect();
        let replies: Vec<String> =
            script.call(self.keys.all()).arg(ids).write(&self.redis().jobs).await?;
        Ok(replies.iter().map(|reply| word(reply)).collect::<Result<_, _>>()?)
    }

    async fn forget(&self, finished: &[u8]) -> RedisResult<Response> {
        let removed = self.redis().jobs.query(&Cmd::lrem(&self.keys.finished, 1, finished)).await?;
        Ok(if removed { Response::Purged } else { Response::Missing })
    }

    pub async fn set_paused(&self, paused: bool) -> RedisResult<()> {
        let meta = &self.keys.meta;
        let write = if paused { Cmd::hset(meta, "paused", 1) } else { Cmd::hdel(meta, "paused") };
        self.redis().jobs.write(&write).await
    }
}
