//! Stops a queue's claims while a server that its jobs need is out. The server's return is found by
//! probes, because running handlers to find out would repeat their mail and requests.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Backoff, Context};
use crate::{model::Server, redis::is_outage};

/// Which servers the queue's attempts have found to be out.
#[derive(Default)]
pub(super) struct Gate {
    database: AtomicBool,
    redis: AtomicBool,
}

impl Gate {
    pub fn close(&self, server: Server) {
        match server {
            Server::Database => self.database.store(true, Relaxed),
            Server::Redis => self.redis.store(true, Relaxed),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.database.load(Relaxed) || self.redis.load(Relaxed)
    }

    /// Returns when those servers can be used again.
    pub async fn reopen(&self, context: &Context) {
        let Context { tenant, queue, .. } = context;
        if self.database.swap(false, Relaxed)
            && let Some(database) = &tenant.database
        {
            database.up().await;
        }
        let mut backoff = Backoff::default();
        // A Redis that refuses the probe because it is full holds the claims back by itself.
        while self.redis.swap(false, Relaxed) && queue.probe().await.is_err_and(|it| is_outage(&it))
        {
            self.close(Server::Redis);
            backoff.wait().await;
        }
    }
}

pub(super) async fn is_usable(server: Server, Context { tenant, queue, .. }: &Context) -> bool {
    match (server, &tenant.database) {
        (Server::Database, Some(database)) => database.probe(queue.name()).await.is_ok(),
        (Server::Database, None) => true,
        (Server::Redis, _) => queue.probe().await.is_ok(),
    }
}
