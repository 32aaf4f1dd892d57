//! Finds out whose fault a failure was. `RetryPolicy::next` then decides what that costs the job.
//!
//! A server is never taken to be out on one attempt's word, since the job itself may be what breaks
//! its connection. A probe that fails makes it an outage; one that succeeds makes it a setback.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use tokio::time::timeout;

use super::{Context, attempt::Attempt};
use crate::{
    model::{Failure, Server},
    sandbox::{Contact, Ran},
    sql::SqlError,
};

const SILENCE: Duration = Duration::from_millis(100);

impl Attempt {
    /// Rolls a failed run back. If a server let the handler down, what the handler made of that is
    /// not held against the job.
    pub async fn blame_run(&self, mut ran: Ran, failure: Failure) -> Failure {
        let server_error = ran.transaction.server_error().cloned();
        let is_suspect = matches!(ran.transaction.failure(), Some(SqlError::Suspect(_)));
        let is_silent = ran.redis == Contact::Awaited && self.redis_is_silent().await;
        // This fails if the statement that ran out of time was waiting for a server that is gone.
        let rolled_back = ran.transaction.rollback().await;
        let gone =
            rolled_back.err().filter(|it| matches!(it, SqlError::Lost(_) | SqlError::Down(_)));
        match gone.or(server_error) {
            _ if is_silent => Failure::Outage(Server::Redis),
            _ if ran.redis == Contact::Failed => {
                let setback = Failure::Setback("Redis could not serve the attempt".into());
                self.unless_out(Server::Redis, setback).await
            }
            Some(error) => self.blame(&error).await,
            None if is_suspect => self.unless_out(Server::Database, failure).await,
            None if ran.relay_failed => self.unless_out(Server::Relay, failure).await,
            None => failure,
        }
    }

    /// What an SQL error means for the job.
    pub async fn blame(&self, error: &SqlError) -> Failure {
        let uncommitted = || Failure::retry(format!("the job's SQL did not commit: {error}"));
        match error {
            SqlError::Refused(_) => uncommitted(),
            SqlError::Suspect(_) => self.unless_out(Server::Database, uncommitted()).await,
            SqlError::Down(_) => Failure::Outage(Server::Database),
            SqlError::Conflict(_) | SqlError::ConnectionLimit(_) | SqlError::Queued => {
                Failure::Setback(error.to_string())
            }
            // With nothing to repeat, the next attempt serves as the probe.
            SqlError::Lost(_) if !self.called_out.load(Relaxed) => {
                Failure::Setback(error.to_string())
            }
            SqlError::Lost(_) | SqlError::Receipt(_) => {
                self.unless_out(Server::Database, Failure::Setback(error.to_string())).await
            }
        }
    }

    /// The failure stands only if a probe succeeds. That of a database also closes the idle
    /// connections, which on MySQL keep the privileges that they were opened with.
    async fn unless_out(&self, server: Server, failure: Failure) -> Failure {
        self.probe(server, Instant::now()).await.err().unwrap_or(failure)
    }

    /// Fails unless the server has been seen to work since that time.
    pub async fn probe(&self, server: Server, since: Instant) -> Result<(), Failure> {
        let Context { tenant, queue, .. } = &*self.context;
        let works = match (server, &tenant.database) {
            (Server::Database, Some(database)) => database.probe(queue.name(), since).await.is_ok(),
            (Server::Database, None) => true,
            (Server::Relay, _) => match &tenant.relay {
                Some(relay) => relay.probe(since).await.is_ok(),
                None => true,
            },
            (Server::Redis, _) => queue.probe().await.is_ok(),
        };
        works.then_some(()).ok_or(Failure::Outage(server))
    }

    async fn redis_is_silent(&self) -> bool {
        let ping = self.context.tenant.store.redis().guests.ping();
        !matches!(timeout(SILENCE, ping).await, Ok(Ok(())))
    }
}
