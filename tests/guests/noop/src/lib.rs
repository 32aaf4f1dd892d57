//! For benchmarks: does nothing.

use duly::prelude::*;

#[handler]
fn noop(_: Job) -> Result<()> {
    Ok(())
}
