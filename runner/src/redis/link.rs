//! Routes commands to whichever primary owns a slot, following a cluster's redirects.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use redis::{Cmd, FromRedisValue, RedisResult};
use tokio::time::sleep;

use super::{
    connection::{Connection, ReplicatedSocket, TIMEOUT},
    node::Node,
    topology::Topology,
};

const WHILE_MOVING: Duration = Duration::from_millis(20);

/// Sends one kind of traffic to the primary of one slot. A command runs at most once: after an
/// error for which [`super::is_outage`] is true, it may or may not have run.
#[derive(Clone)]
pub struct Link {
    topology: Arc<Topology>,
    slot: u16,
    connection: fn(&Node) -> &Connection,
    /// How long a command follows redirects, or waits for a slot that is moving.
    redirect_for: Duration,
}

/// The reply to a write that a failover could still lose. [`Self::replicated`] waits until it is safe.
pub struct UnconfirmedReply<'a, T> {
    pub reply: T,
    topology: &'a Topology,
    node: Arc<Node>,
    socket: ReplicatedSocket,
}

impl<T> UnconfirmedReply<'_, T> {
    /// Returns the reply once a replica has the write. With no replicas, it checks instead that the
    /// server is still the primary.
    pub async fn replicated(self) -> RedisResult<T> {
        match self.node.has_replicas().await? {
            true => self.node.wait_for_replica(self.socket).await?,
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

    /// A link that returns a redirect as an error, for a command that would be out of date if it waited.
    pub fn without_redirects(&self) -> Self {
        Self { redirect_for: Duration::ZERO, ..self.clone() }
    }

    pub async fn ping(&self) -> RedisResult<()> {
        self.query(&redis::cmd("PING")).await
    }

    /// Redis's time. All deadlines use this clock, so that runners' own clocks need not agree.
    pub async fn now_ms(&self) -> RedisResult<u64> {
        self.query(&redis::cmd("TIME")).await.map(super::time_in_ms)
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        Ok(self.send(command).await?.reply)
    }

    /// Like [`Self::query`], but waits for a replica. For a write that will be acknowledged to a client.
    pub async fn write<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.send(command).await?.replicated().await
    }

    pub async fn send<T: FromRedisValue>(
        &self,
        command: &Cmd,
    ) -> RedisResult<UnconfirmedReply<'_, T>> {
        let Self { topology, slot, connection, redirect_for } = self;
        let (mut node, mut asking) = (topology.owner(*slot).await?, false);
        let mut refused_since = None;
        loop {
            let error = match connection(&node).send(command, asking).await {
                Ok((reply, socket)) => {
                    return Ok(UnconfirmedReply { reply, topology, node, socket });
                }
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
