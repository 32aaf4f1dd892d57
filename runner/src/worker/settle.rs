//! Jobs that may have committed already, so that their handler must not simply run again.

use bytes::Bytes;

use super::{backoff::Backoff, context::QueueContext};
use crate::{
    model::{Effects, Evidence, Failure, JobId},
    sql::SqlError,
    store::{self, FencedId},
    tenant::Tenant,
};

/// Learns from the receipt whether a job in doubt has committed, and returns its effects if so. If
/// not, no earlier attempt can commit any more, and the attempt has failed on this `evidence`.
///
/// The job stays running until the database answers. `None` if the runner stops first.
pub(super) async fn settle(
    context: &QueueContext,
    job: FencedId,
    mut evidence: Evidence,
) -> Option<Result<Effects, Evidence>> {
    let Some(database) = &context.tenant.database else { return Some(Err(evidence)) };
    let (tenant, queue) = context.names();
    let (mut backoff, mut is_marked, mut is_logged) = (Backoff::default(), false, false);
    loop {
        match database.settle(job.id, queue, job.fence).await {
            Ok(Some(effects)) => {
                return Some(
                    decode(&context.tenant, effects.into(), "its receipt").map_err(Into::into),
                );
            }
            Ok(None) => return Some(Err(evidence)),
            Err(SqlError::Refused(error) | SqlError::Suspect(error))
                if !std::mem::replace(&mut is_logged, true) =>
            {
                tracing::error!(%tenant, %queue, job = %job.id, %error, "cannot settle; trying again");
            }
            // What looked like a cut connection turns out to be an outage.
            Err(outage @ SqlError::Down(_)) if !evidence.faults.is_empty() => {
                evidence.faults = Vec::from_iter(outage.fault());
            }
            Err(_) => {}
        }
        is_marked = is_marked || store::claim::mark_in_doubt(&context.queue, job).await.is_ok();
        let pause = async { tokio::join!(database.until_up(), backoff.wait()) };
        context.stop.run_until_cancelled(pause).await?;
    }
}

/// Returns the effects that a blocked job has yet to apply, now that an operator has retried it.
pub(super) async fn resume(context: &QueueContext, id: JobId) -> Result<Effects, Failure> {
    let effects = store::claim::remaining_effects(&context.queue, id).await;
    decode(&context.tenant, effects.map_err(|_| Failure::Interrupted)?, "its record")
}

fn decode(tenant: &Tenant, effects: Bytes, place: &str) -> Result<Effects, Failure> {
    Effects::decode(effects, &tenant.keys(), &tenant.config.staging_limits()).map_err(|why| {
        Failure::Fatal(format!("the job committed, but the effects in {place} are refused: {why}"))
    })
}
