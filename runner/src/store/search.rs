//! Finding jobs by their key.

use redis::{Cmd, RedisResult};

use super::{Action, JobInfo, Queue, dead_letters, find, find::Cursor};
use crate::model::{Flags, JobId, State};

const PAGE: usize = 500;

/// The jobs with this key: up to `limit` each of the waiting, running, blocked, dead and finished ones.
pub async fn by_key(queue: &Queue, key: &str, limit: usize) -> RedisResult<Vec<JobInfo>> {
    let mut ids = Vec::from_iter(holder(queue, key).await?);
    ids.extend(keyless(queue, key, limit.cast_signed()).await?);
    for state in [State::Running, State::Blocked] {
        ids.extend(scan_for_key(queue, state, key).await?.into_iter().take(limit));
    }
    ids.extend(dead_letters::with_key(queue, key, limit).await?);
    ids.sort_unstable_by(|a, b| b.cmp(a));
    ids.dedup();
    let finished = find::finished(queue).await?.into_iter().map(|(_, job)| job);
    let finished = finished.filter(|job| job.record.key.as_deref() == Some(key)).take(limit);
    Ok(find::summaries(queue, &ids).await?.into_iter().chain(finished).collect())
}

/// The jobs with this key that `action` applies to, each with its state. A purge by key leaves out
/// committed jobs, because it would delete their remaining effects.
pub async fn for_action(
    queue: &Queue,
    key: &str,
    action: Action,
) -> RedisResult<Vec<(JobId, State)>> {
    let mut ids = Vec::new();
    if action.states().contains(&State::Waiting) {
        ids.extend(holder(queue, key).await?);
        ids.extend(keyless(queue, key, -1).await?);
    }
    if action.states().contains(&State::Blocked) {
        ids.extend(scan_for_key(queue, State::Blocked, key).await?);
    }
    if action.states().contains(&State::Dead) {
        ids.extend(dead_letters::with_key(queue, key, usize::MAX).await?);
    }
    ids.sort_unstable();
    ids.dedup();
    let resumes = matches!(action, Action::Retry | Action::Skip);
    let jobs = find::summaries(queue, &ids).await?.into_iter();
    let meant = jobs.filter(|job| {
        action.states().contains(&job.state) && (resumes || !job.record.flags.has(Flags::COMMITTED))
    });
    Ok(meant.map(|job| (job.record.id, job.state)).collect())
}

async fn holder(queue: &Queue, key: &str) -> RedisResult<Option<JobId>> {
    let read = Cmd::hget(&queue.keys.holders, format!("key{key}"));
    let holder: Option<Vec<u8>> = queue.redis().jobs.query(&read).await?;
    Ok(holder.and_then(|id| JobId::from_bytes(&id)))
}

/// Waiting jobs that were requeued while another job held their key. A negative `limit` means all.
async fn keyless(queue: &Queue, key: &str, limit: isize) -> RedisResult<Vec<JobId>> {
    let Ok(length) = u8::try_from(key.len()) else { return Ok(Vec::new()) };
    let bound = |id: u8| [&[b'[', length], key.as_bytes(), &[id; JobId::LEN]].concat();
    let read = Cmd::zrangebylex_limit(&queue.keys.keyless, bound(0), bound(0xff), 0, limit);
    let members: Vec<Vec<u8>> = queue.redis().jobs.query(&read).await?;
    Ok(members.iter().filter_map(|it| JobId::from_bytes(it.get(1 + key.len()..)?)).collect())
}

/// Running and blocked jobs are few, so they have no index.
async fn scan_for_key(queue: &Queue, state: State, key: &str) -> RedisResult<Vec<JobId>> {
    let (mut ids, mut cursor) = (Vec::new(), Cursor::default());
    while let Some(page) = find::page(queue, state, &mut cursor, PAGE).await? {
        let jobs = find::open_jobs(queue, &page, 0).await?.into_iter().flatten();
        let records = jobs.filter(|job| job.state == state).map(|job| job.record);
        ids.extend(records.filter(|job| job.key.as_deref() == Some(key)).map(|job| job.id));
    }
    Ok(ids)
}
