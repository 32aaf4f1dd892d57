//! The tenant's Redis keys. Reads happen at once. Writes are staged, and are applied once, when the
//! job completes. To write during the attempt, use a [`step`].

mod convert;
mod step;

use std::time::Duration;

pub(crate) use convert::finite_bytes;
pub use convert::{Arg, Args, FromReply};
pub use step::{Step, step};

pub use crate::wit::redis::{Comparison, Reply, Scalar, Verdict};
use crate::{
    Result,
    error::millis,
    retry,
    wit::{self, redis::Command},
};

/// Runs any read command: `redis::read("ZSCORE", (key, member))`.
pub fn read<T: FromReply>(name: &str, args: impl Args) -> Result<T> {
    T::from_reply(wit::redis::read(&command(name, args)?)?).ok_or_else(|| {
        retry(format!("the reply to {name} is not a {}", std::any::type_name::<T>()))
    })
}

/// Stages any write command: `redis::write("LTRIM", (key, 0, 99))`.
pub fn write(name: &str, args: impl Args) -> Result<()> {
    Ok(wit::redis::write(&command(name, args)?)?)
}

fn command(name: &str, args: impl Args) -> Result<Command> {
    // Only a sorted set has a use for infinity: as a score, or as the end of a range.
    let takes_infinity = name.starts_with(['Z', 'z']);
    let refused = args.non_finite().into_iter().find(|float| float.is_nan() || !takes_infinity);
    convert::refuse_non_finite(refused)?;
    Ok(Command { name: name.into(), args: args.to_args() })
}

macro_rules! reads {
    ($($function:ident($($arg:ident),+) -> $reply:ty;)+) => {$(
        pub fn $function($($arg: impl Arg),+) -> Result<$reply> {
            read(stringify!($function), ($($arg,)+))
        }
    )+};
}

reads! {
    exists(key) -> bool;
    get(key) -> Option<String>;
    hget(key, field) -> Option<String>;
    hgetall(key) -> std::collections::BTreeMap<String, String>;
    llen(key) -> i64;
    lrange(key, first, last) -> Vec<String>;
    scard(key) -> i64;
    sismember(key, member) -> bool;
    smembers(key) -> Vec<String>;
    zscore(key, member) -> Option<f64>;
}

macro_rules! writes {
    ($($function:ident($($arg:ident),+);)+) => {$(
        pub fn $function($($arg: impl Arg),+) -> Result<()> {
            write(stringify!($function), ($($arg,)+))
        }
    )+};
}

writes! {
    del(key);
    set(key, value);
    incrby(key, amount);
    hset(key, field, value);
    hdel(key, field);
    hincrby(key, field, amount);
    lpush(key, element);
    rpush(key, element);
    sadd(key, member);
    srem(key, member);
    zadd(key, score, member);
    zrem(key, member);
}

pub fn expire(key: impl Arg, after: Duration) -> Result<()> {
    write("PEXPIRE", (key, millis(after)))
}
