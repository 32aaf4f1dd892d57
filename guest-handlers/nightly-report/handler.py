"""Mails the state of the shop. The payload is the report's title."""

from decimal import Decimal

from duly import Job, config, mail, sql

# In whole cents, because SQLite would add the amounts as floats.
ORDERS = """
    SELECT status, COUNT(*) AS orders, SUM(ROUND(amount * 100)) AS cents
    FROM orders GROUP BY status ORDER BY status
"""
BEST_SELLERS = """
    SELECT product_id, SUM(quantity) AS sold
    FROM order_items JOIN orders USING (order_id) WHERE status = 'paid'
    GROUP BY product_id ORDER BY sold DESC, product_id LIMIT 5
"""
LOW_STOCK = """
    SELECT product_id, quantity FROM stock WHERE quantity <= ?
    ORDER BY quantity, product_id LIMIT 50
"""


def handle(job: Job) -> str:
    to = [address.strip() for address in config.require("to").split(",")]
    sections = {
        "Orders": [
            f"{row['status']}: {row['orders']}, worth {Decimal(row['cents']) / 100:.2f}"
            for row in sql.all(ORDERS)
        ],
        "Best sellers": [
            f"product {row['product_id']}: {row['sold']} sold" for row in sql.all(BEST_SELLERS)
        ],
        "Low stock": [
            f"product {row['product_id']}: {row['quantity']} left"
            for row in sql.all(LOW_STOCK, config.parse("low-stock", int, 5))
        ],
    }
    report = "\n\n".join(
        "\n  ".join([title, *(lines or ["none"])]) for title, lines in sections.items()
    )
    # Dated by when it fell due, so that a late attempt still names the right night.
    mail.send(to, f"{job.text() or 'Shop report'} for {job.due:%Y-%m-%d}", report)
    return report
