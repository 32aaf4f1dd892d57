//! Asks the Sentinels or the cluster where the primaries are.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{join_all, select_ok},
};
use redis::{InfoDict, RedisResult, Value, from_redis_value};
use tokio::time::timeout;

use super::{
    Address,
    address::{HostPort, Kind, host_port},
    connection::{Connection, TIMEOUT},
    dialer::Dialer,
    errors::outage,
};

pub(super) const SLOTS: u16 = 16384;
/// Short, so that one slow Sentinel does not delay a failover that the others report.
const SENTINEL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct SlotMap {
    /// Which primary has which slots.
    pub ranges: Vec<(RangeInclusive<u16>, HostPort)>,
    /// Whether the Sentinel or node that answered can reach a majority of its peers.
    pub has_majority: bool,
}

/// One Sentinel's answer. The field order makes the most trustworthy answer the greatest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SentinelView {
    epoch: u64,
    has_majority: bool,
    primary: HostPort,
}

pub(super) struct Discovery {
    address: Address,
    dialer: Dialer,
    /// The Sentinels, or the cluster's seeds and every node that it last named.
    contacts: Vec<Arc<Connection>>,
    /// The `config-epoch` of the latest failover that a Sentinel has reported.
    epoch: u64,
}

impl Discovery {
    pub fn new(address: Address, dialer: Dialer) -> Self {
        let open = |server| Arc::new(Connection::new(server, TIMEOUT, None, dialer.clone()));
        let contacts = match &address.kind {
            Kind::Single => Vec::new(),
            Kind::Sentinel { sentinels, .. } => sentinels.iter().cloned().map(open).collect(),
            Kind::Cluster { seeds } => {
                seeds.iter().map(|seed| open(address.at(seed.clone()))).collect()
            }
        };
        Self { address, dialer, contacts, epoch: 0 }
    }

    /// `None` for a single server, which is always at its address.
    pub async fn ask(&mut self) -> RedisResult<Option<SlotMap>> {
        match self.address.kind.clone() {
            Kind::Single => Ok(None),
            Kind::Sentinel { name, .. } => self.primary(&name).await.map(Some),
            Kind::Cluster { seeds } => self.shards(seeds.len()).await.map(Some),
        }
    }

    /// Asks every Sentinel. One that is cut off from the others still names the old primary, with an
    /// older epoch. An older epoch is accepted only if all of them report it, as after a fresh set-up.
    async fn primary(&mut self, name: &str) -> RedisResult<SlotMap> {
        let ask = async |sentinel: &Arc<Connection>| {
            let answer = timeout(SENTINEL_TIMEOUT, view_of(sentinel, name)).await;
            answer.unwrap_or_else(|_| Err(outage("the Sentinel does not answer")))
        };
        let views = join_all(self.contacts.iter().map(ask)).await;
        let all_answered = views.iter().all(Result::is_ok);
        let best = views.into_iter().max_by(|a, b| a.as_ref().ok().cmp(&b.as_ref().ok()));
        let SentinelView { epoch, has_majority, primary } =
            best.expect("the address names a Sentinel")?;
        if epoch < self.epoch && !(all_answered && has_majority) {
            return Err(outage("only Sentinels that have missed the last failover answer"));
        }
        self.epoch = epoch;
        Ok(SlotMap { ranges: vec![(0..=SLOTS - 1, primary)], has_majority })
    }

    /// Takes the slot map of the first node that reports a healthy cluster. A slightly stale map
    /// does no harm, because it is soon refreshed.
    async fn shards(&mut self, seeds: usize) -> RedisResult<SlotMap> {
        let answers = self.contacts.iter().map(|node| slots(node).boxed());
        let ranges = select_ok(answers).await?.0;

        let named = Vec::from_iter(ranges.iter().flat_map(|(_, nodes)| nodes));
        let is_at =
            |node: &Connection, at: &HostPort| host_port(&node.address).as_ref() == Some(at);
        let is_gone = |node: &mut Arc<Connection>| !named.iter().any(|at| is_at(node, at));
        self.contacts.extract_if(seeds.., is_gone).for_each(drop);
        for at in named {
            if !self.contacts.iter().any(|node| is_at(node, at)) {
                let server = self.address.at(at.clone());
                self.contacts
                    .push(Connection::new(server, TIMEOUT, None, self.dialer.clone()).into());
            }
        }
        let owned = |(slots, nodes): (_, Vec<HostPort>)| Some((slots, nodes.into_iter().next()?));
        Ok(SlotMap { ranges: ranges.into_iter().filter_map(owned).collect(), has_majority: true })
    }
}

/// Reads the epoch first, so that the primary's address is never older than the epoch.
async fn view_of(sentinel: &Connection, name: &str) -> RedisResult<SentinelView> {
    let ask = |what: &str| redis::cmd("SENTINEL").arg((what, name)).take();
    let state: HashMap<String, String> = sentinel.query(&ask("MASTER")).await?;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    let primary = sentinel.query(&ask("GET-MASTER-ADDR-BY-NAME")).await?;
    let has_majority = sentinel.query::<()>(&ask("CKQUORUM")).await.is_ok();
    Ok(SentinelView { epoch, has_majority, primary })
}

/// Each range of slots with its nodes, the primary first.
async fn slots(node: &Connection) -> RedisResult<Vec<(RangeInclusive<u16>, Vec<HostPort>)>> {
    let info: InfoDict = node.query(redis::cmd("CLUSTER").arg("INFO")).await?;
    if info.get::<String>("cluster_state").is_none_or(|state| state != "ok") {
        return Err(outage("the cluster is down"));
    }
    let ranges: Vec<Vec<Value>> = node.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
    let (own_host, _) = host_port(&node.address).unwrap_or_default();
    let holder = |holder: &Value| {
        let [host, port, ..] = holder.as_sequence()? else { return None };
        // An empty host means the node that was asked.
        let host = from_redis_value::<String>(host.clone()).ok().filter(|host| !host.is_empty());
        Some((host.unwrap_or(own_host.clone()), from_redis_value(port.clone()).ok()?))
    };
    let range = |range: &Vec<Value>| {
        let [Value::Int(first), Value::Int(last), holders @ ..] = &range[..] else { return None };
        let slots = u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?.min(SLOTS - 1);
        Some((slots, holders.iter().map(holder).collect::<Option<_>>()?))
    };
    Ok(ranges.iter().filter_map(range).collect())
}
