//! The errors of every engine, sorted by who may be at fault.

use crate::model::{ErrorKind, Fault, FaultKind, HostError, Server};

pub type Result<T, E = SqlError> = std::result::Result<T, E>;

pub const MALFORMED_URL: &str =
    "`database` is malformed (special characters in a password need %XX)";

/// Why a statement, or a step of the runner's own, failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SqlError {
    /// The statement is at fault.
    #[error(transparent)]
    Refused(#[from] HostError),
    /// The statement is at fault unless a probe fails too, as with a missing grant or a full disk.
    #[error("{0}")]
    Suspect(HostError),
    /// Another transaction got in the way, as in a deadlock. An immediate retry may succeed.
    #[error("{0}")]
    Conflict(HostError),
    /// The receipt was refused, although the handler's own statements were not.
    #[error("cannot write to duly_receipts: {0}")]
    Receipt(HostError),
    /// The connection broke or went silent.
    #[error("the database connection was lost: {0}")]
    Lost(String),
    /// The server or the account has all the connections that it may have.
    #[error("{0}")]
    ConnectionLimit(String),
    /// A pooler accepted the connection, and then left it waiting for a server connection.
    #[error("the pooler has no server connection free")]
    Queued,
    /// No transaction can start at present.
    #[error("the database is unavailable: {}", .0.cause)]
    Down(Outage),
}

#[derive(Clone, Debug)]
pub struct Outage {
    pub cause: String,
    /// True if the server answers and refuses, so that its set-up is at fault. False if it is
    /// unreachable or busy.
    pub is_misconfigured: bool,
}

impl SqlError {
    /// The fault that the error attributes to the database. `None` if the statement alone is at fault.
    pub fn fault(&self) -> Option<Fault> {
        let kind = match self {
            Self::Refused(_) => return None,
            Self::Suspect(_) => FaultKind::Ambiguous,
            Self::Conflict(_) | Self::ConnectionLimit(_) | Self::Queued => FaultKind::Contended,
            Self::Receipt(_) => FaultKind::RequestFailed,
            Self::Lost(_) => FaultKind::Disconnected,
            Self::Down(_) => FaultKind::Down,
        };
        Some(Fault { server: Server::Database, kind, message: self.to_string() })
    }

    /// An outage of a server that is up, but whose set-up lets no job run.
    pub(super) fn misconfigured(cause: impl Into<String>) -> Self {
        Self::Down(Outage { cause: cause.into(), is_misconfigured: true })
    }

    /// Whether the server or the runner's guard refused the statement itself.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Suspect(_))
    }

    pub(super) fn unreadable(column: &str, why: impl std::fmt::Display, cast: &str) -> Self {
        HostError::invalid(format!("cannot read the column {column:?} ({why}): select {cast}"))
            .into()
    }
}

/// An error in one of the runner's own steps is an outage, because every other job would meet it too.
impl From<SqlError> for Outage {
    fn from(error: SqlError) -> Self {
        match error {
            SqlError::Down(outage) => outage,
            SqlError::Lost(cause) => Self { cause, is_misconfigured: false },
            SqlError::Conflict(_) | SqlError::ConnectionLimit(_) | SqlError::Queued => {
                Self { cause: error.to_string(), is_misconfigured: false }
            }
            SqlError::Refused(_) | SqlError::Suspect(_) | SqlError::Receipt(_) => {
                Self { cause: error.to_string(), is_misconfigured: true }
            }
        }
    }
}

impl From<std::io::Error> for SqlError {
    fn from(error: std::io::Error) -> Self {
        Self::Lost(error.to_string())
    }
}

impl From<SqlError> for HostError {
    fn from(error: SqlError) -> Self {
        match error {
            SqlError::Refused(error)
            | SqlError::Suspect(error)
            | SqlError::Conflict(error)
            | SqlError::Receipt(error) => error,
            // The cause may name the server, which handlers must not learn.
            SqlError::Lost(_)
            | SqlError::ConnectionLimit(_)
            | SqlError::Queued
            | SqlError::Down(_) => {
                Self::new(ErrorKind::Transient, "the database connection was lost")
            }
        }
    }
}
