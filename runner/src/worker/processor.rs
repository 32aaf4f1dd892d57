//! Takes one claimed job to its ack: runs the attempt, settles it if need be, and has a failure judged.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::mpsc::UnboundedSender;

use super::{
    ack::Ack,
    attempt::{Attempt, AttemptError},
    breaker::Breaker,
    context::QueueContext,
    deployment::LoadedDeployment,
    lease::Lease,
    metrics::Timing,
    scheduler::{RunQueue, ThreadWait},
    settle::settle,
};
use crate::{
    fair::Permits,
    model::{Charge, Effects, Flags, Judgment, Level, LogLine, Next, Report, judge, time},
    store::{ClaimedJob, Completed, Failed},
};

/// How much of an error goes to the runner's log. The job's history has more.
const LOGGED_ERROR: usize = 500;

pub(super) struct Processor {
    pub context: Arc<QueueContext>,
    pub run_queue: Arc<RunQueue>,
    pub breaker: Breaker,
    pub acks: UnboundedSender<Ack>,
}

impl Processor {
    /// Processes the job on the guests' threads. It keeps the deployment that it was claimed under,
    /// so a deploy does not disturb it.
    pub fn spawn(
        self: &Arc<Self>,
        job: ClaimedJob,
        deployment: Arc<LoadedDeployment>,
        lease: Arc<Lease>,
        slot: Permits,
    ) {
        let (processor, thread_wait) = (self.clone(), Arc::<ThreadWait>::default());
        self.run_queue.spawn(thread_wait.clone(), async move {
            let attempt = Attempt {
                context: &processor.context,
                job: &job,
                version: deployment.version(job.version),
                policy: deployment.retry_policy(),
                lease: &lease,
                thread_wait: &thread_wait,
                called_out: Arc::default(),
            };
            processor.process(&attempt, deployment.is_canary(job.version), slot).await;
        });
    }

    async fn process(&self, attempt: &Attempt<'_>, on_canary: bool, slot: Permits) {
        let (start, mut slot, mut log) = (Instant::now(), Some(slot), Vec::new());
        let outcome = attempt.run(&mut log).await;
        self.copy_to_log(attempt, &log);

        let outcome = match outcome {
            Ok(effects) => Ok(effects),
            Err(AttemptError::Failed(evidence)) => Err(evidence),
            Err(AttemptError::InDoubt(evidence)) => {
                // Settling needs no instance, and lasts as long as the database is away.
                slot = None;
                let settled = Box::pin(settle(&self.context, attempt.fenced_id(), evidence)).await;
                // If the runner stops first, the lease runs out and another runner settles the job.
                let Some(settled) = settled else { return };
                settled
            }
        };
        let (job, policy) = (&attempt.job.record, attempt.policy);
        let mut outcome =
            outcome.map_err(|evidence| judge(&evidence, job, policy, on_canary, rand::random()));
        if let Some(version) = attempt.version {
            outcome = version.conclude(&self.context, job, outcome).await;
        }

        let timing = Timing { late: lateness(attempt, start), took: start.elapsed() };
        let outcome = match outcome {
            Ok(effects) => Ok(completed(attempt, effects, timing.took, log)),
            Err(judgment) => Err(self.failed(attempt, judgment, log)),
        };
        let _ = self.acks.send(Ack { outcome, timing, lease: attempt.lease.clone(), slot });
    }

    fn failed(&self, attempt: &Attempt, judgment: Judgment, log: Vec<LogLine>) -> Failed {
        let Judgment { next, mut error } = judgment;
        if let Next::Requeue { charge: Charge::Outage(server), .. } = next {
            self.breaker.trip(server);
        }
        if let Some((error, version)) = error.as_mut().zip(attempt.version) {
            version.settings.secrets.redact(error);
        }
        self.log_failure(attempt, next, error.as_deref());
        Failed { fenced_id: attempt.fenced_id(), next, report: report(attempt, error, log) }
    }

    fn log_failure(&self, attempt: &Attempt, next: Next, error: Option<&str>) {
        let (tenant, queue) = self.context.names();
        let (job, attempt) = (attempt.job.record.id, attempt.job.record.attempt());
        let cause = error.map(|error| &error[..error.floor_char_boundary(LOGGED_ERROR)]);
        match next {
            Next::Dead => tracing::error!(%tenant, %queue, %job, attempt, cause, "the job is dead"),
            Next::Requeue { charge: Charge::Attempt | Charge::Canary, .. } => {
                tracing::warn!(%tenant, %queue, %job, attempt, cause, "an attempt failed");
            }
            Next::Requeue { .. } => tracing::debug!(%tenant, %queue, %job, cause, "put back"),
        }
    }

    /// Copies the handler's lines to the runner's log, as fields so that they stay text.
    fn copy_to_log(&self, attempt: &Attempt, log: &[LogLine]) {
        let ((tenant, queue), job) = (self.context.names(), attempt.job.record.id);
        for LogLine { level, message: line } in log {
            match level {
                Level::Debug => tracing::debug!(target: "handler", %tenant, %queue, %job, line),
                Level::Info => tracing::info!(target: "handler", %tenant, %queue, %job, line),
                Level::Warn => tracing::warn!(target: "handler", %tenant, %queue, %job, line),
                Level::Error => tracing::error!(target: "handler", %tenant, %queue, %job, line),
            }
        }
    }
}

fn completed(attempt: &Attempt, effects: Effects, took: Duration, log: Vec<LogLine>) -> Completed {
    let secrets = attempt.version.map(|version| &version.settings.secrets);
    Completed {
        fenced_id: attempt.fenced_id(),
        version: attempt.job.version,
        took,
        holds_secret: secrets.is_none_or(|secrets| secrets.are_in(|| effects.quotable())),
        effects,
        report: report(attempt, None, log),
    }
}

/// The attempt's entry in the job's history. It is empty when there is no error and no log, so that
/// a plain job stores none.
fn report(attempt: &Attempt, error: Option<String>, log: Vec<LogLine>) -> Vec<u8> {
    if error.is_none() && log.is_empty() {
        return Vec::new();
    }
    let (ClaimedJob { record, version, .. }, at_ms) = (attempt.job, attempt.lease.claimed_ms);
    Report { attempt: record.attempt(), version: *version, at_ms, error, log }.encode()
}

/// How long after its due time the attempt started. A job that was taken over has no such time, nor
/// has an item of a sorted set whose score is a rank.
fn lateness(Attempt { job, lease, .. }: &Attempt, start: Instant) -> Option<Duration> {
    let at_claim = Duration::from_millis(lease.claimed_ms.saturating_sub(job.due_ms));
    (job.due_ms >= time::EARLIEST_MS && !job.record.flags.has(Flags::IN_DOUBT))
        .then(|| at_claim + (start - lease.claimed))
}
