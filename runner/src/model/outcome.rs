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
    /// A server is down, or the attempt was stopped from outside. Free.
    HandBack,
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
            Self::HandBack => None,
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

impl Next {
    /// What follows instead if the attempt ran on a canary: a failure costs the job nothing.
    pub fn on_canary(self) -> Self {
        match self {
            Self::Bury | Self::Requeue { charge: Charge::Attempt, .. } => {
                Self::Requeue { delay: Duration::ZERO, charge: Charge::Canary }
            }
            free => free,
        }
    }
}

/// Which of a job's counters a failure is added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    Attempt,
    Setback,
    /// The canary's own count. The job goes to the active version next.
    Canary,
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

    /// Decides what follows a failure. `jitter` is a random number in `0..1`.
    pub fn next(&self, job: &Record, failure: &Failure, jitter: f64) -> Next {
        let requeue = |delay: Duration, charge| Next::Requeue {
            delay: delay.min(Duration::from_millis(Due::MAX_DELAY_MS)),
            charge,
        };
        let backoff = self.backoff(job.attempts, jitter);
        match failure {
            Failure::HandBack => requeue(Duration::ZERO, Charge::Nothing),
            Failure::Snooze { after, .. } => {
                requeue(after.unwrap_or(backoff).max(Duration::from_millis(1)), Charge::Nothing)
            }
            Failure::Setback(_) if job.setbacks < Self::FREE_SETBACKS => {
                let window = Self::SETBACK_STEP * (u32::from(job.setbacks) + 1);
                requeue(window.mul_f64(jitter), Charge::Setback)
            }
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

    fn next(attempts: u16, setbacks: u8, failure: Failure) -> Next {
        let job = Record { attempts, setbacks, ..Record::new(JobId::random(0, 0)) };
        POLICY.next(&job, &failure, 0.0)
    }

    fn requeue(seconds: u64, charge: Charge) -> Next {
        Next::Requeue { delay: Duration::from_secs(seconds), charge }
    }

    #[test]
    fn backoff_doubles_up_to_an_hour_until_the_attempts_are_used_up() {
        assert_eq!(next(0, 0, Failure::retry("x")), requeue(1, Charge::Attempt));
        assert_eq!(next(3, 0, Failure::retry("x")), requeue(8, Charge::Attempt));
        assert_eq!(next(18, 0, Failure::retry("x")), requeue(3600, Charge::Attempt));
        assert_eq!(next(19, 0, Failure::retry("x")), Next::Bury);
        assert_eq!(next(19, 0, Failure::Lost), Next::Bury);
        assert_eq!(POLICY.backoff(u16::MAX, 0.99), Duration::from_secs(3600));
        assert_eq!(POLICY.backoff(2, 0.5), Duration::from_millis(4500));
    }

    #[test]
    fn the_hosts_faults_and_snoozes_are_free_even_on_the_last_attempt() {
        let snooze = Failure::Snooze { reason: "x".into(), after: Some(Duration::from_secs(5)) };
        assert_eq!(next(19, 0, snooze), requeue(5, Charge::Nothing));
        assert_eq!(next(19, 0, Failure::HandBack), requeue(0, Charge::Nothing));
        assert_eq!(next(19, 24, Failure::Setback("x".into())), requeue(0, Charge::Setback));
    }

    #[test]
    fn endless_setbacks_cost_attempts() {
        assert_eq!(next(0, 25, Failure::Setback("x".into())), requeue(1, Charge::Attempt));
        assert_eq!(next(19, 25, Failure::Setback("x".into())), Next::Bury);
    }
}
