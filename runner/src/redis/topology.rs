//! Which primary has which slot, kept up to date through failovers and moves.

use std::{
    sync::{
        Arc, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use redis::{ConnectionInfo, RedisError, RedisResult};
use tokio::sync::Mutex;

use super::{
    Address, Watcher,
    address::{HostPort, Kind, host_port},
    dialer::Dialer,
    discovery::{Discovery, SLOTS, SlotMap},
    errors::outage,
    node::Node,
};

/// How long the Sentinels' confirmation of a primary stays valid.
const CONFIRMED_FOR: Duration = Duration::from_secs(3);

pub(super) struct Topology {
    pub address: Address,
    pub watcher: Arc<Watcher>,
    dialer: Dialer,
    discovery: Mutex<Discovery>,
    shards: RwLock<Shards>,
    doubted: AtomicBool,
}

#[derive(Default)]
struct Shards {
    nodes: Vec<Arc<Node>>,
    /// For each slot, an index into `nodes`. Empty for a single server.
    owners: Vec<Option<u16>>,
    /// When a Sentinel that reaches a majority last confirmed the primary.
    confirmed: Option<Instant>,
}

impl Shards {
    /// The nodes that own a slot. This leaves out a node that is still receiving its first one.
    fn primaries(&self) -> impl Iterator<Item = &Arc<Node>> {
        let owns = |index| self.owners.is_empty() || self.owners.contains(&Some(index));
        self.nodes.iter().zip(0..).filter(move |&(_, index)| owns(index)).map(|(node, _)| node)
    }
}

impl Topology {
    pub fn new(address: Address) -> Self {
        let dialer = Dialer::new(&address);
        let discovery = Discovery::new(address.clone(), dialer.clone()).into();
        let topology = Self {
            address,
            dialer,
            discovery,
            watcher: Arc::default(),
            shards: RwLock::default(),
            doubted: AtomicBool::new(false),
        };
        if let Kind::Single = topology.address.kind {
            topology.index(&mut topology.shards.write().unwrap(), topology.address.primary.clone());
        }
        topology
    }

    pub fn known_owner(&self, slot: u16) -> Option<Arc<Node>> {
        let Shards { nodes, owners, .. } = &*self.shards.read().unwrap();
        let index = owners.get(usize::from(slot)).map_or(Some(0), |owner| *owner)?;
        nodes.get(usize::from(index)).cloned()
    }

    pub async fn owner(&self, slot: u16) -> RedisResult<Arc<Node>> {
        if let Some(owner) = self.known_owner(slot) {
            return Ok(owner);
        }
        Box::pin(self.refresh()).await?;
        self.known_owner(slot).ok_or_else(|| outage(format!("no node has the slot {slot}")))
    }

    pub async fn nodes(&self) -> RedisResult<Vec<Arc<Node>>> {
        self.owner(0).await?;
        Ok(self.shards.read().unwrap().nodes.clone())
    }

    /// One slot of each primary.
    pub async fn shards(&self) -> RedisResult<Vec<u16>> {
        self.owner(0).await?;
        let Shards { nodes, owners, .. } = &*self.shards.read().unwrap();
        let first_slot = |index| owners.iter().position(|owner| *owner == Some(index as u16));
        let slots = Vec::from_iter((0..nodes.len()).filter_map(first_slot).map(|slot| slot as u16));
        Ok(if slots.is_empty() { vec![0] } else { slots })
    }

    /// Where to resend a command that a node refused without running it, and whether to send
    /// `ASKING` first. `None` if the error is not a redirect.
    pub fn reroute(
        &self,
        slot: u16,
        node: &Arc<Node>,
        error: &RedisError,
    ) -> Option<(Arc<Node>, bool)> {
        let named = || {
            let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
            // An empty host means that of the node that replied.
            let host = if host.is_empty() { host_port(node.address())?.0 } else { host.into() };
            Some((host, port.parse().ok()?))
        };
        match error.code()? {
            "MOVED" => Some((self.redirect(named()?, Some(slot)), false)),
            "ASK" => Some((self.redirect(named()?, None), true)),
            "TRYAGAIN" => Some((self.known_owner(slot)?, false)),
            "READONLY" => {
                self.abandon(node);
                None
            }
            _ => None,
        }
    }

    /// Has the Sentinels confirm a primary that has no replica, because it may be cut off and
    /// already replaced. A cluster's primary stops by itself in that case, and a single address has
    /// no one to ask.
    pub async fn confirm_primary(&self, node: &Arc<Node>) -> RedisResult<()> {
        let is_confirmed = || {
            let recently = self
                .shards
                .read()
                .unwrap()
                .confirmed
                .is_some_and(|at| at.elapsed() < CONFIRMED_FOR);
            recently && !node.demoted.load(Relaxed)
        };
        if !matches!(self.address.kind, Kind::Sentinel { .. }) || is_confirmed() {
            self.doubted.store(false, Relaxed);
            return Ok(());
        }
        let _ = Box::pin(self.refresh()).await;
        let why = "Redis has no replica, and no majority of Sentinels says that it is the primary";
        let confirmed = is_confirmed();
        if !self.doubted.swap(!confirmed, Relaxed) && !confirmed {
            tracing::warn!("{why}; jobs wait for either");
        }
        confirmed.then_some(()).ok_or_else(|| outage(why))
    }

    /// Returns the node that a redirect names. With a `slot` (for `MOVED`), records it as the new owner.
    fn redirect(&self, place: HostPort, slot: Option<u16>) -> Arc<Node> {
        let mut shards = self.shards.write().unwrap();
        let index = self.index(&mut shards, self.address.at(place));
        if let Some(owner) = slot.and_then(|slot| shards.owners.get_mut(usize::from(slot)))
            && owner.replace(index) != Some(index)
        {
            self.watcher.wake_all();
        }
        shards.nodes[usize::from(index)].clone()
    }

    /// Closes all connections to a server that has become a replica. After a managed service's
    /// failover, new connections to the same address reach the new primary.
    pub fn abandon(&self, demoted: &Arc<Node>) {
        demoted.demoted.store(true, Relaxed);
        let mut shards = self.shards.write().unwrap();
        if let Some(node) = shards.nodes.iter_mut().find(|node| Arc::ptr_eq(node, demoted)) {
            *node = Node::new(demoted.address().clone(), self.watcher.clone(), &self.dialer);
        }
    }

    fn index(&self, shards: &mut Shards, server: ConnectionInfo) -> u16 {
        let known = shards.nodes.iter().position(|node| node.address().addr() == server.addr());
        known.unwrap_or_else(|| {
            shards.nodes.push(Node::new(server, self.watcher.clone(), &self.dialer));
            shards.nodes.len() - 1
        }) as u16
    }

    /// Asks where the primaries are, and updates the slot map. Nodes that remain keep their connections.
    pub async fn refresh(&self) -> RedisResult<()> {
        let (mut discovery, asked) = (self.discovery.lock().await, Instant::now());
        let Some(SlotMap { ranges, has_majority }) = discovery.ask().await? else { return Ok(()) };
        let mut old = self.shards.write().unwrap();
        let has_slots = |node: &Arc<Node>| {
            ranges.iter().any(|(_, at)| host_port(node.address()).as_ref() == Some(at))
        };
        let mut new = Shards {
            nodes: old.nodes.iter().filter(|node| has_slots(node)).cloned().collect(),
            owners: vec![None; SLOTS.into()],
            confirmed: has_majority.then_some(asked),
        };
        for node in old.primaries().filter(|node| !has_slots(node)) {
            node.demoted.store(true, Relaxed);
        }
        for (slots, place) in ranges {
            let index = self.index(&mut new, self.address.at(place));
            slots.for_each(|slot| new.owners[usize::from(slot)] = Some(index));
        }
        let places = |shards: &Shards| {
            Vec::from_iter(shards.primaries().map(|it| it.address().addr().to_string()))
        };
        if places(&new) != places(&old) && !old.nodes.is_empty() {
            tracing::info!(primaries = places(&new).join(" "), "Redis has moved");
        }
        if places(&new) != places(&old) || new.owners != old.owners {
            // The new owners track none of the keys yet.
            self.watcher.wake_all();
        }
        *old = new;
        Ok(())
    }
}
