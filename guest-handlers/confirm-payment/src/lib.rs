//! Marks an order paid or, if it was cancelled first, due for a refund.

use duly::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
struct Payment {
    #[serde(with = "loose")]
    order_id: String,
}

#[handler]
fn confirm_payment(job: Job) -> Result<()> {
    let Payment { order_id: order } = job.json()?;
    // Read first: an order that arrived between the two updates below would be missed by both.
    let (user,): (Option<i64>,) =
        sql::optional("SELECT user_id FROM orders WHERE order_id = ?", (&order,))?
            .ok_or_else(|| retry(format!("order {order} is not there yet")))?;
    // cancel-order updates the same row on the same condition, so only one of the two wins.
    let change = |from: &str, to: &str| {
        sql::execute(
            "UPDATE orders SET status = ? WHERE order_id = ? AND status = ?",
            (to, &order, from),
        )
        .map(|changes| changes.rows_affected > 0)
    };

    if change("unpaid", "paid")? {
        jobs::cancel("cancel-order", &order)?;
        redis::zrem("order:delay", &order)?;
        if let Some(user) = user {
            redis::rpush(format!("user:{user}:messages"), format!("Order {order} is paid."))?;
        }
    } else if change("cancelled", "refund-due")? {
        redis::rpush("order:refund:list", &order)?;
    }
    Ok(())
}
