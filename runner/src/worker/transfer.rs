//! The built-in handler of table transfers, which `sources/table.rs` enqueues. It runs as a job so that
//! the commit protocol moves each row exactly once: the transaction deletes the rows, and the receipt
//! holds them as follow-ups.

use super::context::QueueContext;
use crate::{
    model::{Charge, Effects, Failure, Flags, Judgment, Next, Record, time::Span},
    sandbox::{AttemptContext, Execution, Job},
    sources::table::Transfer,
    store,
};

pub(super) const TIMEOUT: Span = Span::from_secs(10);

pub(super) async fn run(
    job: Job,
    mut context: AttemptContext,
    stop: impl Future<Output = Failure>,
) -> Execution {
    let returned = tokio::select! {
        returned = take_rows(&job, &mut context) => returned,
        // A slow database is no error of the source's, so the transfer is simply tried again.
        _ = stop => Err(Failure::Interrupted),
    };
    context.finish(returned.map(|()| Vec::new()), Vec::new())
}

async fn take_rows(job: &Job, context: &mut AttemptContext) -> Result<(), Failure> {
    let AttemptContext { tenant, transaction, calls, .. } = context;
    let Some(transfer) = Transfer::from_payload(&job.payload) else { return Ok(()) };
    if !transfer.is_wanted(tenant).await.map_err(|_| Failure::Interrupted)? {
        return Ok(());
    }
    match transfer.take(tenant, transaction, job.now_ms).await {
        // Another runner got the rows, and an empty transaction needs no receipt.
        Ok(effects) if effects.count() == 0 => drop(transaction.rollback().await),
        Ok(effects) => calls.effects = effects,
        // The commit then fails with this error.
        Err(error) => transaction.record_failure(&error),
    }
    Ok(())
}

/// A transfer that fails is not retried, since its rows stay in the table for the next one. Its error
/// becomes the source's, which `status` shows until a transfer succeeds.
pub(super) async fn override_outcome(
    context: &QueueContext,
    job: &Record,
    outcome: Result<Effects, Judgment>,
) -> Result<Effects, Judgment> {
    let (effects, error) = match outcome {
        Ok(effects) if effects.count() > 0 => (effects, None),
        // Neither an empty transfer nor the death of its runner says anything about the source.
        Ok(nothing) => return Ok(nothing),
        Err(Judgment { next: Next::Requeue { .. }, .. }) if job.flags.has(Flags::IN_DOUBT) => {
            return Ok(Effects::default());
        }
        Err(Judgment { next: Next::Requeue { charge: Charge::Attempt, .. }, error }) => {
            (Effects::default(), error)
        }
        Err(judgment) => return Err(judgment),
    };
    let body = store::claim::body(&context.queue, job).await;
    if let Some(transfer) = body.ok().and_then(Transfer::decode) {
        transfer.report(&context.tenant, error.as_deref()).await;
    }
    Ok(effects)
}
