//! Stops a queue's claims while a server that its jobs need is out. The server's return is found by
//! probes, because running handlers to find out would repeat their mail and requests.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Backoff, Context};
use crate::model::Server;

/// Which servers the queue's attempts have found to be out.
#[derive(Default)]
pub(super) struct Gate {
    database: AtomicBool,
    redis: AtomicBool,
    relay: AtomicBool,
}

impl Gate {
    pub fn close(&self, server: Server) {
        match server {
            Server::Database => self.database.store(true, Relaxed),
            Server::Redis => self.redis.store(true, Relaxed),
            Server::Relay => self.relay.store(true, Relaxed),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.database.load(Relaxed) || self.redis.load(Relaxed) || self.relay.load(Relaxed)
    }

    /// Returns when those servers can be used again.
    pub async fn reopen(&self, context: &Context) {
        let Context { tenant, .. } = context;
        if self.database.swap(false, Relaxed)
            && let Some(database) = &tenant.database
        {
            database.up().await;
        }
        if self.redis.swap(false, Relaxed) {
            await_redis(context).await;
        }
        if self.relay.swap(false, Relaxed)
            && let Some(relay) = &tenant.relay
        {
            relay.up().await;
        }
    }
}

async fn await_redis(Context { tenant, queue, .. }: &Context) {
    let (mut backoff, mut logged) = (Backoff::default(), false);
    loop {
        backoff.wait().await;
        // A full Redis holds the claims back by itself, on every runner.
        let Some(error) = queue.probe().await.err().filter(|it| it.code() != Some("OOM")) else {
            return;
        };
        // An outage of the whole server is logged where it is detected.
        if !logged && tenant.store.redis().claims.ping().await.is_ok() {
            let (tenant, queue) = (&tenant.name, queue.name());
            tracing::warn!(%tenant, %queue, %error, "handlers cannot use Redis; their jobs wait");
            logged = true;
        }
    }
}
