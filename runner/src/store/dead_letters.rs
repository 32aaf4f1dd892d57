//! Dead letters by the pattern of their error and by their key, through an index.

use std::{cmp::Reverse, time::Duration};

use bytes::Buf;
use futures_util::future::try_join_all;
use redis::{Cmd, RedisResult};
use tokio::time::sleep;

use super::{Queue, keys, scripts};
use crate::model::{ErrorPattern, JobId};

const PAGE: usize = 5000;

pub struct Group {
    pub pattern: ErrorPattern,
    /// The start of the latest letter's error.
    pub example: String,
    pub count: usize,
    pub first: Letter,
    pub last: Letter,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Letter {
    pub died_ms: u64,
    pub id: JobId,
}

/// Which end of a group to start from.
#[derive(Clone, Copy)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

/// Brings the index up to date with the letters that have died by now. Any number of runners may do so
/// at once.
pub async fn index(queue: &Queue) -> RedisResult<()> {
    let (link, mut letters) = (&queue.redis().bulk, Vec::new());
    let newest: Vec<(Vec<u8>, f64)> =
        link.query(&Cmd::zrevrange_withscores(&queue.keys.dead, 0, 0)).await?;
    let until_ms = newest.first().map_or(0, |&(_, died_ms)| died_ms as u64);
    if until_ms > 0 {
        // The script leaves out the present millisecond.
        sleep(Duration::from_millis(1)).await;
    }
    loop {
        let mut call = scripts::INDEX_DEAD.call(queue.keys.with_dead_index());
        let is_last = letters.last().is_some_and(|&(_, died_ms, _)| died_ms > until_ms);
        let lacking: Vec<(Vec<u8>, u64, Vec<u8>)> = call.arg(&letters).run(link).await?;
        if lacking.is_empty() || is_last {
            return Ok(());
        }
        let group = |error: &[u8]| ErrorPattern::of(&String::from_utf8_lossy(error)).digest();
        letters = lacking.into_iter().map(|(id, died, error)| (id, died, group(&error))).collect();
    }
}

/// A page of the groups, the largest first, and how many groups there are.
pub async fn groups(
    queue: &Queue,
    offset: usize,
    limit: usize,
) -> RedisResult<(Vec<Group>, usize)> {
    index(queue).await?;
    let (link, key) = (&queue.redis().bulk, &queue.keys.dead_groups);
    let total: usize = link.query(&Cmd::zcard(key)).await?;
    if offset >= total || limit == 0 {
        return Ok((Vec::new(), total));
    }
    let (first, last) = (offset.cast_signed(), (offset + limit - 1).cast_signed());
    let sizes: Vec<(Vec<u8>, f64)> =
        link.query(&Cmd::zrevrange_withscores(key, first, last)).await?;
    let described = sizes.iter().map(|(group, size)| describe(queue, group, *size as usize));
    let mut groups = Vec::from_iter(try_join_all(described).await?.into_iter().flatten());
    groups.sort_unstable_by_key(|group| (Reverse(group.count), group.first));
    Ok((groups, total))
}

/// `None` if the group's letters are being retried or purged.
async fn describe(queue: &Queue, group: &[u8], count: usize) -> RedisResult<Option<Group>> {
    let end = async |order| letters(queue, group, order, 1).await.map(|mut found| found.pop());
    let (Some(first), Some(last)) =
        tokio::try_join!(end(Order::OldestFirst), end(Order::NewestFirst))?
    else {
        return Ok(None);
    };
    let read = Cmd::hget(&queue.keys.details, keys::detail("cause", last.id));
    let error: Option<Vec<u8>> = queue.redis().bulk.query(&read).await?;
    Ok(error.map(|error| {
        let example = String::from_utf8_lossy(&error).into_owned();
        Group { pattern: ErrorPattern::of(&example), example, count, first, last }
    }))
}

/// Up to `most` jobs of the group with this id.
pub async fn ids_in(
    queue: &Queue,
    group: &str,
    order: Order,
    most: usize,
) -> RedisResult<Vec<JobId>> {
    let Some(group) = ErrorPattern::digest_of_id(group) else { return Ok(Vec::new()) };
    index(queue).await?;
    Ok(letters(queue, &group, order, most).await?.into_iter().map(|letter| letter.id).collect())
}

/// Up to `most` dead letters with this key, the newest first.
pub(super) async fn with_key(queue: &Queue, key: &str, most: usize) -> RedisResult<Vec<JobId>> {
    let Ok(length) = u8::try_from(key.len()) else { return Ok(Vec::new()) };
    index(queue).await?;
    let prefix = [&[b'k', length], key.as_bytes()].concat();
    let ids = members(queue, &prefix, Order::NewestFirst, most).await?;
    Ok(ids.iter().filter_map(|id| JobId::from_bytes(id)).collect())
}

async fn letters(
    queue: &Queue,
    group: &[u8],
    order: Order,
    most: usize,
) -> RedisResult<Vec<Letter>> {
    let letter = |mut rest: &[u8]| {
        Some(Letter { died_ms: rest.try_get_uint(6).ok()?, id: JobId::from_bytes(rest)? })
    };
    let found = members(queue, &[b"g", group].concat(), order, most).await?;
    Ok(found.iter().filter_map(|rest| letter(rest)).collect())
}

/// What follows `prefix` in the members of the index that start with it. It reads them in pages.
async fn members(
    queue: &Queue,
    prefix: &[u8],
    order: Order,
    most: usize,
) -> RedisResult<Vec<Vec<u8>>> {
    // What follows a prefix starts with a time, whose first byte is never 0xff.
    let bound = |rest: &[u8]| [b"(", prefix, rest].concat();
    let (mut from, to, reverse) = match order {
        Order::OldestFirst => (bound(b""), bound(b"\xff"), None),
        Order::NewestFirst => (bound(b"\xff"), bound(b""), Some("REV")),
    };
    let mut found: Vec<Vec<u8>> = Vec::new();
    loop {
        let size = PAGE.min(most - found.len());
        let mut read = redis::cmd("ZRANGE");
        read.arg((&queue.keys.dead_index, &from, &to, "BYLEX", reverse, "LIMIT", 0, size));
        let page: Vec<Vec<u8>> = queue.redis().bulk.query(&read).await?;
        found.extend(page.iter().map(|member| member[prefix.len()..].to_vec()));
        match found.last() {
            Some(last) if page.len() == PAGE => from = bound(last),
            _ => return Ok(found),
        }
    }
}
