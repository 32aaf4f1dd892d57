//! For benchmarks: inserts one row.

use duly::prelude::*;

#[handler]
fn insert(job: Job) -> Result<()> {
    let id: i64 = job.parse()?;
    sql::execute("INSERT INTO messages VALUES (?, ?, 'Your order has shipped')", (id, id % 1000))?;
    Ok(())
}
