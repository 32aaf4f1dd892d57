//! How an attempt can fail, and what follows each way.

use std::time::Duration;

use super::{Due, Record, time::Span};

/// An attempt that did not commit. The variants are sorted by what happens next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The handler failed, trapped or timed out. Uses up an attempt.
    Retry { error: String, after: Option<Duration> },
    /// The runner died or froze, and settling showed that nothing committed. Uses up an attempt, so
    /// that a job which kills its runner runs out of them.
    Lost,
    /// The handler asked to run later. Free.
    Snooze { reason: String, after: Option<Duration> },
    /// No attempt can succeed.
    Fatal(String),
    /// A deadlock or a cut connection. Free and prompt, until it keeps happening to this job.
    Setback(String),
    /// A server cannot be used. Free, and the handler does not run again until a probe says it can.
    Outage(Server),
    /// The attempt was stopped from outside. Free.
    HandBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Database,
    Redis,
    Relay,
}

/// What counts in judging a failure, beside the failure and the job.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// The attempt sent mail or an HTTP request, which the next one will repeat.
    pub called_out: bool,
    pub on_canary: bool,
    /// A random number in `0..1`.
    pub jitter: f64,
}

impl Failure {
    pub fn retry(error: impl Into<String>) -> Self {
        Self::Retry { error: error.into(), after: None }
    }

    pub fn timed_out(timeout: Span) -> Self {
        Self::retry(format!("the handler ran past its `timeout` of {timeout}"))
    }

    /// What the job's history says of it, if anything.
    pub fn describe(&self) -> Option<String> {
        match self {
            Self::Retry { error, .. } | Self::Fatal(error) | Self::Setback(error) => {
                Some(error.clone())
            }
            Self::Lost => Some("the runner was lost: its lease on the job ran out".into()),
            Self::Snooze { reason, .. } => Some(format!("snoozed: {reason}")),
            Self::Outage(_) | Self::HandBack => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Without a delay, the job gets its old place in line.
    Requeue {
        delay: Duration,
        charge: Charge,
    },
    Bury,
}

/// Which of a job's counters a failure is added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    Attempt,
    Setback,
    /// The canary's own count. The job goes to the active version next.
    Canary,
    /// None. The job notes which server it waits for.
    Outage(Server),
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub attempts: u16,
    pub backoff: Duration,
}

impl RetryPolicy {
    const MAX_BACKOFF: Duration = Duration::from_secs(3600);
    /// Past this many in a row the job is the likely cause, and a setback costs an attempt.
    const FREE_SETBACKS: u8 = 25;
    const SETBACK_STEP: Duration = Duration::from_millis(10);

    /// Decides what follows a failure, and what it costs the job.
    pub fn next(&self, job: &Record, failure: &Failure, circumstances: Circumstances) -> Next {
        let Circumstances { called_out, on_canary, jitter } = circumstances;
        let requeue = |delay: Duration, charge| Next::Requeue {
            delay: delay.min(Duration::from_millis(Due::MAX_DELAY_MS)),
            charge,
        };
        let backoff = self.backoff(job.attempts, jitter);
        // Each free run repeats the attempt's mail and requests, so a job that has any gets only one.
        let setback_is_free = match called_out {
            true => (job.attempts, job.setbacks) == (0, 0),
            false => job.setbacks < Self::FREE_SETBACKS,
        };
        match failure {
            Failure::HandBack => requeue(Duration::ZERO, Charge::Nothing),
            Failure::Outage(server) => requeue(Duration::ZERO, Charge::Outage(*server)),
            Failure::Snooze { after, .. } => {
                requeue(after.unwrap_or(backoff).max(Duration::from_millis(1)), Charge::Nothing)
            }
            Failure::Setback(_) if setback_is_free => {
                let window = Self::SETBACK_STEP * (u32::from(job.setbacks) + 1);
                requeue(window.mul_f64(jitter), Charge::Setback)
            }
            _ if on_canary => requeue(Duration::ZERO, Charge::Canary),
            Failure::Fatal(_) => Next::Bury,
            _ if job.attempts.saturating_add(1) >= self.attempts => Next::Bury,
            // A first loss says nothing about the job. After more, backoff spreads the jobs of one
            // batch apart, so that a job which kills runners stops taking its neighbours along.
            Failure::Lost if job.attempts == 0 => requeue(Duration::ZERO, Charge::Attempt),
            Failure::Retry { after: Some(after), .. } => requeue(*after, Charge::Attempt),
            Failure::Retry { .. } | Failure::Lost | Failure::Setback(_) => {
                requeue(backoff, Charge::Attempt)
            }
        }
    }

    /// Doubles with each failure, and jitter adds up to a quarter. It stops growing at an hour.
    fn backoff(&self, earlier_failures: u16, jitter: f64) -> Duration {
        let ceiling = Self::MAX_BACKOFF.max(self.backoff);
        let doubled = self.backoff.saturating_mul(2u32.saturating_pow(earlier_failures.into()));
        doubled.min(ceiling).mul_f64(1.0 + jitter / 4.0).min(ceiling)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::JobId;

    const POLICY: RetryPolicy = RetryPolicy { attempts: 20, backoff: Duration::from_secs(1) };

    fn requeue(seconds: u64, charge: Charge) -> Next {
        Next::Requeue { delay: Duration::from_secs(seconds), charge }
    }

    #[test]
    fn what_each_failure_costs() {
        let plain = Circumstances::default();
        let called_out = Circumstances { called_out: true, ..plain };
        let canary = Circumstances { on_canary: true, ..plain };
        let (retry, fatal) = (Failure::retry("x"), Failure::Fatal("x".into()));
        let (setback, outage) = (Failure::Setback("x".into()), Failure::Outage(Server::Redis));
        let snooze = Failure::Snooze { reason: "x".into(), after: Some(Duration::from_secs(5)) };

        // The job's attempts and setbacks so far, how this attempt failed, and what follows.
        for (attempts, setbacks, failure, circumstances, expected) in [
            (0, 0, &retry, plain, requeue(1, Charge::Attempt)),
            (3, 0, &retry, plain, requeue(8, Charge::Attempt)),
            (18, 0, &retry, plain, requeue(3600, Charge::Attempt)),
            (19, 0, &retry, plain, Next::Bury),
            (0, 0, &fatal, plain, Next::Bury),
            (0, 0, &Failure::Lost, plain, requeue(0, Charge::Attempt)),
            (19, 0, &Failure::Lost, plain, Next::Bury),
            (19, 0, &snooze, plain, requeue(5, Charge::Nothing)),
            (19, 0, &Failure::HandBack, plain, requeue(0, Charge::Nothing)),
            (19, 25, &outage, called_out, requeue(0, Charge::Outage(Server::Redis))),
            (19, 24, &setback, plain, requeue(0, Charge::Setback)),
            (0, 25, &setback, plain, requeue(1, Charge::Attempt)),
            (19, 25, &setback, plain, Next::Bury),
            (0, 0, &setback, called_out, requeue(0, Charge::Setback)),
            (0, 1, &setback, called_out, requeue(1, Charge::Attempt)),
            (1, 0, &setback, called_out, requeue(2, Charge::Attempt)),
            (19, 0, &retry, canary, requeue(0, Charge::Canary)),
            (0, 0, &fatal, canary, requeue(0, Charge::Canary)),
            (0, 0, &snooze, canary, requeue(5, Charge::Nothing)),
        ] {
            let job = Record { attempts, setbacks, ..Record::new(JobId::random(0, 0)) };
            let next = POLICY.next(&job, failure, circumstances);
            assert_eq!(next, expected, "{failure:?} after {attempts} and {setbacks}");
        }
    }

    #[test]
    fn jitter_adds_up_to_a_quarter_but_never_passes_the_hour() {
        assert_eq!(POLICY.backoff(u16::MAX, 0.99), Duration::from_secs(3600));
        assert_eq!(POLICY.backoff(2, 0.5), Duration::from_millis(4500));
    }
}
