use std::sync::OnceLock;

use redis::{Cmd, FromRedisValue, RedisResult, ToRedisArgs};

use super::{Link, link::UnconfirmedReply};

/// A Lua script. It is sent by its digest, and in full only after a `NOSCRIPT` error.
pub struct Script {
    source: &'static str,
    digest: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceLock::new() }
    }

    pub fn call<K: ToRedisArgs>(&'static self, keys: impl IntoIterator<Item = K>) -> Call {
        let digest = self.digest.get_or_init(|| redis::Script::new(self.source).get_hash().into());
        let keys: Vec<K> = keys.into_iter().collect();
        let mut command = Cmd::with_capacity(32, 1024);
        command.arg("EVALSHA").arg(digest).arg(keys.len());
        for key in keys {
            command.arg(key);
        }
        Call { script: self, command }
    }
}

/// One invocation of a script, with its keys and arguments.
pub struct Call {
    script: &'static Script,
    command: Cmd,
}

impl Call {
    pub fn arg(&mut self, arg: impl ToRedisArgs) -> &mut Self {
        self.command.arg(arg);
        self
    }

    pub async fn run<T: FromRedisValue>(&self, link: &Link) -> RedisResult<T> {
        Ok(self.send(link).await?.reply)
    }

    /// Like [`Self::run`], but waits for a replica. For a write that will be acknowledged to a
    /// client, or that an SQL commit is about to rely on.
    pub async fn write<T: FromRedisValue>(&self, link: &Link) -> RedisResult<T> {
        self.send(link).await?.replicated().await
    }

    pub async fn send<'a, T: FromRedisValue>(
        &self,
        link: &'a Link,
    ) -> RedisResult<UnconfirmedReply<'a, T>> {
        match link.send(&self.command).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                let mut whole = redis::cmd("EVAL");
                whole.arg(self.script.source);
                for arg in self.command.args_iter().skip(2) {
                    if let redis::Arg::Simple(bytes) = arg {
                        whole.arg(bytes);
                    }
                }
                link.send(&whole).await
            }
            result => result,
        }
    }
}
