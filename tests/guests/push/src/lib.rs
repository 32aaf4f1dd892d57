//! For benchmarks: one `RPUSH`.

use duly::prelude::*;

#[handler]
fn push(job: Job) -> Result<()> {
    redis::rpush("pushed", job.payload)
}
