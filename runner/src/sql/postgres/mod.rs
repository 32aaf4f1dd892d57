//! PostgreSQL, directly or behind a pooler such as PgBouncer.
//!
//! A pooler may give each transaction another server connection, which other clients use in between.
//! So a pooled session sets nothing that outlasts a transaction, and none signals a backend by its id.

mod login;
mod prepared;
mod retype;
mod tls;
mod url;
mod values;
mod verify;
mod wire;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use hashlink::LruCache;
use postgres_protocol::message::frontend;
use tokio::time::timeout;

use self::{
    login::{Canceller, Login, login},
    prepared::{Client, Prepared},
    url::Address,
};
use super::{
    KeepRows, QueryResult, Value,
    error::{Result, SqlError},
    lexer::Dialect,
    session::{Engine, GRACE, Pipelined, Session, check_parameters},
    statement::Statement,
};
use crate::{config::TenantConfig, model::HostError};

const CACHED_STATEMENTS: usize = 100;
const RETYPINGS_OF_EACH: usize = 8;
/// How long to wait in a pooler's queue. It is below `STEP_TIMEOUT`, so that a full pooler is not
/// taken for a lost connection.
const QUEUE_FOR: Duration = Duration::from_secs(8);
/// A request to cancel is lost if it overtakes its statement, so it is sent again after this long.
const CANCEL_AGAIN: Duration = Duration::from_millis(200);
const CANCELS: usize = 5;

const SET_UP: &str = "SHOW transaction_read_only; SHOW synchronous_commit; \
     SELECT pg_backend_pid(), \
     coalesce((SELECT relnamespace::regnamespace::text FROM pg_class \
               WHERE oid = to_regclass('duly_receipts')), \
              quote_ident(current_schema()), 'public') || '.duly_receipts'";

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// All that `DISCARD ALL` does, except dropping the prepared statements.
const RESET: &str = "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; CLOSE ALL; UNLISTEN *; \
     SELECT pg_catalog.pg_advisory_unlock_all(); DISCARD TEMP; DISCARD SEQUENCES";

pub struct Postgres {
    address: Arc<Address>,
    /// What follows `SET` to set the tenant's time zone. Empty if the tenant has no `time-zone`.
    set_zone: String,
}

impl Postgres {
    pub fn new(url: &str, tenant: &TenantConfig) -> anyhow::Result<Self> {
        let set_zone = match &tenant.time_zone {
            // As a plain string, an offset would be read with POSIX's reversed sign.
            Some(offset) if offset.starts_with(['+', '-']) => {
                format!("TIME ZONE INTERVAL '{offset}' HOUR TO MINUTE")
            }
            Some(name) => format!("TIME ZONE '{name}'"),
            None => String::new(),
        };
        Ok(Self { address: Address::parse(url)?.into(), set_zone })
    }

    async fn connect_to(&self, server: usize) -> Result<PostgresSession> {
        let limit = self.address.config.get_connect_timeout().copied().unwrap_or(Duration::MAX);
        let silent = |_| SqlError::Lost(format!("no answer in {limit:?}"));
        let Login { mut wire, canceller } =
            timeout(limit, login(&self.address, server)).await.map_err(silent)??;
        let found = timeout(QUEUE_FOR, wire.batch(SET_UP)).await.or(Err(SqlError::Queued))??;
        let Ok([read_only, synchronous, backend, receipts_table]) = <[_; 4]>::try_from(found)
        else {
            return Err(SqlError::Lost("the server does not answer as PostgreSQL does".into()));
        };
        if read_only == "on" {
            return Err(SqlError::misconfigured("the server is read-only"));
        }
        Ok(PostgresSession {
            client: Client::new(wire, backend != canceller.process_id.to_string()),
            canceller,
            receipts_table,
            set_zone: self.set_zone.clone(),
            synchronous: if synchronous == "remote_apply" { "remote_apply" } else { "on" },
            statements: LruCache::new(CACHED_STATEMENTS),
            state: State::Idle,
            timeout: Duration::ZERO,
            tainted: false,
        })
    }
}

#[async_trait]
impl Engine for Postgres {
    async fn connect(&self) -> Result<Box<dyn Session>> {
        let mut session = self.connect_to(0).await;
        for server in 1..self.address.servers.len() {
            if session.is_err() {
                session = self.connect_to(server).await;
            }
        }
        Ok(Box::new(session?))
    }
}

struct PostgresSession {
    client: Client,
    canceller: Canceller,
    receipts_table: String,
    set_zone: String,
    /// The `synchronous_commit` that every commit sets. A job's Redis writes are applied once its
    /// commit is acknowledged, so the commit must be durable whatever the server's default.
    synchronous: &'static str,
    statements: LruCache<String, Cached>,
    state: State,
    /// The attempt timeout that the server's time limits were last set for.
    timeout: Duration,
    /// The session is not reused: it may have left a setting or a lock on a pooler's server connection,
    /// or its receipt was refused.
    tainted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    InTransaction,
    /// The last commit was sent at this time with the next BEGIN, to save a waiting job a round trip.
    OpenedAhead(Instant),
    /// The session is read-only, for statements outside a transaction. Never behind a pooler.
    Reading,
}

struct Cached {
    /// The statement prepared with the parameter types that the server inferred.
    inferred: Arc<Prepared>,
    /// The statement prepared with its values' own types, where those differ. See `retype.rs`.
    retyped: LruCache<retype::Wanted, Arc<Prepared>>,
}

impl PostgresSession {
    async fn prepare(&mut self, sql: &str, params: &[Value]) -> Result<Arc<Prepared>> {
        if !self.statements.contains_key(sql) {
            let inferred = self.client.prepare(sql, &[]).await?.into();
            let retyped = LruCache::new(RETYPINGS_OF_EACH);
            self.statements.insert(sql.into(), Cached { inferred, retyped });
        }
        let Cached { inferred, retyped } = self.statements.get_mut(sql).expect("it is cached");
        check_parameters(inferred.params.len(), params.len())?;
        let wanted = retype::wanted(params, inferred);
        // Only the runner's own statements run on an idle session.
        if wanted.is_empty() || self.state == State::Idle {
            return Ok(inferred.clone());
        }
        if let Some(prepared) = retyped.get(&wanted) {
            return Ok(prepared.clone());
        }
        // Trying other types takes savepoints, so a read that needs that is run again in a transaction.
        if self.state == State::Reading {
            return Err(HostError::invalid("the statement needs a transaction").into());
        }
        let prepared = retype::prepare(&mut self.client, sql, inferred, &wanted).await?;
        retyped.insert(wanted, prepared.clone());
        Ok(prepared)
    }

    /// Refuses `SELECT INTO`, by its plan: every other statement that returns no columns has an
    /// insert, update, delete or merge at the top.
    async fn refuse_select_into(&mut self, sql: &str, params: &[Value]) -> Result<()> {
        let explain = format!("EXPLAIN (COSTS OFF) {sql}");
        let prepared = self.client.prepare(&explain, &[]).await?;
        let plan = self.client.run(&explain, &prepared, params, KeepRows::FOR_HOST).await?.rows;
        if let Some(Value::Text(top)) = plan.iter().flatten().next()
            && let Some(("Insert" | "Update" | "Delete" | "Merge", _)) = top.split_once(" on ")
        {
            return Ok(());
        }
        Err(HostError::denied("SELECT INTO makes a table, and handlers can run no DDL").into())
    }

    async fn fetch(
        &mut self,
        statement: &Statement<'_>,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        // A statement that fails is evicted, so a cached one has passed the `SELECT INTO` check below.
        let is_new = !self.statements.contains_key(&*statement.text);
        let prepared = self.prepare(&statement.text, params).await?;
        values::check(params, &prepared.params)?;
        retype::check_order(statement, params, &prepared)?;
        if is_new && prepared.columns.is_empty() && statement.may_select_into() {
            self.refuse_select_into(&statement.text, params).await?;
        }
        self.client.run(&statement.text, &prepared, params, keep).await
    }

    /// The statements that set what a job's statements rely on. `scope` is `LOCAL` or `SESSION`.
    fn settings(&self, scope: &str) -> String {
        let ms = (self.timeout + GRACE).as_millis();
        let zone = if self.set_zone.is_empty() {
            String::new()
        } else {
            format!("SET {scope} {};", self.set_zone)
        };
        format!(
            "SET {scope} statement_timeout = {ms}; SET {scope} idle_in_transaction_session_timeout = {ms}; \
             SET {scope} DateStyle = ISO; SET {scope} extra_float_digits = 3; {zone}"
        )
    }

    /// Enters a new state, and returns the statements that leave the old one.
    fn leave_for(&mut self, state: State) -> &'static str {
        match std::mem::replace(&mut self.state, state) {
            State::Idle | State::InTransaction => "",
            // It holds only the reset after the last job, which a rollback would undo.
            State::OpenedAhead(_) => "COMMIT;",
            State::Reading => "BEGIN; RESET ALL; COMMIT;",
        }
    }

    /// The statements that end the transaction with `how`, and reset the session so that the next job
    /// inherits nothing.
    fn ending(&mut self, how: &str, for_next: bool) -> String {
        self.state = State::Idle;
        match (self.client.is_pooled, self.tainted) {
            (false, _) if for_next => {
                self.state = State::OpenedAhead(Instant::now());
                format!("{how}; {BEGIN} READ WRITE; {RESET}; {}", self.settings("LOCAL"))
            }
            (false, _) => format!("{how}; {RESET}"),
            // A reset would also undo what the pooler itself has set on its connection.
            (true, false) => format!("{how}; DISCARD SEQUENCES"),
            // The session is dropped next. The last BEGIN makes the pooler discard its server
            // connection, as it does any that a client leaves inside a transaction.
            (true, true) => format!("{how}; BEGIN; {RESET}; COMMIT; BEGIN"),
        }
    }

    fn committing(&mut self, for_next: bool) -> String {
        self.ending(
            &format!("SET LOCAL synchronous_commit = {}; COMMIT", self.synchronous),
            for_next,
        )
    }

    async fn send(&mut self, sql: String) -> Result<()> {
        self.client.wire.batch(&sql).await.map(drop)
    }

    /// Adds the INSERT and the COMMIT to the output. After a failed INSERT the server refuses the rest.
    async fn enqueue_with_commit(
        &mut self,
        insert: &str,
        row: &[Value],
        for_next: bool,
    ) -> Result<()> {
        let insert = Statement::trusted(insert, Dialect::Postgres)?.text;
        let prepared = self.prepare(&insert, row).await?;
        self.client.enqueue(&insert, &prepared, row)?;
        Ok(frontend::query(&self.committing(for_next), &mut self.client.wire.output)?)
    }
}

#[async_trait]
impl Session for PostgresSession {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn receipts_table(&self) -> &str {
        &self.receipts_table
    }

    fn is_pooled(&self) -> bool {
        self.client.is_pooled
    }

    fn is_clean(&self) -> bool {
        !self.tainted
    }

    async fn begin(&mut self, limit: Duration) -> Result<()> {
        self.timeout = limit;
        let sql =
            format!("{}{BEGIN}; {}", self.leave_for(State::InTransaction), self.settings("LOCAL"));
        let queue_for = if self.client.is_pooled { QUEUE_FOR } else { Duration::MAX };
        timeout(queue_for, self.send(sql)).await.or(Err(SqlError::Queued))?
    }

    /// `now()` is the start of the transaction, so a job takes none that was opened before it asked.
    async fn begin_for_waiter(&mut self, limit: Duration, since: Instant) -> Result<()> {
        match self.state {
            State::OpenedAhead(at) if at >= since && self.timeout == limit => {
                self.state = State::InTransaction;
                Ok(())
            }
            _ => self.begin(limit).await,
        }
    }

    async fn begin_read(&mut self, limit: Duration) -> Result<()> {
        if self.client.is_pooled {
            return Err(HostError::invalid("a pooler's connection cannot be made read-only").into());
        }
        if self.state == State::Reading && self.timeout == limit {
            return Ok(());
        }
        self.timeout = limit;
        let (leave, settings) = (self.leave_for(State::Reading), self.settings("SESSION"));
        self.send(format!("{leave} SET default_transaction_read_only = on; {settings}")).await
    }

    fn is_reading(&self) -> bool {
        self.state == State::Reading
    }

    async fn run(
        &mut self,
        statement: &Statement,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        self.tainted |= self.client.is_pooled && statement.outlasts_postgres_transaction();
        let answer = self.fetch(statement, params, keep).await;
        if answer.is_err() {
            // The statement's cached parameter and column types may date from before an ALTER TABLE.
            self.statements.remove(&*statement.text);
        }
        answer
    }

    async fn forget_statements(&mut self) -> Result<()> {
        self.statements.clear();
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        let sql = self.committing(false);
        self.send(sql).await
    }

    async fn commit_for_next(&mut self) -> Result<()> {
        let sql = self.committing(true);
        self.send(sql).await
    }

    async fn insert_and_commit(
        &mut self,
        insert: &str,
        row: &[Value],
        for_next: bool,
    ) -> Option<Pipelined> {
        if let Err(error) = self.enqueue_with_commit(insert, row, for_next).await {
            self.tainted = true;
            return Some(Pipelined::InsertRefused(error));
        }
        Some(match self.client.result(KeepRows::Nothing).await {
            Ok(_) => match self.client.wire.exchange(|_| Ok(())).await {
                Ok(()) => Pipelined::Committed,
                Err(error) => Pipelined::Unknown(error),
            },
            Err(lost @ SqlError::Lost(_)) => Pipelined::Unknown(lost),
            Err(refused) => {
                let _ = self.client.wire.exchange(|_| Ok(())).await;
                self.tainted = true;
                Pipelined::InsertRefused(refused)
            }
        })
    }

    async fn rollback(&mut self) -> Result<()> {
        let sql = self.ending("ROLLBACK", false);
        self.send(sql).await
    }

    /// Cancels the running statement. The connection stays open meanwhile, so that a pooler cannot
    /// give its backend to another client.
    async fn abort(mut self: Box<Self>) -> Result<()> {
        if !self.client.wire.is_busy {
            return Ok(());
        }
        for _ in 0..CANCELS {
            self.canceller.cancel().await?;
            if timeout(CANCEL_AGAIN, self.client.wire.drain()).await.is_ok() {
                break;
            }
        }
        Ok(())
    }
}
