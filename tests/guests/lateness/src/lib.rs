//! For benchmarks: records how many milliseconds after the time in its payload it began.

use duly::prelude::*;

#[handler]
fn lateness(job: Job) -> Result<()> {
    let now = wasip2::clocks::wall_clock::now();
    let now_ms = now.seconds as f64 * 1e3 + f64::from(now.nanoseconds) / 1e6;
    redis::rpush("pushed", now_ms - job.parse::<f64>()?)
}
