-- The tables that the example handlers use. They are the same on SQLite, MySQL and PostgreSQL.
CREATE TABLE stock (
    product_id BIGINT PRIMARY KEY,
    quantity INT NOT NULL
);

CREATE TABLE orders (
    order_id VARCHAR(64) PRIMARY KEY,
    user_id BIGINT,
    name VARCHAR(255),
    amount DECIMAL(10, 2) NOT NULL DEFAULT 0,
    status VARCHAR(16) NOT NULL -- unpaid, paid, cancelled or refund-due
);

CREATE TABLE order_items (
    order_id VARCHAR(64),
    product_id BIGINT,
    quantity INT NOT NULL,
    price DECIMAL(10, 2) NOT NULL DEFAULT 0,
    PRIMARY KEY (order_id, product_id)
);

CREATE TABLE messages (
    message_id BIGINT PRIMARY KEY,
    user_id BIGINT NOT NULL,
    content TEXT NOT NULL
);
