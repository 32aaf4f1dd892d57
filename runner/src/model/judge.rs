//! Whose fault a failure was, and what it costs the job. Nothing else decides either.

use std::time::Duration;

use super::{Due, Failure, Fault, FaultKind, Record, Server};

const MAX_BACKOFF: Duration = Duration::from_secs(3600);
/// After this many transient failures in a row the job is their likely cause, so the next uses an
/// attempt.
const FREE_TRANSIENT_FAILURES: u8 = 25;
/// Each transient failure widens the random delay by this, so that deadlocked jobs drift apart.
const TRANSIENT_DELAY_STEP: Duration = Duration::from_millis(10);

/// All that an attempt has learned about its failure.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub failure: Failure,
    pub faults: Vec<Fault>,
    /// The attempt sent mail or an HTTP request, which the next one will send again.
    pub called_out: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub attempts: u16,
    pub backoff: Duration,
}

/// What follows a failed attempt, as [`judge`] decides it.
#[derive(Debug, PartialEq, Eq)]
pub struct Judgment {
    pub next: Next,
    /// The text for the job's history. An outage or an interruption leaves none.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The job is requeued. With no delay, it returns to its original position.
    Requeue { delay: Duration, charge: Charge },
    /// The job becomes a dead letter.
    Dead,
}

/// What a failure is counted against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    /// One of the job's attempts is used up.
    Attempt,
    /// The job's allowance of transient failures, which use no attempt.
    Transient,
    /// The canary. The job runs on the active version next.
    Canary,
    /// The server. The job does not run again until a probe of that server succeeds.
    Outage(Server),
    Nothing,
}

/// Decides what follows a failed attempt of `job`. `jitter` is a random number in `0..1`.
pub fn judge(
    evidence: &Evidence,
    job: &Record,
    policy: RetryPolicy,
    on_canary: bool,
    jitter: f64,
) -> Judgment {
    // A server's fault takes precedence: whatever the handler did in response is not held against the
    // job. A lost attempt always counts, so that a job which kills its runner runs out of attempts.
    let fault = evidence.deciding_fault().filter(|_| evidence.failure != Failure::Lost);
    let failure = match fault {
        None | Some(Fault { kind: FaultKind::Ambiguous, .. }) => &evidence.failure,
        Some(Fault { kind: FaultKind::Down, server, .. }) => {
            return Judgment {
                next: requeue(Duration::ZERO, Charge::Outage(*server)),
                error: None,
            };
        }
        // The other kinds are transient: a cut connection, a failed request, or contention.
        Some(transient) if evidence.may_repeat_for_free(job) => {
            let window = TRANSIENT_DELAY_STEP * (u32::from(job.transient_failures) + 1);
            let next = requeue(window.mul_f64(jitter), Charge::Transient);
            return Judgment { next, error: Some(transient.message.clone()) };
        }
        Some(transient) => &Failure::retry(&transient.message),
    };

    let backoff = policy.backoff(job.attempts, jitter);
    let next = match failure {
        Failure::Interrupted => requeue(Duration::ZERO, Charge::Nothing),
        Failure::Snooze { after, .. } => {
            requeue(after.unwrap_or(backoff).max(Duration::from_millis(1)), Charge::Nothing)
        }
        _ if on_canary => requeue(Duration::ZERO, Charge::Canary),
        Failure::Fatal(_) => Next::Dead,
        _ if job.attempts.saturating_add(1) >= policy.attempts => Next::Dead,
        // A first loss says nothing about the job. After more, backoff spreads the jobs of one batch
        // apart, so that a job which kills runners stops costing its batch-mates their attempts.
        Failure::Lost if job.attempts == 0 => requeue(Duration::ZERO, Charge::Attempt),
        Failure::Lost => requeue(backoff, Charge::Attempt),
        Failure::Retry { after, .. } => requeue(after.unwrap_or(backoff), Charge::Attempt),
    };
    Judgment { next, error: failure.describe() }
}

fn requeue(delay: Duration, charge: Charge) -> Next {
    Next::Requeue { delay: delay.min(Duration::from_millis(Due::MAX_DELAY_MS)), charge }
}

impl Evidence {
    /// The server to probe before judging. One attempt's fault does not prove an outage, since the
    /// job may be what breaks its connection. If the probe fails, add a [`FaultKind::Down`].
    pub fn server_to_probe(&self) -> Option<Server> {
        let fault = self.deciding_fault()?;
        match fault.kind {
            FaultKind::Down | FaultKind::Contended => None,
            // With no mail or request to repeat, the next attempt can serve as the probe.
            FaultKind::Disconnected if !self.called_out => None,
            FaultKind::Disconnected | FaultKind::RequestFailed | FaultKind::Ambiguous => {
                Some(fault.server)
            }
        }
    }

    /// The gravest fault of the first server that has any. Redis comes first, because a handler that
    /// Redis has failed may have done anything afterwards.
    pub fn deciding_fault(&self) -> Option<&Fault> {
        self.faults.iter().min_by_key(|fault| (fault.server, fault.kind))
    }

    /// Whether a transient failure may be retried without using an attempt. A retry repeats the
    /// attempt's mail and HTTP requests, so a job that has sent any gets only one free retry.
    fn may_repeat_for_free(&self, job: &Record) -> bool {
        match self.called_out {
            true => (job.attempts, job.transient_failures) == (0, 0),
            false => job.transient_failures < FREE_TRANSIENT_FAILURES,
        }
    }
}

impl From<Failure> for Evidence {
    fn from(failure: Failure) -> Self {
        Self { failure, faults: Vec::new(), called_out: false }
    }
}

impl RetryPolicy {
    /// The delay doubles with each failure, and jitter adds up to a quarter. It stops growing at an
    /// hour.
    fn backoff(&self, earlier_failures: u16, jitter: f64) -> Duration {
        let ceiling = MAX_BACKOFF.max(self.backoff);
        let doubled = self.backoff.saturating_mul(2u32.saturating_pow(earlier_failures.into()));
        doubled.min(ceiling).mul_f64(1.0 + jitter / 4.0).min(ceiling)
    }
}

#[cfg(test)]
mod tests {
    use super::{Charge::*, FaultKind::*, Server::*, *};
    use crate::model::JobId;

    const POLICY: RetryPolicy = RetryPolicy { attempts: 20, backoff: Duration::from_secs(1) };

    fn after(seconds: u64, charge: Charge) -> Next {
        Next::Requeue { delay: Duration::from_secs(seconds), charge }
    }

    fn evidence(failure: &Failure, faults: &[(Server, FaultKind)], called_out: bool) -> Evidence {
        let faults = faults.iter().map(|&(server, kind)| Fault::new(server, kind)).collect();
        Evidence { failure: failure.clone(), faults, called_out }
    }

    #[test]
    #[rustfmt::skip]
    fn what_each_failure_costs() {
        let (retry, fatal) = (&Failure::retry("x"), &Failure::Fatal("x".into()));
        let snooze = &Failure::Snooze { reason: "x".into(), after: Some(Duration::from_secs(5)) };
        let soon = &Failure::Retry { error: "x".into(), after: Some(Duration::from_secs(7)) };
        let (lost, interrupted) = (&Failure::Lost, &Failure::Interrupted);
        let none: &[_] = &[];
        let deadlock: &[_] = &[(Database, Contended)];

        // The job's attempts and transient failures so far; how this attempt failed; the servers'
        // faults; what else holds; and what follows.
        for (attempts, transient_failures, failure, faults, also, expected) in [
            (0,  0,  retry,       none,     "",           after(1, Attempt)),
            (3,  0,  retry,       none,     "",           after(8, Attempt)),
            (3,  0,  soon,        none,     "",           after(7, Attempt)),
            (18, 0,  retry,       none,     "",           after(3600, Attempt)),
            (19, 0,  retry,       none,     "",           Next::Dead),
            (0,  0,  fatal,       none,     "",           Next::Dead),
            (0,  0,  lost,        none,     "",           after(0, Attempt)),
            (1,  0,  lost,        none,     "",           after(2, Attempt)),
            (19, 0,  lost,        none,     "",           Next::Dead),
            (19, 0,  snooze,      none,     "",           after(5, Nothing)),
            (19, 0,  interrupted, none,     "",           after(0, Nothing)),

            (19, 24, retry,       deadlock, "",           after(0, Transient)),
            (19, 0,  fatal,       deadlock, "",           after(0, Transient)),
            (0,  25, soon,        deadlock, "",           after(1, Attempt)),
            (19, 25, retry,       deadlock, "",           Next::Dead),
            (0,  0,  retry,       deadlock, "called out", after(0, Transient)),
            (0,  1,  retry,       deadlock, "called out", after(1, Attempt)),
            (1,  0,  retry,       deadlock, "called out", after(2, Attempt)),

            (19, 0,  retry,       none,     "canary",     after(0, Canary)),
            (0,  0,  fatal,       none,     "canary",     after(0, Canary)),
            (0,  0,  snooze,      none,     "canary",     after(5, Nothing)),
            (0,  0,  retry,       deadlock, "canary",     after(0, Transient)),

            (19, 25, retry, &[(Redis, Down)],                       "called out", after(0, Outage(Redis))),
            (0,  0,  retry, &[(Database, Disconnected)],            "", after(0, Transient)),
            (0,  0,  retry, &[(Relay, Ambiguous)],                    "", after(1, Attempt)),
            (0,  0,  fatal, &[(Database, Ambiguous)],                 "", Next::Dead),
            (0,  0,  fatal, &[(Database, Ambiguous), (Database, Down)], "", after(0, Outage(Database))),
            (0,  0,  retry, &[(Database, Down), (Redis, RequestFailed)], "", after(0, Transient)),
            (0,  0,  lost,  &[(Database, Down)],                    "", after(0, Attempt)),
        ] {
            let job = Record { attempts, transient_failures, ..Record::new(JobId::random(0, 0)) };
            let evidence = evidence(failure, faults, also == "called out");
            let judgment = judge(&evidence, &job, POLICY, also == "canary", 0.0);
            assert_eq!(judgment.next, expected, "{evidence:?} after {attempts} and {transient_failures}");
        }
    }

    #[test]
    fn what_is_probed_and_what_the_history_says() {
        let (own, servers) = (Some("own"), Some("the database could not serve the attempt"));
        for (kind, called_out, is_probed, error) in [
            (Down, true, false, None),
            (Disconnected, false, false, servers),
            (Disconnected, true, true, servers),
            (RequestFailed, false, true, servers),
            (Contended, true, false, servers),
            (Ambiguous, false, true, own),
        ] {
            let evidence = evidence(&Failure::retry("own"), &[(Database, kind)], called_out);
            let judgment = judge(&evidence, &Record::new(JobId::random(0, 0)), POLICY, false, 0.0);
            assert_eq!(evidence.server_to_probe(), is_probed.then_some(Database), "{evidence:?}");
            assert_eq!(judgment.error.as_deref(), error, "{evidence:?}");
        }
    }

    #[test]
    fn jitter_adds_up_to_a_quarter_but_never_passes_the_hour() {
        assert_eq!(POLICY.backoff(u16::MAX, 0.99), Duration::from_secs(3600));
        assert_eq!(POLICY.backoff(2, 0.5), Duration::from_millis(4500));
    }
}
