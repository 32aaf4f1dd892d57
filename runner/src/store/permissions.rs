//! Tests that Redis permits each command that the runner needs, before any job depends on it. A script
//! that Redis stops midway keeps its earlier writes, so one forbidden command could lose jobs.

use std::sync::Arc;

use redis::{Cmd, RedisResult};

use super::{Store, scripts};
use crate::redis::{NoListener, is_outage, unwrapped_reply};

/// The commands that the runner cannot do without. `try_commands.lua` needs the first to delete `key`.
#[rustfmt::skip]
const NEEDED: &[&str] = &[
    "UNLINK key", "EXISTS key", "GET key", "PERSIST key", "PING", "PTTL key",
    "PUBLISH key 1", "RENAME key key", "SET key 1", "STRLEN key", "TIME", "TYPE key",
    "HDEL key 1", "HEXISTS key 1", "HGET key 1", "HGETALL key", "HINCRBY key 1 1", "HKEYS key",
    "HLEN key", "HMGET key 1", "HSCAN key 0", "HSET key 1 1", "HSETNX key 1 1", "HSTRLEN key 1",
    "HVALS key",
    "LINDEX key 0", "LLEN key", "LPOP key", "LPUSH key 1", "LPUSHX key 1", "LRANGE key 0 0",
    "LREM key 0 1", "LSET key 0 1", "LTRIM key 0 0", "RPOP key",
    "ZADD key 1 1", "ZCARD key", "ZCOUNT key 0 0", "ZLEXCOUNT key - +", "ZRANGE key 0 0",
    "ZRANGEBYLEX key - +", "ZRANGEBYSCORE key 0 0", "ZREM key 1", "ZREMRANGEBYLEX key - +",
    "ZREMRANGEBYRANK key 0 0", "ZREVRANGE key 0 0", "ZSCORE key 1",
];

/// Commands that the runner can do without, each with the consequence of forbidding it.
const OPTIONAL: [(&str, &str); 3] = [
    ("COPY key other", "a `write-now` step that might have to be undone is refused"),
    ("MEMORY USAGE key", "a `write-now` step judges a key's size by its length"),
    ("SCAN 0 COUNT 1", "expiry sources and `purge-tenant` do not work"),
];

/// Optional commands that a script cannot run, and that are therefore tried on a plain connection.
const OPTIONAL_OUTSIDE: [(&str, &str); 2] = [
    ("WAIT 0 1", "where there is a replica, each claim and enqueue waits up to a second for it"),
    ("CLIENT TRACKING OFF", "runners look for jobs every 50 ms"),
];

/// The commands that Redis refuses to the runner's account.
#[derive(Default)]
pub struct Forbidden {
    needed: Vec<&'static str>,
    /// The forbidden optional commands, each with the consequence.
    pub optional: Vec<(&'static str, &'static str)>,
}

impl Forbidden {
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.needed.is_empty(),
            "Redis forbids {} to the runner, which needs them all: give its account the rights that \
             docs/redis.md lists, and undo any `rename-command`",
            self.needed.join(", ")
        );
        Ok(())
    }
}

/// Finds out which commands are forbidden, and leaves no key behind. An error means that Redis
/// accepts no writes at present, or no scripts.
pub async fn try_commands(store: &Store) -> RedisResult<Forbidden> {
    let redis = store.redis();
    let mut call = scripts::TRY_COMMANDS.call([store.keys.probe(), store.keys.probe()]);
    call.arg((NEEDED, OPTIONAL.map(|(line, _)| line).as_slice()));
    let mut forbidden = Forbidden::default();
    for (index, why) in call.run::<Vec<(usize, String)>>(&redis.jobs).await? {
        unwrapped_reply(&why).filter(is_outage).map_or(Ok(()), Err)?;
        match index.checked_sub(NEEDED.len()).map(|index| OPTIONAL[index]) {
            Some((line, effect)) => forbidden.optional.push((name(line), effect)),
            None => forbidden.needed.push(name(NEEDED[index])),
        }
    }

    let connection = redis.server().await?.subscribe(Arc::new(NoListener));
    let is_refused = async |line: &str| match connection
        .query(Cmd::new().arg(Vec::from_iter(line.split(' '))))
        .await
    {
        Err(error) if is_outage(&error) => Err(error),
        reply => Ok(reply.map(|_: redis::Value| ()).is_err()),
    };
    for (line, effect) in OPTIONAL_OUTSIDE {
        forbidden.optional.extend(is_refused(line).await?.then_some((name(line), effect)));
    }
    forbidden.needed.extend(is_refused("EVAL return 0").await?.then_some("EVAL"));
    let channel = store.keys.probe();
    forbidden
        .needed
        .extend(is_refused(&format!("SUBSCRIBE {channel}")).await?.then_some("SUBSCRIBE"));
    Ok(forbidden)
}

/// Makes a write that needs memory, and waits until a replica has it, if there is one.
pub async fn try_write(store: &Store) -> RedisResult<()> {
    let (link, key) = (&store.redis().jobs, store.keys.probe());
    let written = link.write::<()>(redis::cmd("SET").arg((&key, "", "EX", 10))).await;
    written.and(link.query(&Cmd::unlink(&key)).await)
}

fn name(line: &str) -> &str {
    let words = if line.starts_with("CLIENT") || line.starts_with("MEMORY") { 2 } else { 1 };
    line.match_indices(' ').nth(words - 1).map_or(line, |(end, _)| &line[..end])
}

#[cfg(test)]
mod tests {
    use include_dir::{Dir, include_dir};

    use super::*;

    fn sources(folder: &'static Dir) -> Vec<&'static str> {
        let own = folder.files().filter_map(|file| file.contents_utf8());
        own.chain(folder.dirs().flat_map(sources)).collect()
    }

    #[test]
    fn every_command_in_a_script_is_tried() {
        static LUA: Dir = include_dir!("$CARGO_MANIFEST_DIR/runner/src/store/lua");
        // Upper-case words that need no test: options, error codes, a handler's own `MGET`, and
        // commands that `write-now` can do without.
        let others = "COUNT LIMIT MATCH OOM REPLACE USAGE WITHSCORES WRONGTYPE MGET DEL SCARD XLEN";
        let tried = NEEDED.iter().chain(OPTIONAL.iter().map(|(line, _)| line));
        let known = Vec::from_iter(tried.flat_map(|it| it.split(' ')).chain(others.split(' ')));
        let quoted = sources(&LUA).into_iter().flat_map(|source| source.split('\''));
        let is_command = |it: &&str| it.len() > 2 && it.bytes().all(|it| it.is_ascii_uppercase());
        let untried = Vec::from_iter(quoted.filter(is_command).filter(|it| !known.contains(it)));
        assert_eq!(untried, [""; 0]);
    }
}
