//! Lets a tenant's busy queues take turns at claiming.
//!
//! A hundred queues that claimed all at once would get two or three slots each, and Redis would run two
//! scripts for every two or three jobs. In turns, each gets dozens.

use std::{
    ops::Range,
    sync::Mutex,
    time::{Duration, Instant},
};

/// How long a queue may go on claiming.
const SLICE: Duration = Duration::from_millis(8);
/// How many queues' slices overlap. With no more busy queues than this, none waits for long.
const AT_ONCE: u32 = 8;

/// One tenant's. It is only a timetable, so a queue that is stuck holds up no other.
#[derive(Default)]
pub(super) struct Slices(Mutex<Option<Instant>>);

impl Slices {
    /// Books the first slice that is free.
    pub fn book(&self) -> Range<Instant> {
        let (mut latest, now) = (self.0.lock().unwrap(), Instant::now());
        let start = latest.map_or(now, |latest| now.max(latest + SLICE / AT_ONCE));
        *latest = Some(start);
        start..start + SLICE
    }
}
