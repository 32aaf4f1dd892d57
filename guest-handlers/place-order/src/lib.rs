//! Writes an order and takes its stock, all or nothing, and schedules its cancellation.

use duly::{prelude::*, sql::Decimal};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Order {
    #[serde(default, with = "loose::optional")]
    order_id: Option<String>,
    #[serde(with = "loose")]
    user_id: i64,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(with = "loose")]
    product_id: i64,
    #[serde(with = "loose")]
    quantity: std::num::NonZeroU32,
    price: Decimal,
}

#[handler]
fn place_order(job: Job) -> Result<Value> {
    let Order { order_id, user_id, mut items } = job.json()?;
    let order = order_id.filter(|id| !id.is_empty()).unwrap_or(job.id);
    // Always in the same order, so that two jobs cannot deadlock.
    items.sort_by_key(|item| item.product_id);
    if order.len() > 64 || items.windows(2).any(|pair| pair[0].product_id == pair[1].product_id) {
        return Err(fatal("an order's id is at most 64 bytes, and it names each product once"));
    }
    let amount =
        total(&items).ok_or_else(|| fatal("an order needs items, priced in whole cents"))?;
    let pay_within = config::duration_or("pay-within", "30m")?;
    let never = |error: Error| error.fatal_if(&[ErrorKind::Constraint]);

    sql::execute(
        "INSERT INTO orders (order_id, user_id, amount, status) VALUES (?, ?, ?, 'unpaid')",
        (&order, user_id, amount),
    )
    .map_err(never)?;
    for Item { product_id, quantity, price } in items {
        let quantity = quantity.get();
        let taken = sql::execute(
            "UPDATE stock SET quantity = quantity - ? WHERE product_id = ? AND quantity >= ?",
            (quantity, product_id, quantity),
        )
        .map_err(never)?;
        if taken.rows_affected == 0 {
            sql::rollback();
            return Ok(json!({ "status": "out-of-stock" }));
        }
        sql::execute(
            "INSERT INTO order_items (order_id, product_id, quantity, price) VALUES (?, ?, ?, ?)",
            (&order, product_id, quantity, price),
        )
        .map_err(never)?;
    }
    jobs::new("cancel-order", &order).key(&order).after(pay_within).enqueue()?;
    Ok(json!({ "status": "placed", "order_id": order }))
}

fn total(items: &[Item]) -> Option<Decimal> {
    let add = |sum: i64, item: &Item| {
        let price = item.price.cents().filter(|&cents| cents >= 0)?;
        sum.checked_add(price.checked_mul(item.quantity.get().into())?)
    };
    items.iter().try_fold(0, add).filter(|_| !items.is_empty()).map(Decimal::from_cents)
}
