//! Whether a tenant's database is up. Only probes decide that it is back, never a handler's run.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    Database,
    database::{PATIENCE, patiently},
    error::{Result, SqlError},
    receipts,
};
use crate::model::Name;

impl Database {
    pub fn outage(&self) -> Option<String> {
        self.outage.borrow().clone()
    }

    /// Returns at once, or when the outage is over.
    pub async fn up(&self) {
        let _ = self.outage.subscribe().wait_for(Option::is_none).await;
    }

    /// Starts an outage, if the error means one: says so once, and probes until it is over.
    pub(super) fn notice(self: &Arc<Self>, error: &SqlError) {
        let SqlError::Down(cause) = error else { return };
        if self.outage.send_replace(Some(cause.clone())).is_none() {
            let tenant = &self.tenant;
            tracing::warn!(%tenant, cause, "the database is unavailable; its jobs wait for it");
            self.close_idle();
            tokio::spawn(Self::await_return(Arc::downgrade(self)));
        }
    }

    /// Finds out whether a job could commit, without running one. If not, that is an outage. A probe
    /// that began after `since` and succeeded answers for all who ask.
    pub async fn probe(self: &Arc<Self>, queue: &Name, since: Instant) -> Result<()> {
        let mut succeeded = self.probed.lock().await;
        if let Some(cause) = self.outage() {
            return Err(SqlError::Down(cause));
        }
        if succeeded.is_none_or(|began| began <= since) {
            let (_permit, began) = (self.member(queue).take(1).await, Instant::now());
            self.try_receipt().await.inspect_err(|error| self.notice(error))?;
            *succeeded = Some(began);
        }
        Ok(())
    }

    /// Writes a receipt on a new connection, and rolls it back. A connection from the pool would not
    /// make the table again, nor see a privilege that has been granted since it was opened.
    async fn try_receipt(&self) -> Result<()> {
        self.close_idle();
        let tried = async {
            let mut session = self.open(PATIENCE).await?;
            patiently(receipts::try_write(&mut *session, &self.tenant)).await?;
            patiently(session.rollback()).await
        };
        tried.await.map_err(SqlError::into_outage)
    }

    async fn await_return(database: Weak<Self>) {
        let mut pause = Duration::from_millis(50);
        loop {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
            let Some(database) = database.upgrade() else { return };
            if let Err(SqlError::Down(cause)) = database.try_receipt().await {
                database.outage.send_replace(Some(cause));
            } else {
                tracing::info!(tenant = %database.tenant, "the database is back");
                database.outage.send_replace(None);
                return;
            }
        }
    }
}
