//! The three SQL engines, the transaction that a handler cannot leave, and receipts.

mod codes;
mod commit;
mod connector;
mod database;
mod due;
mod durability;
mod error;
mod examine;
mod forbidden;
mod host_connection;
mod identity;
mod instant;
mod lexer;
mod mysql;
mod pool;
mod postgres;
mod readers;
mod receipts;
mod script;
mod session;
mod sqlite;
mod statement;
mod table;
mod transaction;
mod value;

pub use commit::Commit;
pub use database::Database;
pub use error::SqlError;
pub use examine::Examination;
pub use host_connection::HostConnection;
pub use instant::instant_as_text;
pub use receipts::{RETENTION, Receipt};
pub use table::Table;
pub use transaction::{ConnectionWait, Transaction};
pub use value::{KeepRows, QueryResult, Value};
