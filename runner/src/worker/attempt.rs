//! One attempt, from its claim to its ack.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::time::{sleep, sleep_until, timeout};

use super::{
    Context, acks::Ack, cpu::Stalls, lease::Lease, loaded::Loaded, meter::Timing, plan::Plan,
    slots::Room,
};
use crate::{
    model::{
        Body, Charge, Effect, Effects, Failure, ImportError, Level, LogLine, Marks, Next, Report,
        time::{self, Span},
    },
    sandbox::{Contact, Job, Loan, Ran},
    sql::{Commit, Queueing, Receipt, SqlError, Transaction},
    store::{Claimed, Completed, Failed, Ticket},
};

const SILENCE: Duration = Duration::from_millis(100);
const INTERRUPTED_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Attempt {
    pub context: Arc<Context>,
    pub plan: Arc<Plan>,
    pub lease: Arc<Lease>,
    pub stalls: Arc<Stalls>,
    pub job: Claimed,
}

/// Why an attempt has no effects to apply.
pub(super) enum Unfinished {
    Failed(Failure),
    /// The runner is stopping, and could not learn whether the job committed.
    InDoubt,
}

impl From<Failure> for Unfinished {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Attempt {
    pub async fn run(self, slot: Room) {
        let (marks, start) = (self.job.record.marks, Instant::now());
        let mut log = Vec::new();
        // The rare paths are boxed, to keep the common attempt's future small.
        let outcome = match self.plan.version(self.job.version) {
            _ if marks.has(Marks::UNFINISHED) => Box::pin(self.resume()).await,
            _ if self.plan.is_imports => Box::pin(self.import()).await,
            _ if marks.has(Marks::IN_DOUBT) => Box::pin(self.settle(Failure::Lost)).await,
            Some(version) => self.execute(version, start, &mut log).await,
            None => Err(Failure::HandBack.into()),
        };
        self.relay(&log);
        let timing = Timing { late: self.lateness(start), took: start.elapsed() };
        let ending = match outcome {
            Ok(effects) => {
                let (ticket, version, took) = (self.ticket(), self.job.version, timing.took);
                Ok(Completed { ticket, version, took, effects, report: self.report(None, log) })
            }
            Err(Unfinished::Failed(failure)) => Err(self.failed(&failure, log)),
            Err(Unfinished::InDoubt) => return,
        };
        let _ = self.context.acks.send(Ack { ending, timing, lease: self.lease, slot });
    }

    /// Runs the handler, and commits if it succeeds.
    async fn execute(
        &self,
        version: &Loaded,
        start: Instant,
        log: &mut Vec<LogLine>,
    ) -> Result<Effects, Unfinished> {
        let Context { worker, tenant, queue, .. } = &*self.context;
        let (timeout, stalled) = (version.manifest.timeout(&tenant.config), self.stalls.total());

        let job = self.open().await?;
        let claimed = (self.lease.claimed_ms, self.lease.claimed);
        let loan = Loan::new(
            tenant.clone(),
            queue.clone(),
            self.ticket(),
            version.settings.clone(),
            claimed,
            timeout.0,
        );
        let stop = self.stopped((start, stalled), timeout, loan.transaction.queueing());
        let mut ran = version.handler.run(job, loan, version.venue(&tenant.config), stop).await;
        *log = std::mem::take(&mut ran.log);

        if let Err(failure) = self.classify(&mut ran).await {
            return Err(match Box::pin(ran.transaction.rollback()).await {
                // The statement that ran out of time was waiting for a server that is gone.
                Err(error @ (SqlError::Lost(_) | SqlError::Down(_))) => self.blame(&error).into(),
                _ => failure.into(),
            });
        }
        let Ran { transaction, mut effects, instance, .. } = ran;
        if !transaction.is_unused() {
            effects = Box::pin(self.commit(transaction, effects)).await?;
        }
        if let Some(instance) = instance {
            version.keep(instance, [&tenant.spares, &worker.spares]);
        }
        Ok(effects)
    }

    /// Whether the run counts as a success. If a server failed the handler, what the handler made
    /// of that is not held against the job.
    async fn classify(&self, ran: &mut Ran) -> Result<(), Failure> {
        match &mut ran.outcome {
            _ if ran.redis == Contact::Awaited && self.redis_is_silent().await => {
                Err(Failure::HandBack)
            }
            _ if ran.redis == Contact::Failed => {
                // Redis may be full rather than away, and then the next claim would come at once.
                Box::pin(sleep(INTERRUPTED_PAUSE)).await;
                Err(Failure::HandBack)
            }
            Ok(result) if result.is_empty() => Ok(()),
            Ok(result) => {
                let result = Effect::Result(std::mem::take(result).into());
                let limits = self.context.tenant.config.staging_limits();
                ran.effects.stage(&result, &limits).map_err(|error| Failure::retry(error.message))
            }
            Err(failure) => {
                Err(ran.transaction.mishap().map_or(failure.clone(), |mishap| self.blame(mishap)))
            }
        }
    }

    pub async fn commit(
        &self,
        transaction: Transaction,
        effects: Effects,
    ) -> Result<Effects, Unfinished> {
        let Ticket { id, fence } = self.ticket();
        let (queue, claimed_at) = (&self.context.queue, self.lease.claimed_at);
        let receipt = Receipt { id, queue: queue.name(), fence, effects: &effects, claimed_at };
        match transaction.commit(receipt).await {
            Commit::Done => Ok(effects),
            Commit::Failed(error) => Err(self.blame(&error).into()),
            Commit::InDoubt(error) => Box::pin(self.settle(self.blame(&error))).await,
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
            let error = ImportError::limit("the payload", "max-payload", limit);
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
        queueing: Arc<Queueing>,
    ) -> Failure {
        let deadline = || start + timeout.0 + queueing.total() + (self.stalls.total() - stalled);
        let timed_out = async {
            while Instant::now() < deadline() {
                sleep_until(deadline().into()).await;
            }
        };
        tokio::select! {
            () = timed_out => Failure::timed_out(timeout),
            () = self.lease.revoked(self.job.record.id) => Failure::HandBack,
        }
    }

    async fn redis_is_silent(&self) -> bool {
        let ping = self.context.tenant.store.redis().guests.ping();
        !matches!(Box::pin(timeout(SILENCE, ping)).await, Ok(Ok(())))
    }

    /// What an SQL error means for the job.
    pub fn blame(&self, error: &SqlError) -> Failure {
        match error {
            SqlError::Refused(_) => {
                Failure::retry(format!("the job's SQL did not commit: {error}"))
            }
            SqlError::Conflict(_) | SqlError::Lost(_) => Failure::Setback(error.to_string()),
            SqlError::Down(_) => {
                self.context.awaits_database.store(true, Relaxed);
                Failure::HandBack
            }
        }
    }

    fn failed(&self, failure: &Failure, log: Vec<LogLine>) -> Failed {
        let next = self.plan.retry_policy().next(&self.job.record, failure, rand::random());
        let next = if self.plan.is_canary(self.job.version) { next.on_canary() } else { next };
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
        Failed { ticket: self.ticket(), next, report: self.report(error, log) }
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
        let Claimed { due_ms, record, .. } = &self.job;
        let at_claim = Duration::from_millis(self.lease.claimed_ms.saturating_sub(*due_ms));
        (*due_ms >= time::EARLIEST_MS && !record.marks.has(Marks::IN_DOUBT))
            .then(|| at_claim + (start - self.lease.claimed))
    }

    fn number(&self) -> u32 {
        u32::from(self.job.record.attempts) + 1
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { id: self.job.record.id, fence: self.lease.fence }
    }
}
