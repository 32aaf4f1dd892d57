//! Jobs whose effects may exist already, so that the handler must not simply run again.

use bytes::Bytes;

use super::{Backoff, attempt::Attempt};
use crate::{
    model::{Effects, Failure, Server},
    sql::SqlError,
    store::FencedId,
};

impl Attempt {
    /// Learns from the receipt whether the job committed. If it did not, it never will under an
    /// older fence, and the attempt has failed with `otherwise`. Until the database answers, the job
    /// stays running. `None` if the runner stops first.
    pub async fn settle(&self, mut otherwise: Failure) -> Option<Result<Effects, Failure>> {
        let (tenant, queue) = (&self.context.tenant, self.context.queue.name());
        let Some(database) = &tenant.database else { return Some(Err(otherwise)) };
        let FencedId { id, fence } = self.fenced_id();
        let (mut backoff, mut marked, mut reported) = (Backoff::default(), false, false);
        loop {
            match database.settle(id, queue, fence).await {
                Ok(Some(effects)) => return Some(self.recover(effects.into(), "its receipt")),
                Ok(None) => return Some(Err(otherwise)),
                Err(SqlError::Refused(error) | SqlError::Suspect(error))
                    if !std::mem::replace(&mut reported, true) =>
                {
                    let tenant = &tenant.name;
                    tracing::error!(%tenant, %queue, job = %id, %error, "cannot settle; trying again");
                }
                Err(SqlError::Down(_)) if matches!(otherwise, Failure::Setback(_)) => {
                    otherwise = Failure::Outage(Server::Database);
                }
                Err(_) => {}
            }
            marked = marked || self.context.queue.doubt(self.fenced_id()).await.is_ok();
            let pause = async { tokio::join!(database.up(), backoff.wait()) };
            self.context.stop.run_until_cancelled(pause).await?;
        }
    }

    /// The job committed, and one of its effects was refused. It goes on from there.
    pub async fn resume(&self) -> Result<Effects, Failure> {
        let rest =
            self.context.queue.rest(self.job.record.id).await.map_err(|_| Failure::HandBack)?;
        self.recover(rest, "its record")
    }

    fn recover(&self, effects: Bytes, place: &str) -> Result<Effects, Failure> {
        let tenant = &self.context.tenant;
        Effects::decode(effects, &tenant.keys(), &tenant.config.staging_limits()).map_err(|why| {
            Failure::Fatal(format!(
                "the job committed, but the effects in {place} are refused: {why}"
            ))
        })
    }
}
