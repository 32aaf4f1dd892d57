use sqlx::mysql::MySqlDatabaseError;

use crate::{
    model::ErrorKind,
    sql::{
        SqlError,
        codes::{Codes, Reply},
    },
};

pub(super) fn classify(error: sqlx::Error) -> SqlError {
    match &error {
        sqlx::Error::Database(error) if let Some(error) = error.try_downcast_ref() => {
            from_server(error)
        }
        sqlx::Error::Tls(why) => SqlError::misconfigured(format!("TLS failed: {why}")),
        sqlx::Error::Io(why) if why.to_string().contains("invalid peer certificate") => {
            let fix = "Check the host's name, and name its issuer with `ssl-ca=FILE`";
            SqlError::misconfigured(format!("TLS failed: {why}. {fix}"))
        }
        _ => SqlError::Lost(error.to_string()),
    }
}

fn from_server(error: &MySqlDatabaseError) -> SqlError {
    let (code, words) = (&error.number().to_string(), error.message());
    let reply = Reply { code, state: error.code().unwrap_or_default(), words };
    let mut error = reply.into_error(Codes::MySql, code, words.into());
    if let SqlError::Refused(refusal) | SqlError::Suspect(refusal) = &mut error
        && refusal.kind == ErrorKind::Denied
        && let Some(message) = without_host(&refusal.message)
    {
        refusal.message = message;
    }
    error
}

/// Whether the server has reached its limit of prepared statements, which all its clients share.
pub(super) fn is_out_of_statements(error: &SqlError) -> bool {
    matches!(error, SqlError::Down(outage) if outage.cause.contains("max_prepared_stmt_count"))
}

/// MySQL, unlike MariaDB, cannot prepare the statements that make triggers and routines.
pub(super) fn is_unpreparable(error: &SqlError) -> bool {
    matches!(error, SqlError::Refused(error) if error.code.as_deref() == Some("1295"))
}

/// Removes the host from a refusal's `'user'@'host'`, so that a handler cannot learn the runner's
/// address.
fn without_host(message: &str) -> Option<String> {
    let (before, host) = message.split_once("'@'")?;
    Some(format!("{before}'{}", host.split_once('\'')?.1))
}
