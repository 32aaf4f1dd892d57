//! Turns a flash sale's winner into an unpaid order, which is cancelled unless it is paid in time.

use duly::prelude::*;

#[handler]
fn seckill_fulfil(job: Job) -> Result<&'static str> {
    let user: i64 = job.parse()?;
    let product: i64 = config::parse_or("product-id", 1)?;
    let pay_within = config::duration_or("pay-within", "30m")?;

    let order = format!("seckill-{product}-{user}");
    if sql::optional::<(i64,)>("SELECT 1 FROM orders WHERE order_id = ?", (&order,))?.is_some() {
        return Ok("already-ordered");
    }
    let taken = sql::execute(
        "UPDATE stock SET quantity = quantity - 1 WHERE product_id = ? AND quantity > 0",
        (product,),
    )?;
    if taken.rows_affected == 0 {
        log::warn(format!("user {user} won, but product {product} is out of stock"));
        return Ok("sold-out");
    }
    sql::execute(
        "INSERT INTO orders (order_id, user_id, status) VALUES (?, ?, 'unpaid')",
        (&order, user),
    )?;
    sql::execute(
        "INSERT INTO order_items (order_id, product_id, quantity) VALUES (?, ?, 1)",
        (&order, product),
    )?;
    jobs::new("cancel-order", &order).key(&order).after(pay_within).enqueue()?;
    Ok("ordered")
}
