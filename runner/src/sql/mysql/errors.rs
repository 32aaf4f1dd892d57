use sqlx::mysql::MySqlDatabaseError;

use crate::{model::ErrorKind, sql::SqlError};

pub(super) fn classify(error: sqlx::Error) -> SqlError {
    let Some(error) =
        error.as_database_error().and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>())
    else {
        return SqlError::Lost(error.to_string());
    };
    let (number, message) = (error.number(), error.message());
    let class = error.code().and_then(|state| state.get(..2)).unwrap_or_default();
    let kind = match (number, class) {
        // A deadlock, a lock wait, or a table that changed under a prepared statement.
        (1020 | 1205 | 1213 | 1412 | 1613 | 1614 | 1615, _) => {
            return SqlError::conflict(number.to_string(), message);
        }
        // Too many connections.
        (1040, _) => ErrorKind::Transient,
        // The server is shutting down, or someone killed the connection.
        (1053 | 1317 | 1927 | 4031, _) | (_, "08") => return SqlError::Lost(message.into()),
        // A former primary.
        (1290 | 1792 | 1836, _) if message.to_lowercase().contains("only") => {
            return SqlError::Down(message.into());
        }
        (1044 | 1142 | 1143 | 1227 | 1370 | 1399, _) => ErrorKind::Denied,
        (1265 | 1364 | 1366 | 3819, _) | (_, "22" | "23") => ErrorKind::Constraint,
        (1969 | 3024, _) => ErrorKind::Transient,
        (_, "21" | "42") => ErrorKind::Invalid,
        _ => ErrorKind::Other,
    };
    let message = without_host(message)
        .filter(|_| kind == ErrorKind::Denied)
        .unwrap_or_else(|| message.into());
    SqlError::refused(kind, number.to_string(), message)
}

/// MySQL, unlike MariaDB, cannot prepare the statements that make triggers and routines.
pub(super) fn is_unpreparable(error: &SqlError) -> bool {
    matches!(error, SqlError::Refused(error) if error.code.as_deref() == Some("1295"))
}

/// A refusal names the account as `'user'@'host'`, and a handler is not to know the runner's address.
fn without_host(message: &str) -> Option<String> {
    let (before, host) = message.split_once("'@'")?;
    Some(format!("{before}'{}", host.split_once('\'')?.1))
}
