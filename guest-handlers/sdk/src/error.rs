use std::{fmt, time::Duration};

pub use crate::wit::common::ErrorKind;
use crate::wit::common::{self, Failure, Postponement};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returned from a handler, ends the attempt, rolls back its SQL and discards its staged effects.
/// `?` converts any other error type into a [`retry`].
#[derive(Debug)]
pub struct Error {
    message: String,
    then: Then,
    after: Option<Duration>,
    from_host: Option<(ErrorKind, Option<String>)>,
}

#[derive(Debug)]
enum Then {
    Retry,
    Snooze,
    GiveUp,
}

/// An error that runs the job again after the handler's backoff, until its attempts are used up.
pub fn retry(reason: impl fmt::Display) -> Error {
    Error { message: reason.to_string(), then: Then::Retry, after: None, from_host: None }
}

/// An error that runs the job again later, without using up an attempt.
pub fn snooze(reason: impl fmt::Display) -> Error {
    Error { then: Then::Snooze, ..retry(reason) }
}

/// An error that makes the job a dead letter at once, whatever attempts it has left.
pub fn fatal(reason: impl fmt::Display) -> Error {
    Error { then: Then::GiveUp, ..retry(reason) }
}

impl Error {
    /// Delays a retry or snooze by `delay` instead of by the handler's backoff.
    pub fn after(self, delay: Duration) -> Self {
        Self { after: Some(delay), ..self }
    }

    /// Makes this error [`fatal`] if it came from a host call and its kind is one of `kinds`.
    pub fn fatal_if(self, kinds: &[ErrorKind]) -> Self {
        match self.kind() {
            Some(kind) if kinds.contains(&kind) => Self { then: Then::GiveUp, ..self },
            _ => self,
        }
    }

    /// Why a host call failed. `None` for HTTP errors, and for errors that are not from the host.
    pub fn kind(&self) -> Option<ErrorKind> {
        self.from_host.as_ref().map(|(kind, _)| *kind)
    }

    /// The error code from the server behind the call, such as MySQL's `1062`.
    pub fn code(&self) -> Option<&str> {
        self.from_host.as_ref()?.1.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        match (&error as &dyn std::error::Error).downcast_ref() {
            Some(common::Error { kind, code, message }) => {
                let shown =
                    code.as_ref().map_or(message.clone(), |code| format!("{message} [{code}]"));
                Self { from_host: Some((*kind, code.clone())), ..retry(shown) }
            }
            None => retry(error),
        }
    }
}

impl From<Error> for Failure {
    fn from(Error { message: reason, then, after, .. }: Error) -> Self {
        let after_ms = after.map(millis);
        match then {
            Then::Retry => Self::Retry(Postponement { reason, after_ms }),
            Then::Snooze => Self::Snooze(Postponement { reason, after_ms }),
            Then::GiveUp => Self::Fatal(reason),
        }
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
