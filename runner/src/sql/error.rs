use crate::model::{ErrorKind, ImportError};

pub type Result<T, E = SqlError> = std::result::Result<T, E>;

/// Sorted by whose fault it is, which decides whether the job pays an attempt.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SqlError {
    /// The statement is at fault.
    #[error(transparent)]
    Refused(#[from] ImportError),
    /// Another transaction got in the way, as in a deadlock. The same statements may work at once.
    #[error("{0}")]
    Conflict(ImportError),
    /// The receipt was refused, although the handler's own statements were not.
    #[error("cannot write to duly_receipts: {0}")]
    Receipt(ImportError),
    /// The connection broke or went silent.
    #[error("the database connection was lost: {0}")]
    Lost(String),
    /// No transaction can start at present.
    #[error("the database is unavailable: {0}")]
    Down(String),
}

impl SqlError {
    /// For an error of the host's own steps, which any other job would meet too.
    pub(super) fn into_outage(self) -> Self {
        Self::Down(match self {
            Self::Lost(cause) | Self::Down(cause) => cause,
            Self::Refused(_) | Self::Conflict(_) | Self::Receipt(_) => self.to_string(),
        })
    }

    /// The server or the account has all the connections that it may have.
    pub(super) fn is_connection_limit(&self) -> bool {
        let Self::Refused(ImportError { code: Some(code), .. }) = self else { return false };
        matches!(&**code, "53300" | "1040" | "1203" | "1226")
    }

    /// The server, rather than the runner's own guard, refused for want of a privilege.
    pub fn is_missing_grant(&self) -> bool {
        matches!(self, Self::Refused(ImportError { kind: ErrorKind::Denied, code: Some(_), .. }))
    }

    pub(super) fn conflict(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Conflict(ImportError::new(ErrorKind::Transient, message).with_code(code))
    }

    pub(super) fn refused(
        kind: ErrorKind,
        code: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self::Refused(ImportError::new(kind, message).with_code(code))
    }

    pub(super) fn unreadable(column: &str, why: impl std::fmt::Display, cast: &str) -> Self {
        ImportError::invalid(format!("cannot read the column {column:?} ({why}): select {cast}"))
            .into()
    }
}

impl From<SqlError> for ImportError {
    fn from(error: SqlError) -> Self {
        match error {
            SqlError::Refused(error) | SqlError::Conflict(error) | SqlError::Receipt(error) => {
                error
            }
            // The cause may name the server, which is not a handler's to know.
            SqlError::Lost(_) | SqlError::Down(_) => {
                Self::new(ErrorKind::Transient, "the database connection was lost")
            }
        }
    }
}
