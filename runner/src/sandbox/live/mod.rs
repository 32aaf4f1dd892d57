//! The backend of real attempts: the tenant's database, Redis, relay and HTTP hosts.

mod connect;
mod demand;
pub(super) mod http;
pub(super) mod mail;
mod mail_header;
mod socket;

use std::{sync::Arc, time::Instant};

use async_trait::async_trait;
use hyper::{Request, Response};
use wasmtime_wasi_http::{RequestOptions, WasiBody};

pub use self::http::HttpClient;
use super::{
    backend::{Backend, HttpResult, RelayContact},
    console::Console,
    wit::mail::Message,
};
use crate::{
    model::{Effect, HostError, Name, Server, command::Command},
    sql::{Commit, KeepRows, QueryResult, Receipt, SqlError, Transaction, Value},
    store::{self, CommandError, CommandLimits, Cost, FencedId, Queue, Reply, Step, Verdict},
    tenant::Tenant,
};

pub struct Live {
    pub tenant: Arc<Tenant>,
    pub queue: Arc<Queue>,
    pub http: HttpClient,
}

impl Live {
    pub(super) fn limits(&self) -> CommandLimits {
        let config = &self.tenant.config;
        CommandLimits { elements: config.max_elements, reply: config.max_reply }
    }
}

#[async_trait]
impl Backend for Live {
    async fn run_sql(
        &self,
        transaction: &mut Transaction,
        statement: &str,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult, SqlError> {
        transaction.run(statement, params, keep).await
    }

    async fn read_redis(&self, command: &Command) -> Result<Reply, CommandError> {
        store::commands::read(&self.queue, command, self.limits()).await
    }

    async fn run_step(&self, job: FencedId, step: &Step) -> Result<Verdict, CommandError> {
        store::commands::write_now(&self.queue, Some(job), step, self.limits()).await
    }

    async fn check_write(&self, write: &Command, cost: &mut Cost) -> Result<(), CommandError> {
        store::commands::check_write(&self.queue, write, self.limits()).await?;
        store::commands::add_cost(&self.queue, write, cost, self.limits()).await
    }

    async fn check_deployed(&self, queue: &Name) -> Result<(), CommandError> {
        let deployed = self.tenant.store.check_deployed(queue).await?;
        Ok(deployed.map_err(|missing| HostError::invalid(missing.to_string()))?)
    }

    async fn check_max_waiting(&self, staged: usize) -> Result<(), CommandError> {
        let limit = self.tenant.config.max_waiting;
        let kept = store::backlog::count(&self.tenant.store, limit).await?.total();
        if kept + staged as u64 >= limit {
            return Err(store::too_many_waiting(limit).into());
        }
        Ok(())
    }

    fn on_staged(&self, _: &Effect) {}

    async fn send_mail(
        &self,
        message: Message,
        id: &str,
        contact: &mut RelayContact,
    ) -> Result<(), HostError> {
        let relay = self.tenant.relay.as_ref().ok_or_else(|| {
            HostError::denied("this tenant has no mail relay: set `smtp` in duly.toml")
        })?;
        let message = mail::compose(message, id, &relay.sender)?;
        let sent = relay.send(&message, &mut contact.may_be_out).await;
        contact.has_answered |= !contact.may_be_out;
        sent
    }

    async fn send_http(
        &self,
        request: Request<WasiBody>,
        options: &RequestOptions,
        console: &Console,
    ) -> HttpResult<Response<WasiBody>> {
        self.http.send(request, options, console).await
    }

    async fn commit(&self, transaction: Transaction, receipt: Receipt<'_>) -> Commit {
        transaction.commit(receipt).await
    }

    async fn is_up_since(&self, server: Server, since: Instant) -> bool {
        match (server, &self.tenant.database, &self.tenant.relay) {
            (Server::Redis, ..) => store::claim::probe(&self.queue).await.is_ok(),
            (Server::Database, Some(database), _) => database.probe(self.queue.name(), since).await,
            (Server::Relay, _, Some(relay)) => relay.probe(since).await,
            // The server has been taken out of the configuration, so there is nothing to wait for.
            (Server::Database | Server::Relay, ..) => true,
        }
    }
}
