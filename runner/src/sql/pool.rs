//! The connections that a tenant's jobs share. The pool shrinks to what the server or a pooler allows.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    connector::Connector,
    error::{Outage, Result, SqlError},
    lexer::Dialect,
    session::{Pipelined, Session, with_timeout},
    value::Value,
};
use crate::{
    fair::{self, Demand, Group, Member, Permits},
    health::Health,
    model::Name,
};

/// How long the pool stays shrunk after the server has refused a connection.
const SHRUNK_FOR: Duration = Duration::from_secs(5);
/// How long a server takes to notice that refused connections have gone.
const AFTER_BURST: Duration = Duration::from_millis(100);
/// How long a job waits in a pooler's queue while the pool has connections that it could share.
const QUEUE_BRIEFLY: Duration = Duration::from_millis(500);
/// How long an idle connection to a pooler is kept. In session mode, each one ties up a server
/// connection that other clients need.
const POOLED_IDLE: Duration = Duration::from_secs(2);

/// What a connection is wanted for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Transaction,
    /// One statement that needs no transaction.
    Read,
}

pub(super) struct Pool {
    tenant: Name,
    pub connector: Connector,
    /// Idle sessions, each with the time of its last use.
    idle: Mutex<Vec<(Box<dyn Session>, Instant)>>,
    /// A permit for each connection, shared among the queues that use SQL.
    permits: Arc<Group>,
    queues: Mutex<HashMap<Name, Arc<Member>>>,
    /// Each open transaction holds a clone, so the strong count tells whether any is open.
    transactions: Arc<()>,
    /// Set once the server's connection limit has been logged, so that it is logged only once.
    met_limit: AtomicBool,
    /// Behind a pooler, the least time that a new connection has taken to open a transaction.
    quickest_pooled: Mutex<Option<Duration>>,
    /// The dialect of the first connection.
    dialect: OnceLock<Dialect>,
}

impl Pool {
    pub fn new(tenant: Name, connector: Connector) -> Self {
        let size = connector.max_connections;
        Self {
            tenant,
            connector,
            idle: Mutex::default(),
            permits: fair::Pool::new(size).group(1, Some(size)),
            queues: Mutex::default(),
            transactions: Arc::default(),
            met_limit: AtomicBool::new(false),
            quickest_pooled: Mutex::default(),
            dialect: OnceLock::new(),
        }
    }

    /// The queue's member of the fair pool, created on first use.
    pub fn member(&self, queue: &Name) -> Arc<Member> {
        let mut queues = self.queues.lock().unwrap();
        queues.entry(queue.clone()).or_insert_with(|| self.permits.member(Demand::Rare)).clone()
    }

    /// The dialect in which to check a statement for [`Purpose::Read`]. `None` until it is known, and
    /// behind a pooler, where each read would need a transaction of its own.
    pub fn dialect_for_reads(&self) -> Option<Dialect> {
        self.dialect.get().copied().filter(|_| self.quickest_pooled.lock().unwrap().is_none())
    }

    /// Waits for a connection, and makes it ready for its purpose. Any error is an outage.
    pub async fn begin(
        self: &Arc<Self>,
        queue: &Name,
        purpose: Purpose,
        timeout: Duration,
        health: &Health<Outage>,
    ) -> Result<Connection> {
        let (mut has_waited, since) = (false, Instant::now());
        loop {
            let permit = self.member(queue).take(1).await;
            health.check().map_err(SqlError::Down)?;
            let opened = tokio::select! {
                biased;
                opened = self.open(purpose, timeout, since) => opened,
                () = self.until_pooler_is_full() => Err(SqlError::ConnectionLimit(SqlError::Queued.to_string())),
            };
            match opened {
                Ok(session) => {
                    let (pool, held) = (self.clone(), (permit, self.transactions.clone()));
                    return Ok(Connection { session, pool, _held: held });
                }
                Err(SqlError::ConnectionLimit(refusal)) if self.shrink(&refusal) => {}
                // A server counts connections that are still logging in, so it may refuse a whole burst.
                Err(SqlError::ConnectionLimit(_)) if !std::mem::replace(&mut has_waited, true) => {
                    sleep(AFTER_BURST).await;
                }
                Err(error) => return Err(SqlError::Down(error.into())),
            }
        }
    }

    /// Returns when a pooler has kept the caller waiting and this pool has other connections, so
    /// that waiting for one of those is the better choice.
    async fn until_pooler_is_full(&self) {
        let (Pool { idle, transactions, quickest_pooled, .. }, start) = (self, Instant::now());
        loop {
            sleep(QUEUE_BRIEFLY).await;
            // A pooler that is far away is slow without being full.
            let is_late =
                quickest_pooled.lock().unwrap().is_some_and(|it| start.elapsed() > 3 * it);
            if is_late && (Arc::strong_count(transactions) > 1 || !idle.lock().unwrap().is_empty())
            {
                return;
            }
        }
    }

    /// After the server has refused the caller a connection, caps the pool for a while at the
    /// connections that it already has. Returns `false` if it has none, because then there is
    /// nothing to wait for.
    fn shrink(&self, refusal: &str) -> bool {
        let others = self.permits.held() - 1 + self.idle.lock().unwrap().len();
        if others == 0 {
            return false;
        }
        if !self.met_limit.swap(true, Relaxed) {
            tracing::warn!(
                tenant = %self.tenant, refusal,
                "the database allows fewer connections than `max-db-connections`; jobs share those"
            );
        }
        let (permits, size) = (self.permits.clone(), self.connector.max_connections);
        permits.set_ceiling(others.min(size));
        tokio::spawn(async move {
            sleep(SHRUNK_FOR).await;
            permits.set_ceiling(size);
        });
        true
    }

    /// Readies an idle connection, or else a new one. It takes no permit.
    pub async fn open(
        self: &Arc<Self>,
        purpose: Purpose,
        timeout: Duration,
        since: Instant,
    ) -> Result<Box<dyn Session>> {
        let begin = async |session: &mut Box<dyn Session>| match purpose {
            Purpose::Transaction => with_timeout(session.begin_for_waiter(timeout, since)).await,
            Purpose::Read => with_timeout(session.begin_read(timeout)).await,
        };
        if let Some(mut session) = self.take_idle(purpose) {
            match begin(&mut session).await {
                Ok(()) => return Ok(session),
                Err(SqlError::Queued) => return Err(SqlError::Queued),
                // Whatever broke this connection has probably broken the other idle ones.
                Err(_) => self.close_idle(),
            }
        }
        let start = Instant::now();
        let mut session = self.connector.connect_for_jobs().await?;
        let begun = begin(&mut session).await;
        // A pooler may take the server's place at any time, and then refuses a read.
        if session.is_pooled() && (begun.is_ok() || matches!(purpose, Purpose::Read)) {
            self.note_pooler(start.elapsed());
        }
        begun?;
        self.dialect.get_or_init(|| session.dialect());
        Ok(session)
    }

    /// The connection that was used last for the same purpose, or else the one that was used last.
    fn take_idle(&self, purpose: Purpose) -> Option<Box<dyn Session>> {
        let (mut idle, is_read) = (self.idle.lock().unwrap(), matches!(purpose, Purpose::Read));
        let fitting = idle.iter().rposition(|(session, _)| session.is_reading() == is_read);
        let index = fitting.or(idle.len().checked_sub(1))?;
        Some(idle.remove(index).0)
    }

    fn note_pooler(self: &Arc<Self>, took: Duration) {
        let mut quickest = self.quickest_pooled.lock().unwrap();
        if quickest.is_none() {
            tokio::spawn(Self::close_unused(Arc::downgrade(self)));
        }
        *quickest = Some(quickest.unwrap_or(took).min(took));
    }

    async fn close_unused(pool: Weak<Self>) {
        loop {
            sleep(POOLED_IDLE / 2).await;
            let Some(pool) = pool.upgrade() else { return };
            pool.idle.lock().unwrap().retain(|(_, used)| used.elapsed() < POOLED_IDLE);
        }
    }

    pub fn close_idle(&self) {
        self.idle.lock().unwrap().clear();
    }
}

/// A session that is in use. Dropping it closes the session, which rolls back.
pub(super) struct Connection {
    pub session: Box<dyn Session>,
    pool: Arc<Pool>,
    _held: (Permits, Arc<()>),
}

impl Connection {
    pub async fn commit(mut self) -> Result<()> {
        match self.pool.permits.is_contended() {
            true => with_timeout(self.session.commit_for_next()).await?,
            false => with_timeout(self.session.commit()).await?,
        }
        self.return_to_pool();
        Ok(())
    }

    /// See [`Session::insert_and_commit`]. After a commit, call [`Self::return_to_pool`].
    pub async fn insert_and_commit(&mut self, insert: &str, row: &[Value]) -> Option<Pipelined> {
        let for_next = self.pool.permits.is_contended();
        let sent = async { Ok(self.session.insert_and_commit(insert, row, for_next).await) };
        with_timeout(sent).await.unwrap_or_else(|silent| Some(Pipelined::Unknown(silent)))
    }

    pub async fn rollback(mut self) {
        if with_timeout(self.session.rollback()).await.is_ok() {
            self.return_to_pool();
        }
    }

    /// Ends a session that is in the middle of a statement. Fails if the server cannot be reached.
    pub async fn abort(self) -> Result<()> {
        with_timeout(self.session.abort()).await
    }

    pub fn return_to_pool(self) {
        if self.session.is_clean() {
            self.pool.idle.lock().unwrap().push((self.session, Instant::now()));
        }
    }
}
