//! Looking up and listing jobs. Open jobs are waiting, running, dead or blocked, and finished ones
//! are done or cancelled.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use redis::{Cmd, RedisResult};

use super::{
    ClaimedJob, Queue, Store,
    scripts::{self, parse_word},
};
use crate::model::{DecodeError, JobId, Name, Record, Report, State, take};

const POSITION_LEN: usize = 12;
const FINISHED_FORMAT: u8 = 1;
/// How many bytes to read from the end of a history to get its last report.
const LAST_REPORT: usize = 64 * 1024;
const PAGE: usize = 100;

/// A job as a lookup returns it, in any state.
pub struct JobInfo {
    pub state: State,
    pub record: Record,
    /// When a waiting job is due, when a running one was claimed, or when any other entered its state.
    pub time_ms: u64,
    /// The version that is running the job or has done it.
    pub version: Option<u32>,
    pub history: Vec<Report>,
    /// The start of a done job's result, and the size of the whole.
    pub result: Option<(Bytes, usize)>,
}

/// A position in a paged scan of one state's jobs.
#[derive(Default)]
pub(super) struct Cursor {
    last_member: Option<Vec<u8>>,
    in_parked: bool,
    offset: usize,
}

/// Finds a job in whichever queue has it.
pub async fn in_any_queue(store: &Arc<Store>, id: JobId) -> RedisResult<Option<(Queue, JobInfo)>> {
    for name in store.catalog().await?.into_keys().chain([Name::transfers()]) {
        let queue = store.queue(&name);
        if let Some(job) = by_id(&queue, id).await? {
            return Ok(Some((queue, job)));
        }
    }
    Ok(None)
}

pub async fn by_id(queue: &Queue, id: JobId) -> RedisResult<Option<JobInfo>> {
    // Open jobs are searched first, so that a job which finishes between the two reads is still found.
    match open_jobs(queue, &[id], u32::MAX as usize).await?.pop().flatten() {
        Some(found) => Ok(Some(found)),
        None => Ok(finished(queue)
            .await?
            .into_iter()
            .map(|(_, job)| job)
            .find(|job| job.record.id == id)),
    }
}

/// Returns the ids that are no longer open: their jobs have finished, were purged or never existed.
pub async fn not_open(queue: &Queue, ids: &[JobId]) -> RedisResult<Vec<JobId>> {
    let found = look_up(queue, ids, 0).await?;
    Ok(ids.iter().zip(found).filter(|(_, found)| found.is_none()).map(|(&id, _)| id).collect())
}

/// Lists up to `limit` jobs in a state. Waiting jobs come in queue order; dead, blocked and
/// finished ones come newest first.
pub async fn list(queue: &Queue, state: State, limit: usize) -> RedisResult<Vec<JobInfo>> {
    let mut jobs = Vec::new();
    if matches!(state, State::Done | State::Cancelled) {
        jobs.extend(finished(queue).await?.into_iter().map(|(_, job)| job));
    }
    let mut cursor = Cursor::default();
    while jobs.len() < limit
        && let Some(ids) = page(queue, state, &mut cursor, PAGE.min(limit - jobs.len())).await?
    {
        jobs.extend(summaries(queue, &ids).await?);
    }
    jobs.retain(|job| job.state == state);
    jobs.truncate(limit);
    Ok(jobs)
}

/// Returns the open jobs among `ids`, each with only the end of its history.
pub async fn summaries(queue: &Queue, ids: &[JobId]) -> RedisResult<Vec<JobInfo>> {
    let mut jobs = Vec::new();
    for ids in ids.chunks(PAGE) {
        jobs.extend(open_jobs(queue, ids, LAST_REPORT).await?.into_iter().flatten());
    }
    Ok(jobs)
}

/// The next page of ids in an open state, or `None` at the end.
pub(super) async fn page(
    queue: &Queue,
    state: State,
    cursor: &mut Cursor,
    size: usize,
) -> RedisResult<Option<Vec<JobId>>> {
    let link = &queue.redis().jobs;
    let ids: Vec<Vec<u8>> = match state {
        State::Waiting => return waiting_page(queue, cursor, size).await,
        // There are no more running jobs than the runners have slots, so one page holds them all.
        State::Running if cursor.offset == 0 => {
            scripts::PAGE.call(queue.keys.all()).arg("running").run(link).await?
        }
        State::Dead | State::Blocked => {
            let (set, first) = (dead_or_blocked(queue, state), cursor.offset.cast_signed());
            link.query(&Cmd::zrevrange(set, first, first + size.cast_signed() - 1)).await?
        }
        State::Running | State::Done | State::Cancelled => Vec::new(),
    };
    cursor.offset += ids.len();
    Ok((!ids.is_empty()).then(|| ids.iter().filter_map(|id| JobId::from_bytes(id)).collect()))
}

/// The key of the `blocked` set if that is the state, and otherwise of the `dead` set.
pub(super) fn dead_or_blocked(queue: &Queue, state: State) -> &str {
    if state == State::Blocked { &queue.keys.blocked } else { &queue.keys.dead }
}

async fn waiting_page(
    queue: &Queue,
    cursor: &mut Cursor,
    size: usize,
) -> RedisResult<Option<Vec<JobId>>> {
    let set = if cursor.in_parked { "parked" } else { "waiting" };
    // `page.lua` truncates each member after its id, so the next bound must lie past the missing rest.
    let past = |last: Vec<u8>| [b"(", &last[..], b"\xff\xff"].concat();
    let from = cursor.last_member.take().map_or(b"-".into(), past);
    let mut call = scripts::PAGE.call(queue.keys.all());
    let mut members: Vec<Vec<u8>> = call.arg((set, from, size)).run(&queue.redis().jobs).await?;
    let id = |member: &Vec<u8>| {
        let lane = if cursor.in_parked { usize::from(*member.first()?) + POSITION_LEN } else { 0 };
        JobId::from_bytes(member.get(lane + POSITION_LEN..)?.get(..JobId::LEN)?)
    };
    let ids = members.iter().filter_map(id).collect();
    cursor.last_member = members.pop();
    if cursor.last_member.is_none() && std::mem::replace(&mut cursor.in_parked, true) {
        return Ok(None);
    }
    Ok(Some(ids))
}

pub(super) async fn open_jobs(
    queue: &Queue,
    ids: &[JobId],
    history: usize,
) -> RedisResult<Vec<Option<JobInfo>>> {
    let found = |(state, record, time_ms, version, history): Located| {
        Some(JobInfo {
            state: parse_word(&state).ok()?,
            record: Record::decode(record.into()).ok()?,
            time_ms,
            version: Some(version).filter(|&version| version != 0),
            history: Report::decode_all(&history),
            result: None,
        })
    };
    Ok(look_up(queue, ids, history).await?.into_iter().map(|job| job.and_then(found)).collect())
}

async fn look_up(
    queue: &Queue,
    ids: &[JobId],
    history: usize,
) -> RedisResult<Vec<Option<Located>>> {
    let ids: Vec<_> = ids.iter().map(JobId::as_bytes).collect();
    scripts::FIND.call(queue.keys.all()).arg((history, ids)).run(&queue.redis().bulk).await
}

/// The done and cancelled jobs that are still kept, each with its entry as it is stored.
pub(super) async fn finished(queue: &Queue) -> RedisResult<Vec<(Bytes, JobInfo)>> {
    let read = Cmd::lrange(&queue.keys.finished, 0, -1);
    let entries: Vec<Vec<u8>> = queue.redis().bulk.query(&read).await?;
    let decode = |entry: Bytes| Some((entry.clone(), decode_finished(entry).ok()?));
    Ok(entries.into_iter().map(Bytes::from).filter_map(decode).collect())
}

/// A reply of `find.lua`.
type Located = (String, Vec<u8>, u64, u32, Vec<u8>);

/// Reads an entry of `finished`, as `list_as_finished` in `prelude/finish.lua` writes it.
fn decode_finished(mut bytes: Bytes) -> Result<JobInfo, DecodeError> {
    DecodeError::check_format(bytes.try_get_u8()?, FINISHED_FORMAT)?;
    let (done, time_ms) = (bytes.try_get_u8()? == b'd', bytes.try_get_uint(6)?);
    let field = |bytes: &mut Bytes| {
        let len = bytes.try_get_u32()?;
        take(bytes, len as usize)
    };
    let (history, size, result) =
        (field(&mut bytes)?, bytes.try_get_u32()? as usize, field(&mut bytes)?);
    let ClaimedJob { version, record, .. } = ClaimedJob::decode(bytes)?;
    Ok(JobInfo {
        state: if done { State::Done } else { State::Cancelled },
        record,
        time_ms,
        version: done.then_some(version),
        history: Report::decode_all(&history),
        result: done.then_some((result, size)),
    })
}
