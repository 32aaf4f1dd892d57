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
    prefetch::{Line, PrefetchSize},
    scheduler::{self, RunQueue, ThreadWait},
    settle::{resume, settle},
};
use crate::{
    fair::Permits,
    gate::Gate,
    model::{
        Charge, Effects, Evidence, Failure, Flags, Judgment, Level, LogLine, Next, Report, judge,
        time,
    },
    store::{ClaimedJob, Completed, Failed},
};

/// How much of an error goes to the runner's log. The job's history has more.
const LOGGED_ERROR: usize = 500;

pub(super) struct Processor {
    pub context: Arc<QueueContext>,
    pub run_queue: Arc<RunQueue>,
    pub breaker: Breaker,
    pub prefetch: PrefetchSize,
    pub acks: UnboundedSender<Ack>,
}

impl Processor {
    /// Processes the job on the guests' threads, and then those that were prefetched with it. They keep
    /// the deployment that they were claimed under, so a deploy does not disturb them.
    pub fn spawn(
        self: &Arc<Self>,
        mut job: ClaimedJob,
        deployment: Arc<LoadedDeployment>,
        lease: Arc<Lease>,
        mut slot: Permits,
    ) {
        let (processor, thread_wait) = (self.clone(), Arc::<ThreadWait>::default());
        self.run_queue.spawn(thread_wait.clone(), async move {
            let Self { context, prefetch, acks, .. } = &*processor;
            let mut line = Line::behind(&mut job, prefetch);
            let (mut gate, mut now_ms) = (Gate::default(), lease.claimed_redis_ms);
            loop {
                let attempt = Attempt {
                    context,
                    job: &job,
                    version: deployment.version(job.version),
                    policy: deployment.retry_policy(),
                    lease: &lease,
                    now_ms,
                    gate: &gate,
                    thread_wait: &thread_wait,
                    called_out: Arc::default(),
                };
                let on_canary = deployment.is_canary(job.version);
                let Some(mut ack) = processor.process(&attempt, on_canary, slot).await else {
                    break;
                };
                let next =
                    (!context.stop.is_cancelled()).then(|| line.hand_over(&mut ack)).flatten();
                let _ = acks.send(ack);
                let Some(next) = next else { break };
                ((job, gate, slot), now_ms) = (next, lease.redis_now_ms());
                scheduler::yield_if_due().await;
            }
        });
    }

    /// `None` if the runner stops while the job is being settled. The lease then runs out, and another
    /// runner takes over.
    async fn process(&self, attempt: &Attempt<'_>, on_canary: bool, slot: Permits) -> Option<Ack> {
        let (start, mut slot, mut log) = (Instant::now(), Some(slot), Vec::new());
        let outcome = self.run_and_settle(attempt, &mut slot, &mut log).await?;

        let (job, policy) = (&attempt.job.record, attempt.policy);
        let judged =
            outcome.map_err(|evidence| judge(&evidence, job, policy, on_canary, rand::random()));
        // Only the built-in handler of table transfers does anything here: it never retries.
        let judged = match attempt.version {
            Some(version) => version.override_outcome(&self.context, job, judged).await,
            None => judged,
        };

        let timing = Timing { late: lateness(attempt, start), took: start.elapsed() };
        let outcome = match judged {
            Ok(effects) => Ok(completed(attempt, effects, timing.took, log)),
            Err(judgment) => Err(self.failed(attempt, judgment, log)),
        };
        // The slot goes along, so that the slots of a batch of acks are freed at once for one claim.
        let (lease, gate) = (attempt.lease.clone(), attempt.gate.clone());
        Some(Ack { outcome, timing, lease, gate, next: None, slot })
    }

    /// Returns the effects to apply, or the evidence of a failure. `None` if the runner stops first.
    async fn run_and_settle(
        &self,
        attempt: &Attempt<'_>,
        slot: &mut Option<Permits>,
        log: &mut Vec<LogLine>,
    ) -> Option<Result<Effects, Evidence>> {
        let (context, record) = (&*self.context, &attempt.job.record);
        // The rare paths are boxed, to keep the future of the common job small.
        let evidence = if record.flags.has(Flags::COMMITTED) {
            // An operator has retried a blocked job. Only its remaining effects are to be applied.
            return Some(Box::pin(resume(context, record.id)).await.map_err(Into::into));
        } else if record.flags.has(Flags::IN_DOUBT) {
            // The job was taken over from a lost runner. Only SQL leaves a receipt to look for.
            if attempt.version.is_some_and(|version| !version.can_run_sql()) {
                return Some(Err(Failure::Lost.into()));
            }
            Failure::Lost.into()
        } else {
            let outcome = attempt.run(log).await;
            // A prefetched job that Redis does not start has not run, so it leaves no line or failure.
            if (outcome.is_err() || !log.is_empty()) && !attempt.gate.opens().await {
                log.clear();
                return Some(Err(Failure::Interrupted.into()));
            }
            self.copy_to_log(attempt, log);
            match outcome {
                Ok(effects) => return Some(Ok(effects)),
                Err(AttemptError::Failed(evidence)) => return Some(Err(evidence)),
                Err(AttemptError::InDoubt(evidence)) => evidence,
            }
        };
        // Settling needs no instance, and lasts as long as the database is away.
        *slot = None;
        Box::pin(settle(context, attempt.fenced_id(), evidence)).await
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
        // If Redis refuses an effect, its error may quote it, and the script must then mask it.
        holds_secret: secrets.is_none_or(|secrets| secrets.are_in(|| effects.quotable())),
        effects,
        report: report(attempt, None, log),
        handover: None,
    }
}

/// The attempt's entry in the job's history. It is empty when there is no error and no log, so that
/// a plain job stores none.
fn report(attempt: &Attempt, error: Option<String>, log: Vec<LogLine>) -> Vec<u8> {
    if error.is_none() && log.is_empty() {
        return Vec::new();
    }
    let (ClaimedJob { record, version, .. }, at_ms) = (attempt.job, attempt.now_ms);
    Report { attempt: record.attempt(), version: *version, at_ms, error, log }.encode()
}

/// How long after its due time the attempt started. A job that was taken over has no such time, nor
/// has a sorted set's item whose score is too low to be a time.
fn lateness(Attempt { job, lease, .. }: &Attempt, start: Instant) -> Option<Duration> {
    let at_claim = Duration::from_millis(lease.claimed_redis_ms.saturating_sub(job.due_ms));
    (job.due_ms >= time::EARLIEST_MS && !job.record.flags.has(Flags::IN_DOUBT))
        .then(|| at_claim + (start - lease.claimed_instant))
}
