//! The way to whichever primary has a slot.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use redis::{Cmd, FromRedisValue, RedisResult};
use tokio::time::sleep;

use super::{
    connection::{Connection, TIMEOUT, Wire},
    node::Node,
    topology::Topology,
};

const WHILE_MOVING: Duration = Duration::from_millis(20);

/// A command runs at most once. After an error that [`super::is_outage`], it may or may not have.
#[derive(Clone)]
pub struct Link {
    topology: Arc<Topology>,
    slot: u16,
    connection: fn(&Node) -> &Connection,
    /// How long it follows redirects, and waits for a slot that is moving.
    redirect_for: Duration,
}

/// A reply that its server may yet forget, in a failover.
pub struct Answer<'a, T> {
    pub reply: T,
    topology: &'a Topology,
    node: Arc<Node>,
    wire: Wire,
}

impl<T> Answer<'_, T> {
    /// The reply, once a replica has the write. A primary without any must be the rightful one.
    pub async fn replicated(self) -> RedisResult<T> {
        match self.node.has_replicas().await? {
            true => self.node.wait_for_replica(self.wire).await?,
            false => self.topology.confirm_primary(&self.node).await?,
        }
        Ok(self.reply)
    }
}

impl Link {
    pub(super) fn new(
        topology: Arc<Topology>,
        slot: u16,
        connection: fn(&Node) -> &Connection,
    ) -> Self {
        Self { topology, slot, connection, redirect_for: TIMEOUT }
    }

    /// One that gives a redirect as an error, for a command that would be out of date if it waited.
    pub fn without_redirects(&self) -> Self {
        Self { redirect_for: Duration::ZERO, ..self.clone() }
    }

    pub async fn ping(&self) -> RedisResult<()> {
        self.query(&redis::cmd("PING")).await
    }

    /// Redis's clock, which is the only one that decides anything.
    pub async fn now_ms(&self) -> RedisResult<u64> {
        self.query(&redis::cmd("TIME")).await.map(super::time_in_ms)
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        Ok(self.send(command).await?.reply)
    }

    /// For a write that someone is about to be told of.
    pub async fn write<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.send(command).await?.replicated().await
    }

    pub async fn send<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<Answer<'_, T>> {
        let Self { topology, slot, connection, redirect_for } = self;
        let (mut node, mut asking) = (topology.owner(*slot).await?, false);
        let mut refused_since = None;
        loop {
            let error = match connection(&node).send(command, asking).await {
                Ok((reply, wire)) => return Ok(Answer { reply, topology, node, wire }),
                Err(error) => error,
            };
            let is_repeat = refused_since.is_some();
            let waited = refused_since.get_or_insert_with(Instant::now).elapsed();
            let next = topology.reroute(*slot, &node, &error);
            (node, asking) = next.filter(|_| waited < *redirect_for).ok_or(error)?;
            if is_repeat {
                sleep(WHILE_MOVING).await;
            }
        }
    }
}
