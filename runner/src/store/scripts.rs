//! The Lua scripts. Each file's contract stands at its top.

use redis::{ErrorKind, RedisError, ToRedisArgs};

use crate::{
    model::DecodeError,
    redis::{Call, Script},
};

macro_rules! script {
    (prelude, $($file:literal),+) => {
        script!(
            "prelude/base", "prelude/record", "prelude/waiting", "prelude/job_keys", "prelude/lanes",
            "prelude/finish", "prelude/running", "prelude/add",
            $($file),+
        )
    };
    ($($file:literal),+) => {
        Script::new(concat!($(include_str!(concat!("lua/", $file, ".lua"))),+))
    };
}

pub static ENQUEUE: Script = script!(prelude, "enqueue");
pub static CLAIM: Script = script!(prelude, "redis_sources", "prefetch", "claim");
pub static RENEW: Script = script!(prelude, "renew");
pub static COMPLETE: Script = script!(prelude, "redis_sources", "prefetch", "complete");
pub static FAIL: Script = script!(prelude, "fail");
pub static OPERATE: Script = script!(prelude, "locate", "dead_index", "operate");
pub static INDEX_DEAD: Script = script!(prelude, "dead_index", "index_dead");
pub static FIND: Script = script!(prelude, "locate", "find");
pub static PAGE: Script = script!(prelude, "page");
pub static COUNT: Script = script!(prelude, "count");
pub static DOUBT: Script = script!(prelude, "doubt");
pub static SURVEY: Script = script!(prelude, "redis_sources", "due", "survey");
pub static CHART: Script = script!(prelude, "redis_sources", "due", "chart");
pub static TICK: Script = script!(prelude, "tick");
pub static EXPIRE: Script = script!(prelude, "expire");
pub static PUBLISH: Script = script!(prelude, "publish");
pub static RAISE: Script = script!(prelude, "raise");
pub static READ: Script = script!(prelude, "commands", "read");
pub static WRITE_NOW: Script = script!(prelude, "commands", "permission", "write_now");
pub static CHECK_WRITE: Script = script!(prelude, "commands", "permission", "check_write");
pub static FORCE: Script = script!("force");
pub static PROBE: Script = script!("probe");
pub static TRY_COMMANDS: Script = script!("try_commands");
pub static REMOVE_COMPONENT_USE: Script = script!("remove_component_use");

impl From<DecodeError> for RedisError {
    fn from(damaged: DecodeError) -> Self {
        (ErrorKind::Parse, "stored data cannot be read", damaged.to_string()).into()
    }
}

/// Builds a small write that succeeds even on a full Redis, for what an operator or a runner needs
/// to recover.
pub fn write_even_if_full(command: &str, key: &str, args: impl ToRedisArgs) -> Call {
    let mut call = FORCE.call([key]);
    call.arg((command, args));
    call
}

/// Parses a script's one-word reply into an enum.
pub fn parse_word<T: serde::de::DeserializeOwned>(word: &str) -> Result<T, DecodeError> {
    let input = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(word);
    T::deserialize(input).map_err(|_| DecodeError::Malformed)
}
