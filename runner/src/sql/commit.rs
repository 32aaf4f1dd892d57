//! The ways in which an attempt's SQL is committed with its receipt. `docs/architecture.md` says why
//! each is safe.

use std::{sync::Arc, time::Duration};

use super::{
    database::Database,
    error::SqlError,
    pool::Connection,
    receipts::{self, Receipt},
    session::{Pipelined, with_timeout},
};
use crate::model::{ErrorKind, HostError};

pub enum Commit {
    Done,
    /// Nothing was committed.
    Failed(SqlError),
    /// This attempt or an earlier one may have committed. Only settling can tell.
    InDoubt(SqlError),
}

/// Commits an open transaction, with the receipt as its last statement.
pub(super) async fn with_receipt(
    mut connection: Connection,
    database: &Arc<Database>,
    receipt: &Receipt<'_>,
) -> Commit {
    if receipt.is_pipelined() {
        let insert = receipts::insert(&*connection.session);
        match connection.insert_and_commit(&insert, &receipt.row(&database.tenant)).await {
            Some(Pipelined::Committed) => {
                connection.return_to_pool();
                return Commit::Done;
            }
            Some(Pipelined::Shared(committed)) => {
                connection.return_to_pool();
                let lost = |_| Err(SqlError::Lost("the shared transaction was dropped".into()));
                return committed
                    .await
                    .unwrap_or_else(lost)
                    .map_or_else(Commit::InDoubt, |()| Commit::Done);
            }
            Some(Pipelined::InsertRefused(error)) => {
                connection.rollback().await;
                return if receipts::is_duplicate(&error) {
                    receipt_taken()
                } else {
                    refused(error, database)
                };
            }
            Some(Pipelined::Unknown(error)) => return Commit::InDoubt(error),
            None => {}
        }
    }
    match with_timeout(receipts::write(&mut *connection.session, &database.tenant, receipt)).await {
        Ok(true) if receipt.is_too_old() => {
            Commit::Failed(SqlError::Lost("the attempt outlived its receipts".into()))
        }
        Ok(true) => connection.commit().await.map_or_else(Commit::InDoubt, |()| Commit::Done),
        Ok(false) => {
            connection.rollback().await;
            receipt_taken()
        }
        Err(error) => refused(error, database),
    }
}

/// Ends an attempt that only read. It has nothing to commit, but if Redis was restored from a backup,
/// an earlier run of the job may have committed although Redis does not say so.
pub(super) async fn after_reads(
    database: &Arc<Database>,
    receipt: &Receipt<'_>,
    timeout: Duration,
) -> Commit {
    match database.has_committed(receipt.id, receipt.queue, timeout).await {
        Ok(false) => Commit::Done,
        Ok(true) => receipt_taken(),
        Err(error) => refused(error, database),
    }
}

fn receipt_taken() -> Commit {
    Commit::InDoubt(SqlError::Lost("another attempt holds the receipt".into()))
}

/// For an error of the receipt's own statement.
fn refused(error: SqlError, database: &Arc<Database>) -> Commit {
    database.record_if_outage(&error);
    Commit::Failed(match error {
        // The staged effects exceed the server's size limit for one statement.
        SqlError::Refused(error) if error.kind == ErrorKind::Limit => {
            let message = format!("the job's staged effects do not fit its receipt: {error}");
            HostError { message, ..error }.into()
        }
        SqlError::Refused(error) | SqlError::Suspect(error) => SqlError::Receipt(error),
        other => other,
    })
}
