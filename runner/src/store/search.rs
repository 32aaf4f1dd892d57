//! Finding jobs by their key.

use redis::{Cmd, RedisResult};

use super::{Action, Found, Queue, find::Cursor};
use crate::model::{JobId, State};

const PAGE: usize = 500;

impl Queue {
    /// Up to `limit` of each state.
    pub async fn search(&self, key: &str, limit: usize) -> RedisResult<Vec<Found>> {
        let mut ids = Vec::from_iter(self.holder(key).await?);
        for state in [State::Running, State::Dead] {
            ids.extend(self.sift(state, key).await?.into_iter().take(limit));
        }
        ids.sort_unstable_by(|a, b| b.cmp(a));
        ids.dedup();
        let finished = self.finished().await?.into_iter().map(|(_, job)| job);
        let finished = finished.filter(|job| job.record.key.as_deref() == Some(key)).take(limit);
        Ok(self.summaries(&ids).await?.into_iter().chain(finished).collect())
    }

    /// The jobs with this key that an action is meant for: the key's holder, and dead letters.
    pub async fn with_key(&self, key: &str, action: Action) -> RedisResult<Vec<JobId>> {
        let mut ids = Vec::new();
        if action.states().contains(&State::Waiting) {
            ids.extend(self.holder(key).await?);
        }
        if action.states().contains(&State::Dead) {
            ids.extend(self.sift(State::Dead, key).await?);
        }
        Ok(ids)
    }

    async fn holder(&self, key: &str) -> RedisResult<Option<JobId>> {
        let read = Cmd::hget(&self.keys.holders, format!("key{key}"));
        let holder: Option<Vec<u8>> = self.redis().jobs.query(&read).await?;
        Ok(holder.and_then(|id| JobId::from_bytes(&id)))
    }

    /// Reads every job in a state, for those that have given up their key are in no index.
    async fn sift(&self, state: State, key: &str) -> RedisResult<Vec<JobId>> {
        let (mut ids, mut cursor) = (Vec::new(), Cursor::default());
        while let Some(page) = self.page(state, &mut cursor, PAGE).await? {
            let jobs = self.find_unfinished(&page, 0).await?.into_iter().flatten();
            let records = jobs.map(|job| job.record);
            ids.extend(records.filter(|job| job.key.as_deref() == Some(key)).map(|job| job.id));
        }
        Ok(ids)
    }
}
