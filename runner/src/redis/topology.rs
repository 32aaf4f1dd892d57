//! Which primary has which slot, kept up to date through failovers and moves.

use std::{
    sync::{Arc, RwLock},
    time::Duration,
};

use futures_util::future::try_join_all;
use redis::{ConnectionInfo, RedisResult};
use tokio::{runtime::Handle, sync::Mutex, time::sleep};

use super::{
    Address, Watcher,
    address::{Kind, Place},
    connection::{Connection, outage},
    discovery::{Discovery, SLOTS},
    node::Node,
};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_WHILE_DOWN: Duration = Duration::from_millis(100);

pub(super) struct Topology {
    pub address: Address,
    pub watcher: Arc<Watcher>,
    pub runtime: Handle,
    discovery: Mutex<Discovery>,
    shards: RwLock<Shards>,
}

#[derive(Default)]
struct Shards {
    nodes: Vec<Arc<Node>>,
    /// For each slot, an index into `nodes`. It is empty for a single server.
    owners: Vec<Option<u16>>,
}

impl Topology {
    pub fn new(address: Address) -> Self {
        let runtime = Handle::current();
        let discovery = Discovery::new(address.clone(), runtime.clone()).into();
        let topology = Self {
            address,
            runtime,
            discovery,
            watcher: Arc::default(),
            shards: RwLock::default(),
        };
        if let Kind::Single = topology.address.kind {
            topology.index(&mut topology.shards.write().unwrap(), topology.address.primary.clone());
        }
        topology
    }

    pub fn known_owner(&self, slot: u16) -> Option<Arc<Node>> {
        let Shards { nodes, owners } = &*self.shards.read().unwrap();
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

    /// One slot of each primary.
    pub async fn shards(&self) -> RedisResult<Vec<u16>> {
        self.owner(0).await?;
        let Shards { nodes, owners } = &*self.shards.read().unwrap();
        let first_slot = |index| owners.iter().position(|owner| *owner == Some(index as u16));
        let slots = Vec::from_iter((0..nodes.len()).filter_map(first_slot).map(|slot| slot as u16));
        Ok(if slots.is_empty() { vec![0] } else { slots })
    }

    /// The node that a redirect names. With a slot, it has that slot from now on.
    pub fn redirect(&self, place: Place, slot: Option<u16>) -> Arc<Node> {
        let mut shards = self.shards.write().unwrap();
        let index = self.index(&mut shards, self.address.at(place));
        if let Some(owner) = slot.and_then(|slot| shards.owners.get_mut(usize::from(slot)))
            && owner.replace(index) != Some(index)
        {
            self.watcher.wake_all();
        }
        shards.nodes[usize::from(index)].clone()
    }

    /// Closes all connections to a server that has become a replica. Behind a managed failover, new
    /// ones to the same address reach the new primary.
    pub fn abandon(&self, demoted: &Arc<Node>) {
        let mut shards = self.shards.write().unwrap();
        if let Some(node) = shards.nodes.iter_mut().find(|node| Arc::ptr_eq(node, demoted)) {
            *node = Node::new(demoted.address().clone(), self.watcher.clone(), &self.runtime);
        }
    }

    fn index(&self, shards: &mut Shards, server: ConnectionInfo) -> u16 {
        let known = shards.nodes.iter().position(|node| node.address().addr() == server.addr());
        known.unwrap_or_else(|| {
            shards.nodes.push(Node::new(server, self.watcher.clone(), &self.runtime));
            shards.nodes.len() - 1
        }) as u16
    }

    /// A node that stays keeps its connections.
    async fn refresh(&self) -> RedisResult<()> {
        let mut discovery = self.discovery.lock().await;
        let Some(layout) = discovery.ask().await? else { return Ok(()) };
        let mut old = self.shards.write().unwrap();
        let mut new = Shards { nodes: old.nodes.clone(), owners: vec![None; SLOTS.into()] };
        new.nodes.retain(|node| {
            layout
                .iter()
                .any(|(_, place)| self.address.at(place.clone()).addr() == node.address().addr())
        });
        for (slots, place) in layout {
            let index = self.index(&mut new, self.address.at(place));
            slots.for_each(|slot| new.owners[usize::from(slot)] = Some(index));
        }
        let places = |shards: &Shards| {
            Vec::from_iter(shards.nodes.iter().map(|it| it.address().addr().to_string()))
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

    /// Whether every primary answers, over one kind of connection, and still is one.
    pub async fn check(&self, over: fn(&Node) -> &Connection) -> RedisResult<()> {
        self.owner(0).await?;
        let nodes = self.shards.read().unwrap().nodes.clone();
        let check = async |node: &Arc<Node>| match node.is_primary(over(node)).await? {
            true => Ok(()),
            false => {
                self.abandon(node);
                Err(outage(format!("{} is a replica", node.address().addr())))
            }
        };
        try_join_all(nodes.iter().map(check)).await.map(drop)
    }

    /// Runs for ever. It follows failovers, finds connections that have gone silent, and says once
    /// when Redis goes away and once when it is back.
    pub async fn keep_alive(&self) {
        // Apart from the checks, which wait seconds for a primary that has frozen.
        let follow = async {
            loop {
                // With no one to ask, the primaries are taken to be where they were.
                let _ = self.refresh().await;
                sleep(CHECK_EVERY).await;
            }
        };
        let check = async {
            let mut up = true;
            loop {
                self.watcher.disconnected_or(if up { CHECK_EVERY } else { CHECK_WHILE_DOWN }).await;
                let checked = self.check(|node| &node.claims).await;
                match (std::mem::replace(&mut up, checked.is_ok()), checked) {
                    (true, Err(error)) => {
                        tracing::warn!(%error, "Redis is unreachable; jobs wait until it is back");
                    }
                    (false, Ok(())) => tracing::info!("Redis is back"),
                    _ => {}
                }
            }
        };
        match self.address.kind {
            Kind::Single => check.await,
            _ => drop(tokio::join!(follow, check)),
        }
    }
}
