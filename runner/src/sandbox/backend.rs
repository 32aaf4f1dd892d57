//! The seam between an attempt and the world outside the runner.
//!
//! The imports and the attempt reach every server through this trait. [`super::Live`] does the real
//! thing. Whatever else must see or change those calls wraps it, as [`super::DryRun`] does.

use std::time::Instant;

use async_trait::async_trait;
use hyper::{Request, Response};
use wasmtime_wasi_http::{RequestOptions, WasiBody};

use super::{console::Console, wit::mail};
use crate::{
    model::{Effect, HostError, Name, Server, command::Command},
    sql::{Commit, KeepRows, QueryResult, Receipt, SqlError, Transaction, Value},
    store::{CommandError, Cost, FencedId, Reply, Step, Verdict},
};

/// One serves all the attempts of a queue.
#[async_trait]
pub trait Backend: Send + Sync {
    async fn run_sql(
        &self,
        transaction: &mut Transaction,
        statement: &str,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult, SqlError>;

    async fn read_redis(&self, command: &Command) -> Result<Reply, CommandError>;

    /// Applies a `write-now` step, at most once for the job.
    async fn run_step(&self, job: FencedId, step: &Step) -> Result<Verdict, CommandError>;

    /// Refuses a write that Redis would refuse at the ack, or that would make the ack cost too much.
    async fn check_write(&self, write: &Command, cost: &mut Cost) -> Result<(), CommandError>;

    /// Refuses a follow-up for a queue that has no handler.
    async fn check_deployed(&self, queue: &Name) -> Result<(), CommandError>;

    /// Refuses a follow-up if the tenant is at its `max-waiting` with those that are `staged`.
    async fn check_max_waiting(&self, staged: usize) -> Result<(), CommandError>;

    /// Hears of each effect that the attempt has staged. The ack applies them.
    fn on_staged(&self, effect: &Effect);

    /// `id` is the part of the Message-ID before the `@`.
    async fn send_mail(
        &self,
        message: mail::Message,
        id: &str,
        relay: &mut RelayContact,
    ) -> Result<(), HostError>;

    /// `wasi:http` has only codes for errors, so their causes go to the `console`.
    async fn send_http(
        &self,
        request: Request<WasiBody>,
        options: &RequestOptions,
        console: &Console,
    ) -> HttpResult<Response<WasiBody>>;

    async fn commit(&self, transaction: Transaction, receipt: Receipt<'_>) -> Commit;

    /// Whether a probe has seen the server work since that time. It probes unless one already has.
    async fn is_up_since(&self, server: Server, since: Instant) -> bool;
}

pub type HttpResult<T> = Result<T, wasmtime_wasi_http::Error>;

/// How an attempt's mails have gone.
#[derive(Default)]
pub struct RelayContact {
    /// The last mail failed, or was cut short, in a way that suggests that the relay is out.
    pub may_be_out: bool,
    /// A mail got further than that. A later failure is then no outage, or a relay that limits its
    /// rate would have the job send that mail again without end.
    pub has_answered: bool,
}
