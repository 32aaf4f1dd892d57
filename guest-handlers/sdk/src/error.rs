use std::{fmt, time::Duration};

pub use crate::wit::common::ErrorKind;
use crate::wit::common::{self, Failure, Postponement};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Ends the attempt and discards its effects. Any error that `?` meets becomes a [`retry`].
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
    Bury,
}

/// Run again after the handler's backoff, until the attempts are used up.
pub fn retry(reason: impl fmt::Display) -> Error {
    Error { message: reason.to_string(), then: Then::Retry, after: None, from_host: None }
}

/// Run again without using up an attempt.
pub fn snooze(reason: impl fmt::Display) -> Error {
    Error { then: Then::Snooze, ..retry(reason) }
}

/// Go straight to the dead letters.
pub fn fatal(reason: impl fmt::Display) -> Error {
    Error { then: Then::Bury, ..retry(reason) }
}

impl Error {
    /// Waits this long instead of the backoff.
    pub fn after(self, delay: Duration) -> Self {
        Self { after: Some(delay), ..self }
    }

    /// Makes it [`fatal`] if the host refused a call for one of these reasons.
    pub fn fatal_if(self, kinds: &[ErrorKind]) -> Self {
        match self.kind() {
            Some(kind) if kinds.contains(&kind) => Self { then: Then::Bury, ..self },
            _ => self,
        }
    }

    /// Why the host refused a call, if that is what this is.
    pub fn kind(&self) -> Option<ErrorKind> {
        self.from_host.as_ref().map(|(kind, _)| *kind)
    }

    /// The server's own code, such as MySQL's `1062`.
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
            Then::Bury => Self::Fatal(reason),
        }
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
