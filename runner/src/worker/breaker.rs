//! A circuit breaker: stops a queue's claims while a server that its jobs need is out.

use std::{collections::BTreeSet, sync::Mutex};

use super::{backoff::Backoff, context::QueueContext};
use crate::{model::Server, store};

/// The servers that the queue's attempts have found to be out.
#[derive(Default)]
pub(super) struct Breaker(Mutex<BTreeSet<Server>>);

impl Breaker {
    pub fn trip(&self, server: Server) {
        self.0.lock().unwrap().insert(server);
    }

    pub fn is_tripped(&self) -> bool {
        !self.0.lock().unwrap().is_empty()
    }

    /// Returns when probes show that those servers are back.
    pub async fn until_reset(&self, context: &QueueContext) {
        let next = || self.0.lock().unwrap().pop_first();
        while let Some(server) = next() {
            match (server, &context.tenant.database, &context.tenant.relay) {
                (Server::Redis, ..) => until_redis_is_up(context).await,
                (Server::Database, Some(database), _) => database.until_up().await,
                (Server::Relay, _, Some(relay)) => relay.until_up().await,
                (Server::Database | Server::Relay, ..) => {}
            }
        }
    }
}

async fn until_redis_is_up(QueueContext { tenant, queue, .. }: &QueueContext) {
    let (mut backoff, mut logged) = (Backoff::default(), false);
    loop {
        backoff.wait().await;
        // A full Redis holds the claims back by itself, on every runner.
        let Some(error) =
            store::claim::probe(queue).await.err().filter(|it| it.code() != Some("OOM"))
        else {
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
