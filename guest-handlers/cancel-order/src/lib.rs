//! Cancels an order that is still unpaid, and puts its items back in stock.

use duly::prelude::*;

#[handler]
fn cancel_order(job: Job) -> Result<()> {
    let order = job.text()?;
    let cancelled = sql::execute(
        "UPDATE orders SET status = 'cancelled' WHERE order_id = ? AND status = 'unpaid'",
        (order,),
    )?;
    if cancelled.rows_affected == 0 {
        return Ok(());
    }
    // Always in the same order, so that two jobs cannot deadlock.
    let items: Vec<(i64, i64)> = sql::all(
        "SELECT quantity, product_id FROM order_items WHERE order_id = ? ORDER BY product_id",
        (order,),
    )?;
    for item in items {
        sql::execute("UPDATE stock SET quantity = quantity + ? WHERE product_id = ?", item)?;
    }
    Ok(())
}
