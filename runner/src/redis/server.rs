//! Access to one specific server, for `SCAN` and subscriptions, which cannot follow a slot elsewhere.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use redis::{Cmd, FromRedisValue, RedisResult};

use super::{
    Listener, Redis,
    connection::{Connection, TIMEOUT},
    node::Node,
    replication::Replication,
};

pub struct Server(Arc<Node>);

impl Redis {
    pub async fn server(&self) -> RedisResult<Server> {
        self.topology.owner(self.slot).await.map(Server)
    }

    /// The servers that hold this slot's keys: its primary and, while a cluster migrates the slot,
    /// the target, which gets all new keys. `absent` is a key of the slot that does not exist.
    pub async fn servers_with_keys(&self, absent: &str) -> RedisResult<Vec<Server>> {
        let owner = self.server().await?;
        if !self.is_cluster() {
            return Ok(vec![owner]);
        }
        let Err(error) = owner.0.control.query::<()>(&Cmd::exists(absent)).await else {
            return Ok(vec![owner]);
        };
        let (other, _) = self.topology.reroute(self.slot, &owner.0, &error).ok_or(error)?;
        Ok(vec![owner, Server(other)])
    }
}

impl Server {
    /// Whether both are the same primary. A demoted one differs from its successor at the same address.
    pub fn is(&self, other: &Self) -> bool {
        self.0.address().addr() == other.0.address().addr() && !self.is_demoted()
    }

    /// Whether the server has stopped being a primary.
    pub fn is_demoted(&self) -> bool {
        self.0.demoted.load(Relaxed)
    }

    pub fn subscribe(&self, listener: Arc<dyn Listener>) -> Subscription {
        Subscription(self.0.control.sibling(TIMEOUT, listener))
    }

    pub fn scan(&self, pattern: String) -> Scan<'_> {
        Scan { node: &self.0, pattern, cursor: Some(0) }
    }
}

/// A dedicated connection whose pushes go to one [`Listener`].
pub struct Subscription(Connection);

impl Subscription {
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.0.query(command).await
    }

    /// Redis's time, read on this connection, so that any message received afterwards is newer.
    pub async fn now_ms(&self) -> RedisResult<u64> {
        self.query(&redis::cmd("TIME")).await.map(super::time_in_ms)
    }

    pub async fn is_primary(&self) -> RedisResult<bool> {
        Ok(Replication::read(&self.query(&Replication::command()).await?).is_primary)
    }
}

/// A walk over the keys that match a pattern, in steps that each hold Redis briefly.
pub struct Scan<'a> {
    node: &'a Node,
    pattern: String,
    cursor: Option<u64>,
}

impl Scan<'_> {
    /// The next batch of keys, which may be empty. `None` when the scan is complete.
    pub async fn next(&mut self) -> RedisResult<Option<Vec<Vec<u8>>>> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let mut scan = redis::cmd("SCAN");
        scan.arg((cursor, "MATCH", &self.pattern, "COUNT", 1000));
        let (next, keys) = self.node.bulk.query(&scan).await?;
        self.cursor = Some(next).filter(|&next| next != 0);
        Ok(Some(keys))
    }
}

/// A pattern that matches only this text.
pub fn glob_escape(text: &str) -> String {
    text.chars().flat_map(|c| r"*?[]\".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
