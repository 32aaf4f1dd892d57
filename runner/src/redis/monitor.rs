//! Health checks of the primaries, and the background loop that follows failovers.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use redis::RedisResult;
use tokio::time::sleep;

use super::{
    address::Kind, connection::Connection, errors::outage, node::Node, replication::Replication,
    topology::Topology,
};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_WHILE_DOWN: Duration = Duration::from_millis(100);

impl Topology {
    /// Checks, over one kind of connection, that every primary answers, is still a primary, and
    /// serves commands. Returns the replication state of each.
    pub async fn check(&self, over: fn(&Node) -> &Connection) -> RedisResult<Vec<Replication>> {
        let nodes = self.nodes().await?;
        let check = async |node: &Arc<Node>| match node.examine(over(node)).await? {
            // A server that is loading its data, or cannot save it, answers INFO but not PING.
            found if found.is_primary => {
                over(node).query(&redis::cmd("PING")).await.map(|()| found)
            }
            _ => {
                self.abandon(node);
                Err(outage(format!("{} is a replica", node.address().addr())))
            }
        };
        // Every check runs to its end even if another fails, because each updates its node's state.
        join_all(nodes.iter().map(check)).await.into_iter().collect()
    }

    /// Runs for ever. It follows failovers, finds connections that have gone silent, and logs once
    /// when Redis goes away and once when it is back.
    pub async fn keep_alive(&self) {
        // A separate loop, because a check waits seconds for a primary that has frozen.
        let follow = async {
            loop {
                // If no Sentinel or node answers, the last known primaries stay in use.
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
                    (false, Ok(_)) => tracing::info!("Redis is back"),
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
