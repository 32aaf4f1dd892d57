//! One attempt at a job: runs its handler, and commits if the handler succeeds.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::time::{sleep, sleep_until, timeout};

use super::{context::QueueContext, lease::Lease, scheduler::ThreadWait, version::LoadedVersion};
use crate::{
    gate::Gate,
    model::{
        Body, Effects, Evidence, Failure, Fault, FaultKind, HostError, LogLine, RetryPolicy,
        TraceContext, time::Span,
    },
    sandbox::{AttemptContext, Job},
    sql::{Commit, ConnectionWait, Receipt, SqlError, Transaction},
    store::{self, ClaimedJob, FencedId},
};

/// How long an attempt may wait for a connection once its runner is stopping.
const CONNECTION_WAIT_WHILE_STOPPING: Duration = Duration::from_millis(250);
/// How long a prefetched job waits for its handover while it may hold an instance and a connection.
const HANDOVER_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct Attempt<'a> {
    pub context: &'a QueueContext,
    pub job: &'a ClaimedJob,
    /// `None` if this runner has not loaded the job's version, as for a job that it has taken over.
    pub version: Option<&'a LoadedVersion>,
    pub policy: RetryPolicy,
    pub lease: &'a Arc<Lease>,
    /// Redis's clock at the claim or, for a prefetched job, at its start.
    pub now_ms: u64,
    pub gate: &'a Gate,
    pub thread_wait: &'a ThreadWait,
    /// Set by the handler's first mail or HTTP request.
    pub called_out: Arc<AtomicBool>,
}

pub(super) enum AttemptError {
    /// Nothing was committed.
    Failed(Evidence),
    /// The job may have committed. The evidence counts only if settling shows that it has not.
    InDoubt(Evidence),
}

impl From<Failure> for AttemptError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.into())
    }
}

// The rare paths are boxed, to keep the future of the common attempt small.
impl Attempt<'_> {
    /// Returns the effects for the ack to apply, and leaves the handler's lines in `log`.
    pub async fn run(&self, log: &mut Vec<LogLine>) -> Result<Effects, AttemptError> {
        // After an outage, the handler does not run again until its server is known to be back.
        if let Some(server) = self.job.record.flags.awaited_server()
            && !self.context.backend.is_up_since(server, self.lease.claimed_instant).await
        {
            let faults = vec![Fault::new(server, FaultKind::Down)];
            return Err(AttemptError::Failed(Evidence { faults, ..Failure::Interrupted.into() }));
        }
        self.execute(self.version.ok_or(Failure::Interrupted)?, log).await
    }

    async fn execute(
        &self,
        version: &LoadedVersion,
        log: &mut Vec<LogLine>,
    ) -> Result<Effects, AttemptError> {
        let begun = (Instant::now(), self.thread_wait.total());
        let job = self.load_job(version).await?;
        let context = self.attempt_context(version, &job);
        let stop = self.must_stop(begun, version.timeout, context.transaction.connection_wait());

        let (mut execution, instance) = version.run(job, context, stop).await;
        *log = std::mem::take(&mut execution.log);
        // Neither a commit nor what a reused instance remembers can be taken back.
        if execution.outcome.is_ok()
            && (!execution.transaction.is_unused() || instance.is_some())
            && !self.is_running().await
        {
            execution.outcome = Err(Failure::Interrupted);
        }
        if let Err(failure) = execution.outcome.clone() {
            let faults = Box::pin(execution.abandon(&self.context.tenant)).await;
            return Err(AttemptError::Failed(self.investigate(failure, faults).await));
        }

        let effects = execution.calls.effects;
        if !execution.transaction.is_unused() {
            Box::pin(self.commit(execution.transaction, &effects)).await?;
        }
        version.keep_for_reuse(instance);
        Ok(effects)
    }

    /// Whether Redis has the job as running. A prefetched one waits a while to find out.
    async fn is_running(&self) -> bool {
        self.gate.is_open()
            || Box::pin(timeout(HANDOVER_WITHIN, self.gate.opens())).await == Ok(true)
    }

    /// Commits the handler's SQL together with the receipt, which holds the effects.
    async fn commit(
        &self,
        transaction: Transaction,
        effects: &Effects,
    ) -> Result<(), AttemptError> {
        let FencedId { id, fence } = self.fenced_id();
        let (queue, claimed_wall) = (self.context.queue.name(), self.lease.claimed_wall);
        // Only settling writes a row for a job that has not committed, and a failure follows that.
        let may_pipeline = !self.job.record.has_failed() && !self.called_out.load(Relaxed);
        let receipt = Receipt { id, queue, fence, effects, claimed_wall, may_pipeline };
        let evidence = async |error: SqlError| {
            let failure = Failure::retry(format!("the job's SQL did not commit: {error}"));
            self.investigate(failure, Vec::from_iter(error.fault())).await
        };
        match self.context.backend.commit(transaction, receipt).await {
            Commit::Done => Ok(()),
            Commit::Failed(error) => Err(AttemptError::Failed(evidence(error).await)),
            Commit::InDoubt(error) => Err(AttemptError::InDoubt(evidence(error).await)),
        }
    }

    /// Gathers the evidence on a failure, with a probe of the server that may be behind it.
    async fn investigate(&self, failure: Failure, faults: Vec<Fault>) -> Evidence {
        let mut evidence = Evidence { failure, faults, called_out: self.called_out.load(Relaxed) };
        if let Some(server) = evidence.server_to_probe()
            && !self.context.backend.is_up_since(server, Instant::now()).await
        {
            evidence.faults.push(Fault::new(server, FaultKind::Down));
        }
        evidence
    }

    /// The job as its handler sees it.
    async fn load_job(&self, version: &LoadedVersion) -> Result<Job, Failure> {
        let (record, queue) = (&self.job.record, &self.context.queue);
        let body = store::claim::body(queue, record).await.map_err(|_| Failure::Interrupted)?;
        let body = Body::decode(body)
            .map_err(|why| Failure::Fatal(format!("the stored job cannot be read: {why}")))?;
        // An enqueue refuses such a payload, but an item of a source can have any size.
        if body.payload.len() as u64 > version.max_payload.as_u64() {
            let error = HostError::limit("the payload", "max-payload", version.max_payload);
            return Err(Failure::Fatal(error.message));
        }
        Ok(Job::new(record, queue.name(), body, self.policy, self.now_ms))
    }

    fn attempt_context(&self, version: &LoadedVersion, job: &Job) -> AttemptContext {
        let QueueContext { tenant, queue, backend, .. } = self.context;
        let (database, timeout) = (tenant.database.clone(), version.timeout.0);
        AttemptContext {
            backend: backend.clone(),
            tenant: tenant.clone(),
            job: self.fenced_id(),
            gate: self.gate.clone(),
            settings: version.settings.clone(),
            claimed: (self.lease.claimed_redis_ms, self.lease.claimed_instant),
            trace_context: TraceContext::of(&job.metadata),
            transaction: Transaction::new(
                database,
                queue.name().clone(),
                timeout,
                self.gate.clone(),
            ),
            called_out: self.called_out.clone(),
            calls: Default::default(),
        }
    }

    /// Returns when the handler must be stopped, and why. Its waits for a handover, a connection or a
    /// thread do not count toward its timeout, or a backlog of quick jobs would all time out together.
    async fn must_stop(
        &self,
        (start, waited_before): (Instant, Duration),
        timeout: Span,
        connection_wait: Arc<ConnectionWait>,
    ) -> Failure {
        if !self.is_running().await {
            return Failure::Interrupted;
        }
        let running_since = self.gate.opened_at().unwrap_or(self.lease.claimed_instant);
        let start = start.max(running_since);
        let waited = || connection_wait.total() + (self.thread_wait.total() - waited_before);
        let timed_out = async {
            while Instant::now() < start + timeout.0 + waited() {
                sleep_until((start + timeout.0 + waited()).into()).await;
            }
        };
        // A stopping runner does not wait for those. It interrupts an attempt that is stuck without a
        // connection, unless that would repeat a mail or a request. Any other gets its timeout, and a
        // little more so that it ends as timed out and not as interrupted.
        let runner_stops = async {
            self.context.stop.cancelled().await;
            let end = Instant::now() + timeout.0 + 2 * CONNECTION_WAIT_WHILE_STOPPING;
            let is_stuck = || {
                connection_wait.current() >= CONNECTION_WAIT_WHILE_STOPPING
                    && !self.called_out.load(Relaxed)
            };
            while Instant::now() < end && !is_stuck() {
                sleep(CONNECTION_WAIT_WHILE_STOPPING / 4).await;
            }
        };
        tokio::select! {
            () = timed_out => Failure::timed_out(timeout),
            () = runner_stops => Failure::Interrupted,
            () = self.lease.revoked(self.job.record.id, running_since) => Failure::Interrupted,
        }
    }

    pub fn fenced_id(&self) -> FencedId {
        FencedId { id: self.job.record.id, fence: self.lease.fence }
    }
}
