//! Writes an order that the web tier only queued, and opens the time in which it can be paid.

use duly::{prelude::*, sql::Decimal};
use serde::Deserialize;

#[derive(Deserialize)]
struct Order {
    #[serde(with = "loose")]
    order_id: String,
    name: String,
    price: Decimal,
    #[serde(default, with = "loose::optional")]
    date: Option<String>,
}

#[handler]
fn record_order(job: Job) -> Result<()> {
    let Order { order_id: id, name, price, date } = job.json()?;
    if !(1..=64).contains(&id.len()) || price.cents().is_none_or(|cents| cents < 0) {
        return Err(fatal("an order needs an id of at most 64 bytes, and a price in whole cents"));
    }
    let pay_within = config::duration_or("pay-within", "15m")?;
    // So that a payment in the last second wins.
    let grace = config::duration_or("grace", "30s")?;

    let inserted = sql::execute(
        "INSERT INTO orders (order_id, name, amount, status) VALUES (?, ?, ?, 'unpaid')",
        (&id, &name, &price),
    );
    match inserted {
        Err(error) if error.kind() == Some(ErrorKind::Constraint) => {
            // Ids are made from the clock, so they can collide.
            sql::rollback();
            let earlier: Option<(Option<String>, Decimal)> =
                sql::optional("SELECT name, amount FROM orders WHERE order_id = ?", (&id,))?;
            return match earlier {
                Some(earlier) if earlier == (Some(name), price) => Ok(()),
                Some(_) => Err(fatal(format!("a different order already has the id {id}"))),
                None => Err(fatal(error)),
            };
        }
        inserted => inserted?,
    };

    let page = format!("order:temp:list:{id}");
    redis::hset(&page, "order_id", &id)?;
    redis::hset(&page, "name", name)?;
    redis::hset(&page, "price", format!("{price:.2}"))?;
    redis::hset(&page, "date", date.unwrap_or_default())?;
    redis::expire(page, pay_within)?;
    jobs::new("cancel-order", &id).key(&id).after(pay_within + grace).enqueue().map(drop)
}
