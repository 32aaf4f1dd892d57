//! One attempt, from its claim to its ack.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::time::{sleep, sleep_until};

use super::{
    Context, acks::Ack, cpu::Stalls, lease::Lease, loaded::Loaded, meter::Timing, plan::Plan,
};
use crate::{
    fair::Permits,
    model::{
        Body, Charge, Circumstances, Effect, Effects, Failure, Flags, HostError, Level, LogLine,
        Next, Report,
        time::{self, Span},
    },
    sandbox::{Contact, Job, Loan, Ran},
    sql::{Commit, ConnectionWait, Receipt, Transaction},
    store::{ClaimedJob, Completed, Failed, FencedId},
};

/// How long an attempt may wait for a connection once its runner is stopping.
const QUEUEING_WHILE_STOPPING: Duration = Duration::from_millis(250);

pub(super) struct Attempt {
    pub context: Arc<Context>,
    pub plan: Arc<Plan>,
    pub lease: Arc<Lease>,
    pub stalls: Arc<Stalls>,
    /// It has sent mail or an HTTP request.
    pub called_out: Arc<AtomicBool>,
    pub job: ClaimedJob,
}

/// Why an attempt has no effects to apply.
pub(super) enum Unfinished {
    Failed(Failure),
    /// It may have committed. If settling shows that it has not, this is how it failed.
    InDoubt(Failure),
}

impl From<Failure> for Unfinished {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Attempt {
    pub async fn run(self, slot: Permits) {
        let (flags, start) = (self.job.record.flags, Instant::now());
        let (mut slot, mut log) = (Some(slot), Vec::new());
        // The rare paths are boxed, to keep the common attempt's future small.
        let outcome = match self.plan.version(self.job.version) {
            _ if flags.has(Flags::COMMITTED) => Box::pin(self.resume()).await.map_err(Into::into),
            // A handler that cannot run SQL has left no receipt to look for.
            Some(lost) if flags.has(Flags::IN_DOUBT) && !lost.handler.imports("sql") => {
                Err(Failure::Lost.into())
            }
            _ if flags.has(Flags::IN_DOUBT) => Err(Unfinished::InDoubt(Failure::Lost)),
            _ if self.plan.is_imports => Box::pin(self.import()).await,
            Some(version) => self.execute(version, &mut log).await,
            None => Err(Failure::HandBack.into()),
        };
        self.relay(&log);
        let outcome = match outcome {
            Ok(effects) => Ok(effects),
            Err(Unfinished::Failed(failure)) => Err(failure),
            Err(Unfinished::InDoubt(otherwise)) => {
                // Settling needs no instance, and lasts as long as the database is away.
                slot = None;
                let Some(settled) = Box::pin(self.settle(otherwise)).await else { return };
                settled
            }
        };
        let timing = Timing { late: self.lateness(start), took: start.elapsed() };
        let ending = match outcome.or_else(|failure| self.forgive_import(failure)) {
            Ok(effects) => {
                let (fenced_id, version, took) = (self.fenced_id(), self.job.version, timing.took);
                let secrets = self.plan.version(version).map(|loaded| &loaded.settings.secrets);
                let holds_secret = secrets.is_none_or(|it| it.are_in(|| effects.quotable()));
                let report = self.report(None, log);
                Ok(Completed { fenced_id, version, took, effects, holds_secret, report })
            }
            Err(failure) => Err(self.failed(&failure, log)),
        };
        let _ = self.context.acks.send(Ack { ending, timing, lease: self.lease, slot });
    }

    /// Runs the handler, and commits if it succeeds.
    async fn execute(
        &self,
        version: &Loaded,
        log: &mut Vec<LogLine>,
    ) -> Result<Effects, Unfinished> {
        let Context { tenant, queue, .. } = &*self.context;
        if let Some(server) = self.job.record.flags.awaited() {
            Box::pin(self.probe(server, self.lease.claimed)).await?;
        }
        let (timeout, begun) =
            (version.manifest.timeout(&tenant.config), (Instant::now(), self.stalls.total()));

        let job = self.open().await?;
        let claimed = (self.lease.claimed_ms, self.lease.claimed);
        let mut loan = Loan::new(
            tenant.clone(),
            queue.clone(),
            self.fenced_id(),
            version.settings.clone(),
            claimed,
            timeout.0,
        );
        loan.called_out = self.called_out.clone();
        let stop = self.stopped(begun, timeout, loan.transaction.connection_wait());
        let mut ran = version.handler.run(job, loan, version.venue(&tenant.config), stop).await;
        *log = std::mem::take(&mut ran.log);

        if let Err(failure) = self.stage_result(&mut ran) {
            return Err(Box::pin(self.blame_run(ran, failure)).await.into());
        }
        let Ran { transaction, mut effects, instance, .. } = ran;
        if !transaction.is_unused() {
            effects = Box::pin(self.commit(transaction, effects)).await?;
        }
        if let Some((spares, instance)) = version.spares.as_ref().zip(instance) {
            spares.keep(instance);
        }
        Ok(effects)
    }

    /// Fails unless the run counts as a success, which one that Redis has let down never does.
    fn stage_result(&self, ran: &mut Ran) -> Result<(), Failure> {
        match &mut ran.outcome {
            Err(failure) => Err(failure.clone()),
            Ok(_) if ran.redis == Contact::Failed => Err(Failure::HandBack),
            Ok(result) if result.is_empty() => Ok(()),
            Ok(result) => {
                let result = Effect::Result(std::mem::take(result).into());
                let limits = self.context.tenant.config.staging_limits();
                ran.effects.stage(&result, &limits).map_err(|error| Failure::retry(error.message))
            }
        }
    }

    pub async fn commit(
        &self,
        transaction: Transaction,
        effects: Effects,
    ) -> Result<Effects, Unfinished> {
        let FencedId { id, fence } = self.fenced_id();
        let (queue, claimed_at) = (&self.context.queue, self.lease.claimed_at);
        let receipt = Receipt { id, queue: queue.name(), fence, effects: &effects, claimed_at };
        match transaction.commit(receipt).await {
            Commit::Done => Ok(effects),
            Commit::Failed(error) => Err(Box::pin(self.blame(&error)).await.into()),
            Commit::InDoubt(error) => Err(Unfinished::InDoubt(Box::pin(self.blame(&error)).await)),
        }
    }

    /// The job as its handler sees it.
    async fn open(&self) -> Result<Job, Failure> {
        let (record, queue) = (&self.job.record, &self.context.queue);
        let body = queue.body(record).await.map_err(|_| Failure::HandBack)?;
        let body = Body::decode(body)
            .map_err(|why| Failure::Fatal(format!("the stored job cannot be read: {why}")))?;
        // Only a source can bring one this large.
        let limit = self.context.tenant.config.max_payload;
        if body.payload.len() as u64 > limit.as_u64() {
            let error = HostError::limit("the payload", "max-payload", limit);
            return Err(Failure::Fatal(error.message));
        }
        Ok(Job::new(record, queue.name(), body, self.plan.retry_policy(), self.lease.claimed_ms))
    }

    /// Returns when the guest must stop. Its wait for a connection or a thread does not count, or a
    /// backlog of jobs that each fit their timeout would all run out of it together.
    async fn stopped(
        &self,
        (start, stalled): (Instant, Duration),
        timeout: Span,
        connection_wait: Arc<ConnectionWait>,
    ) -> Failure {
        let deadline =
            || start + timeout.0 + connection_wait.total() + (self.stalls.total() - stalled);
        let timed_out = async {
            while Instant::now() < deadline() {
                sleep_until(deadline().into()).await;
            }
        };
        // Those waits must not keep a stopping runner either. An attempt that has called out is
        // given its whole timeout, since handing it back repeats the call.
        let runner_stops = async {
            self.context.stop.cancelled().await;
            let end = Instant::now() + timeout.0 + 2 * QUEUEING_WHILE_STOPPING;
            let is_stuck = || {
                connection_wait.current() >= QUEUEING_WHILE_STOPPING
                    && !self.called_out.load(Relaxed)
            };
            while Instant::now() < end && !is_stuck() {
                sleep(QUEUEING_WHILE_STOPPING / 4).await;
            }
        };
        tokio::select! {
            () = timed_out => Failure::timed_out(timeout),
            () = runner_stops => Failure::HandBack,
            () = self.lease.revoked(self.job.record.id) => Failure::HandBack,
        }
    }

    fn failed(&self, failure: &Failure, log: Vec<LogLine>) -> Failed {
        let circumstances = Circumstances {
            called_out: self.called_out.load(Relaxed),
            on_canary: self.plan.is_canary(self.job.version),
            jitter: rand::random(),
        };
        let next = self.plan.retry_policy().next(&self.job.record, failure, circumstances);
        if let Failure::Outage(server) = failure {
            self.context.gate.close(*server);
        }
        let mut error = failure.describe();
        if let (Some(error), Some(version)) = (&mut error, self.plan.version(self.job.version)) {
            version.redact_text(error);
        }
        let (tenant, queue) = (&self.context.tenant.name, self.context.queue.name());
        let (job, attempt) = (self.job.record.id, self.number());
        let cause = error.as_deref().map(|error| &error[..error.floor_char_boundary(500)]);
        match next {
            Next::Bury => tracing::error!(%tenant, %queue, %job, attempt, cause, "the job is dead"),
            Next::Requeue { charge: Charge::Attempt | Charge::Canary, .. } => {
                tracing::warn!(%tenant, %queue, %job, attempt, cause, "an attempt failed");
            }
            Next::Requeue { .. } => tracing::debug!(%tenant, %queue, %job, cause, "put back"),
        }
        Failed { fenced_id: self.fenced_id(), next, report: self.report(error, log) }
    }

    /// Nothing, if there is nothing to say.
    fn report(&self, error: Option<String>, log: Vec<LogLine>) -> Vec<u8> {
        if error.is_none() && log.is_empty() {
            return Vec::new();
        }
        let (attempt, version, at_ms) = (self.number(), self.job.version, self.lease.claimed_ms);
        Report { attempt, version, at_ms, error, log }.encode()
    }

    /// Copies the handler's lines to the runner's log, as fields so that they stay text.
    fn relay(&self, log: &[LogLine]) {
        let (tenant, queue, job) =
            (&self.context.tenant.name, self.context.queue.name(), self.job.record.id);
        for LogLine { level, message: line } in log {
            match level {
                Level::Debug => tracing::debug!(target: "handler", %tenant, %queue, %job, line),
                Level::Info => tracing::info!(target: "handler", %tenant, %queue, %job, line),
                Level::Warn => tracing::warn!(target: "handler", %tenant, %queue, %job, line),
                Level::Error => tracing::error!(target: "handler", %tenant, %queue, %job, line),
            }
        }
    }

    fn lateness(&self, start: Instant) -> Option<Duration> {
        let ClaimedJob { due_ms, record, .. } = &self.job;
        let at_claim = Duration::from_millis(self.lease.claimed_ms.saturating_sub(*due_ms));
        (*due_ms >= time::EARLIEST_MS && !record.flags.has(Flags::IN_DOUBT))
            .then(|| at_claim + (start - self.lease.claimed))
    }

    fn number(&self) -> u32 {
        u32::from(self.job.record.attempts) + 1
    }

    pub fn fenced_id(&self) -> FencedId {
        FencedId { id: self.job.record.id, fence: self.lease.fence }
    }
}
