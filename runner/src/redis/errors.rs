//! Sorts Redis's errors by what they say of the server.

use std::io;

use redis::{ErrorKind, RedisError};

/// An error for an outage that the runner detected itself. [`is_outage`] is true of it.
pub(super) fn outage(why: impl Into<String>) -> RedisError {
    io::Error::other(why.into()).into()
}

/// Whether the server is away or cannot serve for now, as opposed to refusing this one command.
pub fn is_outage(error: &RedisError) -> bool {
    const AWAY: [&str; 10] = [
        "LOADING",
        "READONLY",
        "MASTERDOWN",
        "BUSY",
        "MISCONF",
        "NOREPLICAS",
        "CLUSTERDOWN",
        "UNBLOCKED",
        "WRONGPASS",
        "NOAUTH",
    ];
    error.is_io_error()
        || error.kind() == ErrorKind::AuthenticationFailed
        || error.code().is_some_and(|code| AWAY.contains(&code))
        || is_redirect(error)
        || is_at_client_limit(error)
}

/// Whether the server has refused the connection, and so has run nothing.
pub fn is_at_client_limit(error: &RedisError) -> bool {
    error.to_string().contains("max number of clients")
}

/// Whether a cluster's node refused the command, before running it, because its slot has moved or
/// is moving.
pub fn is_redirect(error: &RedisError) -> bool {
    matches!(error.code(), Some("MOVED" | "ASK" | "TRYAGAIN"))
}

/// Extracts the failed command's own error, which Redis 6.2 wraps in an `ERR` when a script fails.
pub(super) fn unwrapped(error: RedisError) -> RedisError {
    let wrapped = error.detail().filter(|detail| detail.starts_with("Error running script"));
    wrapped.filter(|it| it.contains(": -")).and_then(unwrapped_reply).unwrap_or(error)
}

/// Parses the text of an error that a script has caught, dropping the script's line number that
/// Redis 6.2 puts before some.
pub fn unwrapped_reply(text: &str) -> Option<RedisError> {
    let reply = format!("-{}\r\n", text.split_once(": -").map_or(text, |(_, own)| own));
    redis::parse_redis_value(reply.as_bytes()).ok()?.extract_error().err()
}
