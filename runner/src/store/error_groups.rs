//! Dead letters, grouped by the pattern of their error.

use std::{cmp::Reverse, collections::HashMap};

use redis::{Cmd, RedisResult};

use super::{Queue, keys};
use crate::model::{ErrorPattern, JobId};

const PAGE: isize = 1000;

pub struct Group {
    pub pattern: ErrorPattern,
    /// The start of the latest job's error.
    pub example: String,
    /// Each job's id and time of death in Unix ms, the oldest first. Never empty.
    pub jobs: Vec<(JobId, u64)>,
}

/// Groups all of the queue's dead letters, the largest group first.
pub async fn all(queue: &Queue) -> RedisResult<Vec<Group>> {
    let link = &queue.redis().bulk;
    let mut groups: HashMap<ErrorPattern, Group> = HashMap::new();
    for first in (0..).step_by(PAGE.cast_unsigned()) {
        let read = Cmd::zrange_withscores(&queue.keys.dead, first, first + PAGE - 1);
        let page: Vec<(Vec<u8>, f64)> = link.query(&read).await?;
        let job = |(id, died): &(Vec<u8>, f64)| Some((JobId::from_bytes(id)?, *died as u64));
        let jobs: Vec<_> = page.iter().filter_map(job).collect();
        if jobs.is_empty() {
            break;
        }
        let fields = Vec::from_iter(jobs.iter().map(|&(id, _)| keys::detail("cause", id)));
        let errors: Vec<Option<Vec<u8>>> =
            link.query(&Cmd::hmget(&queue.keys.details, fields)).await?;
        // A job with no stored error has been retried or purged since the page was read.
        for (job, error) in jobs.into_iter().zip(errors).filter_map(|(job, it)| Some((job, it?))) {
            let example = String::from_utf8_lossy(&error).into_owned();
            let group = groups.entry(ErrorPattern::of(&example)).or_insert_with_key(|pattern| {
                Group { pattern: pattern.clone(), example: String::new(), jobs: Vec::new() }
            });
            group.example = example;
            group.jobs.push(job);
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_unstable_by_key(|group| (Reverse(group.jobs.len()), group.jobs[0]));
    Ok(groups)
}

/// The jobs of the group with this id, the oldest first.
pub async fn ids_in(queue: &Queue, pattern: &str) -> RedisResult<Vec<JobId>> {
    let group = all(queue).await?.into_iter().find(|group| group.pattern.id() == pattern);
    Ok(group.into_iter().flat_map(|group| group.jobs).map(|(id, _)| id).collect())
}
