//! Sorts Redis's errors by what they say of the server.

use std::io;

use redis::{ErrorKind, RedisError};

/// An outage that the runner has found out by itself.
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
}

/// Whether a cluster's node refused the command, before running it, because its slot has moved or
/// is moving.
pub fn is_redirect(error: &RedisError) -> bool {
    matches!(error.code(), Some("MOVED" | "ASK" | "TRYAGAIN"))
}

/// Redis 6.2 gives a script's failure as `ERR`, with the code of the command's own error inside.
pub(super) fn unwrapped(error: RedisError) -> RedisError {
    let inner = || {
        let wrapped = error.detail()?.strip_prefix("Error running script")?;
        let reply = format!("-{}\r\n", wrapped.split_once(": -")?.1);
        redis::parse_redis_value(reply.as_bytes()).ok()?.extract_error().err()
    };
    inner().unwrap_or(error)
}
