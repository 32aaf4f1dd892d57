//! The connections that a tenant's jobs share. The pool shrinks to what the server or a pooler gives.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    Database,
    database::with_timeout,
    durability,
    error::{Result, SqlError},
    receipts,
    session::Session,
};
use crate::{
    fair::{self, Demand, Group, Member, Permits},
    model::Name,
};

/// How long a pool that the server has cut short waits before it tries to grow again.
const SHRUNK_FOR: Duration = Duration::from_secs(5);
/// How long a server takes to notice that refused connections have gone.
const AFTER_BURST: Duration = Duration::from_millis(100);
/// How long a job waits in a pooler's queue while the pool has connections that it could share.
const QUEUE_BRIEFLY: Duration = Duration::from_millis(500);
/// A pooler in session mode has no server connection for others while a client keeps one.
const POOLED_IDLE: Duration = Duration::from_secs(2);

pub(super) struct Pool {
    /// Each with the time of its last use.
    idle: Mutex<Vec<(Box<dyn Session>, Instant)>>,
    /// A permit for each connection, shared among the queues that use SQL.
    permits: Arc<Group>,
    size: usize,
    queues: Mutex<HashMap<Name, Arc<Member>>>,
    /// Each open transaction holds a clone.
    transactions: Arc<()>,
    /// The server's limit on connections has been logged.
    met_limit: AtomicBool,
    /// Behind a pooler, the least time that a new connection has taken to open a transaction.
    quickest_pooled: Mutex<Option<Duration>>,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self {
            idle: Mutex::default(),
            permits: fair::Pool::new(size).group(1, Some(size)),
            size,
            queues: Mutex::default(),
            transactions: Arc::default(),
            met_limit: AtomicBool::new(false),
            quickest_pooled: Mutex::default(),
        }
    }
}

impl Database {
    /// Keeps a connection within the queue's reach, however busy its siblings are.
    pub fn expect(&self, queue: &Name) {
        self.member(queue).set_demand(Demand::Idle);
    }

    /// Whether a job of this queue is waiting for a connection.
    pub fn keeps_waiting(&self, queue: &Name) -> bool {
        self.member(queue).is_waiting()
    }

    pub(super) fn member(&self, queue: &Name) -> Arc<Member> {
        let mut queues = self.pool.queues.lock().unwrap();
        queues
            .entry(queue.clone())
            .or_insert_with(|| self.pool.permits.member(Demand::Rare))
            .clone()
    }

    /// Waits for a connection, and opens a transaction on it.
    pub(super) async fn begin(
        self: &Arc<Self>,
        queue: &Name,
        limit: Duration,
    ) -> Result<Connection> {
        let mut has_waited = false;
        loop {
            let permit = self.member(queue).take(1).await;
            self.check_outage()?;
            let opened = tokio::select! {
                biased;
                opened = self.open(limit) => opened,
                () = self.could_share() => Err(SqlError::ConnectionLimit(SqlError::Queued.to_string())),
            };
            let error = match opened {
                Ok(session) => {
                    let (database, held) = (self.clone(), (permit, self.pool.transactions.clone()));
                    return Ok(Connection { session, database, _held: held });
                }
                Err(SqlError::ConnectionLimit(refusal)) if self.shrink(&refusal) => continue,
                // A server counts connections that are still logging in, so it may refuse a whole burst.
                Err(SqlError::ConnectionLimit(_)) if !std::mem::replace(&mut has_waited, true) => {
                    sleep(AFTER_BURST).await;
                    continue;
                }
                Err(error) => error.into_outage(),
            };
            self.notice(&error);
            return Err(error);
        }
    }

    /// Returns when a pooler has kept the caller waiting, and has given this runner other connections.
    async fn could_share(&self) {
        let (Pool { idle, transactions, quickest_pooled, .. }, start) =
            (&self.pool, Instant::now());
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

    /// Keeps the pool for a while to the connections that it has beside the caller's, which the server
    /// has refused. `false` if it has none, so that there is nothing to wait for.
    fn shrink(&self, refusal: &str) -> bool {
        let others = self.pool.permits.held() - 1 + self.pool.idle.lock().unwrap().len();
        if others == 0 {
            return false;
        }
        if !self.pool.met_limit.swap(true, Relaxed) {
            tracing::warn!(
                tenant = %self.tenant, refusal,
                "the database allows fewer connections than `max-db-connections`; jobs share those"
            );
        }
        let (permits, size) = (self.pool.permits.clone(), self.pool.size);
        permits.set_ceiling(others.min(size));
        tokio::spawn(async move {
            sleep(SHRUNK_FOR).await;
            permits.set_ceiling(size);
        });
        true
    }

    pub(super) async fn open(self: &Arc<Self>, limit: Duration) -> Result<Box<dyn Session>> {
        let idle = self.pool.idle.lock().unwrap().pop();
        if let Some((mut session, _)) = idle {
            match with_timeout(session.begin(limit)).await {
                Ok(()) => return Ok(session),
                Err(SqlError::Queued) => return Err(SqlError::Queued),
                // Whatever broke this one has probably broken the rest.
                Err(_) => self.close_idle(),
            }
        }
        let start = Instant::now();
        let mut session = with_timeout(self.engine.connect()).await?;
        if self.needs_receipts.load(Relaxed) {
            with_timeout(durability::check_standby(&mut *session)).await?;
            with_timeout(receipts::ensure_table(&mut *session)).await?;
        }
        if self.identity.borrow().is_none() {
            self.learn_identity(&mut *session).await?;
        }
        with_timeout(session.begin(limit)).await?;
        if session.is_pooled() {
            self.note_pooler(start.elapsed());
        }
        Ok(session)
    }

    fn note_pooler(self: &Arc<Self>, took: Duration) {
        let mut quickest = self.pool.quickest_pooled.lock().unwrap();
        if quickest.is_none() {
            tokio::spawn(Self::close_unused(Arc::downgrade(self)));
        }
        *quickest = Some(quickest.unwrap_or(took).min(took));
    }

    async fn close_unused(database: Weak<Self>) {
        loop {
            sleep(POOLED_IDLE / 2).await;
            let Some(database) = database.upgrade() else { return };
            database.pool.idle.lock().unwrap().retain(|(_, used)| used.elapsed() < POOLED_IDLE);
        }
    }

    pub fn close_idle(&self) {
        self.pool.idle.lock().unwrap().clear();
    }
}

/// A session with an open transaction. Dropping it closes the session, which rolls back.
pub(super) struct Connection {
    pub session: Box<dyn Session>,
    pub database: Arc<Database>,
    _held: (Permits, Arc<()>),
}

impl Connection {
    pub async fn commit(mut self) -> Result<()> {
        match self.database.pool.permits.is_contended() {
            true => with_timeout(self.session.commit_for_next()).await?,
            false => with_timeout(self.session.commit()).await?,
        }
        self.return_to_pool();
        Ok(())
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

    fn return_to_pool(self) {
        if self.session.is_clean() {
            self.database.pool.idle.lock().unwrap().push((self.session, Instant::now()));
        }
    }
}
