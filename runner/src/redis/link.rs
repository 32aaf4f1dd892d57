//! The way to whichever primary has a slot.

use std::{
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use redis::{Cmd, FromRedisValue, RedisError, RedisResult};
use tokio::{runtime::Handle, time::sleep};

use super::{
    Listener,
    address::place,
    connection::{Connection, TIMEOUT, Wire},
    node::Node,
    topology::Topology,
};

const WHILE_MOVING: Duration = Duration::from_millis(20);

/// A command runs at most once. After an error that [`super::is_outage`], it may or may not have.
pub struct Link {
    topology: Arc<Topology>,
    slot: u16,
    route: Route,
}

enum Route {
    /// One of the primary's own connections. Redirects are followed.
    Shared(fn(&Node) -> &Connection),
    /// A redirect is an error here, since what the listener has heard no longer holds.
    Own(Subscriber),
}

/// A connection of a listener's own, with the primary that it was made to.
struct Subscriber {
    listener: Arc<dyn Listener>,
    made: Mutex<Option<(Weak<Node>, Arc<Connection>)>>,
}

/// A reply that its server may yet forget, in a failover.
pub struct Answer<T> {
    pub reply: T,
    node: Arc<Node>,
    wire: Wire,
}

impl<T> Answer<T> {
    /// The reply, once a replica has the write, if the primary has replicas.
    pub async fn replicated(self) -> RedisResult<T> {
        self.node.replicated(self.wire).await.map(|()| self.reply)
    }
}

impl Link {
    pub(super) fn shared(
        topology: Arc<Topology>,
        slot: u16,
        which: fn(&Node) -> &Connection,
    ) -> Self {
        Self { topology, slot, route: Route::Shared(which) }
    }

    pub(super) fn own(topology: Arc<Topology>, slot: u16, listener: Arc<dyn Listener>) -> Self {
        Self { topology, slot, route: Route::Own(Subscriber { listener, made: Mutex::default() }) }
    }

    pub async fn ping(&self) -> RedisResult<()> {
        self.query(&redis::cmd("PING")).await
    }

    /// Redis's clock, which is the only one that decides anything.
    pub async fn now_ms(&self) -> RedisResult<u64> {
        let (seconds, micros): (u64, u64) = self.query(&redis::cmd("TIME")).await?;
        Ok(seconds * 1000 + micros / 1000)
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        Ok(self.send(command).await?.reply)
    }

    /// For a write that someone is about to be told of.
    pub async fn write<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.send(command).await?.replicated().await
    }

    pub async fn send<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<Answer<T>> {
        let (mut node, mut asking) = (self.topology.owner(self.slot).await?, false);
        let mut refused_since = None;
        loop {
            let sent = match &self.route {
                Route::Shared(which) => which(&node).send(command, asking).await,
                Route::Own(own) => {
                    own.connection_to(&node, &self.topology.runtime).send(command, false).await
                }
            };
            let error = match sent {
                Ok((reply, wire)) => return Ok(Answer { reply, node, wire }),
                Err(error) => error,
            };
            let is_repeat = refused_since.is_some();
            let waited = refused_since.get_or_insert_with(Instant::now).elapsed();
            (node, asking) =
                self.reroute(&node, &error).filter(|_| waited < TIMEOUT).ok_or(error)?;
            if is_repeat {
                sleep(WHILE_MOVING).await;
            }
        }
    }

    /// Where to send a command that a node has refused unrun, and whether to say `ASKING` first.
    fn reroute(&self, node: &Arc<Node>, error: &RedisError) -> Option<(Arc<Node>, bool)> {
        let named = || {
            let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
            // No host means the same one.
            let host = if host.is_empty() { place(node.address())?.0 } else { host.into() };
            Some((host, port.parse().ok()?))
        };
        let next = match error.code()? {
            "MOVED" => (self.topology.redirect(named()?, Some(self.slot)), false),
            "ASK" => (self.topology.redirect(named()?, None), true),
            "TRYAGAIN" => (self.topology.known_owner(self.slot)?, false),
            "READONLY" => {
                self.topology.abandon(node);
                return None;
            }
            _ => return None,
        };
        matches!(self.route, Route::Shared(_)).then_some(next)
    }

    /// Whether a listener's next command will go over a new connection, to a new primary.
    pub fn has_moved(&self) -> bool {
        let Route::Own(Subscriber { made, .. }) = &self.route else { return false };
        let owner = self.topology.known_owner(self.slot);
        let stayed =
            |(node, _): &(Weak<Node>, _)| owner.iter().any(|it| Arc::as_ptr(it) == node.as_ptr());
        !made.lock().unwrap().as_ref().is_none_or(stayed)
    }
}

impl Subscriber {
    fn connection_to(&self, owner: &Arc<Node>, runtime: &Handle) -> Arc<Connection> {
        let mut made = self.made.lock().unwrap();
        made.take_if(|(node, _)| node.as_ptr() != Arc::as_ptr(owner));
        let connect = || {
            let (address, listener) = (owner.address().clone(), Some(self.listener.clone()));
            let connection = Connection::new(address, TIMEOUT, listener, runtime.clone());
            (Arc::downgrade(owner), Arc::new(connection))
        };
        made.get_or_insert_with(connect).1.clone()
    }
}
