//! Whether a tenant's database is up. Only probes decide that it is back, never a handler's run.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};

use super::{
    Database,
    database::{STEP_TIMEOUT, with_timeout},
    error::{Result, SqlError},
    receipts,
};
use crate::model::Name;

/// How long the first probe may hold up a queue's claims.
const VET_WITHIN: Duration = Duration::from_secs(3);

impl Database {
    pub fn outage(&self) -> Option<String> {
        self.outage.borrow().as_ref().map(|outage| outage.cause.clone())
    }

    pub(super) fn check_outage(&self) -> Result<()> {
        self.outage.borrow().clone().map_or(Ok(()), |outage| Err(SqlError::Down(outage)))
    }

    /// Returns when jobs that can use SQL may first be claimed: not while the server refuses what a
    /// job needs. One that is only away holds nothing up, since the jobs may not need it.
    pub async fn vet(self: &Arc<Self>, queue: &Name) {
        let vet = async || {
            let (database, queue) = (self.clone(), queue.clone());
            let probe = tokio::spawn(async move {
                if database.probe(&queue, Instant::now()).await.is_ok() {
                    database.log_weaknesses().await;
                }
            });
            let _ = timeout(VET_WITHIN, probe).await;
            let mut outage = self.outage.subscribe();
            let _ = outage.wait_for(|now| !now.as_ref().is_some_and(|it| it.is_refusal)).await;
        };
        self.vetted.get_or_init(vet).await;
    }

    /// Returns at once, or when the outage is over.
    pub async fn up(&self) {
        let _ = self.outage.subscribe().wait_for(Option::is_none).await;
    }

    /// Starts an outage, if the error means one: says so once, and probes until it is over.
    pub(super) fn notice(self: &Arc<Self>, error: &SqlError) {
        let SqlError::Down(outage) = error else { return };
        if self.outage.send_replace(Some(outage.clone())).is_none() {
            let (tenant, cause) = (&self.tenant, &outage.cause);
            tracing::warn!(%tenant, cause, "the database is unavailable; its jobs wait for it");
            self.close_idle();
            tokio::spawn(Self::await_return(Arc::downgrade(self)));
        }
    }

    /// Finds out whether a job could commit, without running one. If not, that is an outage. A probe
    /// that began after `since` and succeeded answers for all who ask.
    pub async fn probe(self: &Arc<Self>, queue: &Name, since: Instant) -> Result<()> {
        let mut succeeded = self.probed.lock().await;
        self.check_outage()?;
        if succeeded.is_none_or(|began| began <= since) {
            let (_permit, began) = (self.member(queue).take(1).await, Instant::now());
            self.try_receipt().await.inspect_err(|error| self.notice(error))?;
            *succeeded = Some(began);
        }
        Ok(())
    }

    /// Writes a receipt on a new connection, and rolls it back. A connection from the pool would not
    /// make the table again, nor see a privilege that has been granted since it was opened.
    async fn try_receipt(self: &Arc<Self>) -> Result<()> {
        self.close_idle();
        let tried = async {
            let mut session = self.open(STEP_TIMEOUT).await?;
            with_timeout(receipts::try_write(&mut *session, &self.tenant)).await?;
            with_timeout(session.rollback()).await
        };
        tried.await.map_err(SqlError::into_outage)
    }

    async fn await_return(database: Weak<Self>) {
        let mut pause = Duration::from_millis(50);
        loop {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
            let Some(database) = database.upgrade() else { return };
            if let Err(SqlError::Down(outage)) = database.try_receipt().await {
                database.outage.send_replace(Some(outage));
            } else {
                tracing::info!(tenant = %database.tenant, "the database is back");
                database.outage.send_replace(None);
                return;
            }
        }
    }
}
