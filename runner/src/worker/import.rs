//! The attempt of an import: the host's own job that moves a table's rows into a queue.

use std::time::Duration;

use tokio::time::timeout;

use super::attempt::{Attempt, Unfinished};
use crate::{
    model::{Effects, Failure},
    sources::table::Import,
    sql::Transaction,
};

const TIMEOUT: Duration = Duration::from_secs(10);

impl Attempt {
    /// An import that fails is not retried: it leaves its rows for the next one.
    pub fn forgive_import(&self, failure: Failure) -> Result<Effects, Failure> {
        match failure {
            Failure::Retry { .. } | Failure::Lost | Failure::Setback(_) if self.plan.is_imports => {
                Ok(Effects::default())
            }
            failure => Err(failure),
        }
    }

    pub async fn import(&self) -> Result<Effects, Unfinished> {
        let (tenant, queue) = (&self.context.tenant, &self.context.queue);
        let body = queue.body(&self.job.record).await.map_err(|_| Failure::HandBack)?;
        let Some(import) = Import::decode(body) else { return Ok(Effects::default()) };
        if !import.is_wanted(tenant).await.map_err(|_| Failure::HandBack)? {
            return Ok(Effects::default());
        }

        let mut transaction =
            Transaction::new(tenant.database.clone(), queue.name().clone(), TIMEOUT);
        let taken =
            timeout(TIMEOUT, import.take(tenant, &mut transaction, self.lease.claimed_ms)).await;
        let outcome = match taken {
            Ok(Ok(effects)) if effects.count() > 0 => self.commit(transaction, effects).await,
            unfruitful => {
                let _ = transaction.rollback().await;
                match unfruitful {
                    Ok(Ok(nothing)) => Ok(nothing),
                    Ok(Err(error)) => Err(self.blame(&error).await.into()),
                    Err(_) => Err(Failure::HandBack.into()),
                }
            }
        };
        match &outcome {
            Err(
                Unfinished::Failed(Failure::Retry { error, .. })
                | Unfinished::InDoubt(Failure::Retry { error, .. }),
            ) => import.report(tenant, Some(error)).await,
            Ok(_) => import.report(tenant, None).await,
            Err(_) => {}
        }
        outcome
    }
}
