//! A queue's throughput, backlog and latency over time, summed over all runners.

use std::{ops::AddAssign, time::Duration};

use bytes::Buf;
use redis::{Cmd, RedisResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Queue, RedisSource, scripts, status};
use crate::model::DecodeError;

const FORMAT: u8 = 1;
/// The time that runners get to report a step after it ends. Charts lag by this much.
const REPORTED_MS: u64 = 500;
const RECENT_MS: u64 = 60_000;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub enum Range {
    #[default]
    #[serde(rename = "5m")]
    Minutes,
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "24h")]
    Day,
}

impl Range {
    const ALL: [Self; 3] = [Self::Minutes, Self::Hour, Self::Day];

    pub const fn step_ms(self) -> u64 {
        match self {
            Self::Minutes => 2_000,
            Self::Hour => 30_000,
            Self::Day => 600_000,
        }
    }

    pub fn steps(self) -> u64 {
        match self {
            Self::Minutes => 150,
            Self::Hour => 120,
            Self::Day => 144,
        }
    }

    /// The steps to show at `now_ms`. The last one may be incomplete.
    pub fn window(self, now_ms: u64) -> Window {
        let end_ms = now_ms - REPORTED_MS - (now_ms - REPORTED_MS) % Self::Minutes.step_ms();
        let start_ms = (end_ms.div_ceil(self.step_ms()) - self.steps()) * self.step_ms();
        Window { range: self, start_ms, end_ms }
    }
}

/// The span of time that a chart shows.
#[derive(Clone, Copy)]
pub struct Window {
    pub range: Range,
    pub start_ms: u64,
    end_ms: u64,
}

impl Window {
    /// The reported length of each step. Only the last can be shorter than a full step.
    pub fn lengths(self) -> impl Iterator<Item = Duration> {
        let step = self.range.step_ms();
        let starts = (self.start_ms..self.end_ms).step_by(step as usize);
        starts.map(move |start| Duration::from_millis(step.min(self.end_ms - start)))
    }
}

/// Totals over the attempts of one step.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Activity {
    pub done: u64,
    pub failed: u64,
    pub run_ms: f64,
    /// The number of attempts whose lateness is known, and so is summed in `late_ms`.
    pub timed: u64,
    pub late_ms: f64,
}

impl AddAssign for Activity {
    fn add_assign(&mut self, more: Self) {
        self.done += more.done;
        self.failed += more.failed;
        self.run_ms += more.run_ms;
        self.timed += more.timed;
        self.late_ms += more.late_ms;
    }
}

#[derive(Clone, Copy, Default)]
pub struct Point {
    /// The most jobs that were seen to be due.
    pub due: u64,
    pub activity: Activity,
}

/// The whole fleet's attempts in the last minute.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Recent {
    pub done: u64,
    pub failed: u64,
}

/// A point as `chart.lua` stores it.
struct Stored {
    start_ms: u64,
    due_at_end: u64,
    point: Point,
}

impl Stored {
    fn decode(mut bytes: &[u8]) -> Result<Self, DecodeError> {
        DecodeError::check_format(bytes.try_get_u8()?, FORMAT)?;
        let (start_ms, due_at_end) = (bytes.try_get_uint(6)?, bytes.try_get_uint(4)?);
        let due = bytes.try_get_uint(4)?;
        let activity = Activity {
            done: bytes.try_get_uint(4)?,
            failed: bytes.try_get_uint(4)?,
            run_ms: bytes.try_get_f64()?,
            timed: bytes.try_get_uint(4)?,
            late_ms: bytes.try_get_f64()?,
        };
        Ok(Self { start_ms, due_at_end, point: Point { due, activity } })
    }
}

/// Adds this runner's activity in the last step to the charts, and returns Redis's time in ms. Each
/// call arms [`super::claim::watch`].
pub async fn report(
    queue: &Queue,
    activity: Activity,
    redis_sources: &[RedisSource],
    due_rows: u64,
) -> RedisResult<u64> {
    let charts = Range::ALL.map(|range| queue.keys.chart(range.step_ms()));
    let Activity { done, failed, run_ms, timed, late_ms } = activity;
    let mut call = status::call_with_sources(queue, &scripts::CHART, redis_sources, &charts);
    call.arg((due_rows, done, failed, run_ms, timed, late_ms));
    // Each chart keeps two more points than are shown: the step under way, and one that supplies
    // the backlog before the first. `LTRIM` includes its end index, which adds the second.
    call.arg(&Range::ALL.map(|range| (range.step_ms(), range.steps() + 1))[..]);
    call.run(&queue.redis().claims).await
}

pub async fn recent(queue: &Queue) -> RedisResult<Recent> {
    let (link, step) = (&queue.redis().jobs, Range::Minutes.step_ms());
    let read = Cmd::lrange(queue.keys.chart(step), 0, (RECENT_MS / step) as isize);
    let (stored, now_ms) = tokio::try_join!(link.query::<Vec<Vec<u8>>>(&read), link.now_ms())?;
    let points = stored.iter().filter_map(|bytes| Stored::decode(bytes).ok());
    let mut sum = Activity::default();
    for stored in points.take_while(|stored| stored.start_ms + step + RECENT_MS > now_ms) {
        sum += stored.point.activity;
    }
    Ok(Recent { done: sum.done, failed: sum.failed })
}

/// A point for each step of the window.
pub async fn points(queue: &Queue, window: Window) -> RedisResult<Vec<Point>> {
    let step = window.range.step_ms();
    let read = Cmd::lrange(queue.keys.chart(step), 0, -1);
    let stored: Vec<Vec<u8>> = queue.redis().bulk.query(&read).await?;
    let mut stored = stored.iter().rev().filter_map(|it| Stored::decode(it).ok()).peekable();
    let mut due = 0;
    let point = |start_ms| {
        let mut point = Point { due, ..Point::default() };
        while let Some(next) = stored.next_if(|next| next.start_ms <= start_ms) {
            due = next.due_at_end;
            point = if next.start_ms == start_ms { next.point } else { Point { due, ..point } };
        }
        point
    };
    Ok((window.start_ms..window.end_ms).step_by(step as usize).map(point).collect())
}
