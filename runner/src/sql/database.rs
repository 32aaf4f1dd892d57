//! A tenant's pool of connections.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Answer,
    error::{Outage, Result, SqlError},
    identity,
    mysql::MySql,
    postgres::Postgres,
    receipts, script,
    session::{Engine, Session},
    sqlite::Sqlite,
};
use crate::{
    config::{Secret, TenantConfig},
    fair::{Demand, Group, Member, Permits, Pool},
    model::Name,
};

/// How long the host's own steps may take before the connection counts as lost.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// How long a pool that the server has cut short waits before it tries to grow again.
const SHRUNK_FOR: Duration = Duration::from_secs(5);

pub(super) const MALFORMED: &str =
    "`database` is malformed (special characters in a password need %XX)";

pub struct Database {
    pub(super) tenant: Name,
    pub(super) engine: Box<dyn Engine>,
    idle: Mutex<Vec<Box<dyn Session>>>,
    lookout: tokio::sync::Mutex<Option<Aside>>,
    /// A permit for each connection, shared among the queues that use SQL.
    permits: Arc<Group>,
    size: usize,
    /// Each open transaction holds a clone.
    transactions: Arc<()>,
    /// The server's limit on connections has been logged.
    met_limit: AtomicBool,
    queues: Mutex<HashMap<Name, Arc<Member>>>,
    /// Digests of the URL and of what the server says of itself. See `identity.rs`.
    pub(super) address: String,
    pub(super) identity: watch::Sender<Option<String>>,
    needs_receipts: AtomicBool,
    /// When the last probe that succeeded began.
    pub(super) probed: tokio::sync::Mutex<Option<Instant>>,
    /// Why the database is down, while it is.
    pub(super) outage: watch::Sender<Option<Outage>>,
    /// Set once the first probe has found nothing wrong with the set-up.
    pub(super) vetted: tokio::sync::OnceCell<()>,
}

impl Database {
    /// Connects on first use.
    pub fn new(tenant: Name, url: &Secret, config: &TenantConfig) -> anyhow::Result<Arc<Self>> {
        let zone_char = |c: char| c.is_ascii_alphanumeric() || "+-:/_".contains(c);
        ensure!(
            config.time_zone.iter().all(|zone| zone.chars().all(zone_char)),
            "`time-zone` is an offset such as \"+08:00\" or a name such as \"Asia/Shanghai\""
        );
        let (url, size) = (url.expose(), config.max_db_connections);
        let (engine, size): (Box<dyn Engine>, _) = match url.split(':').next() {
            Some("mysql" | "mariadb") => (Box::new(MySql::new(url, config)?), size),
            Some("postgres" | "postgresql") => (Box::new(Postgres::new(url, config)?), size),
            // SQLite has one writer, and a queue here is fairer than its busy loop.
            Some("sqlite") => (Box::new(Sqlite::new(url).context(MALFORMED)?), 1),
            _ => bail!("`database` starts with mysql://, postgres:// or sqlite://"),
        };
        Ok(Arc::new(Self {
            tenant,
            engine,
            idle: Mutex::default(),
            lookout: Default::default(),
            probed: Default::default(),
            needs_receipts: AtomicBool::new(true),
            permits: Pool::new(size).group(1, Some(size)),
            size,
            transactions: Arc::default(),
            met_limit: AtomicBool::new(false),
            queues: Mutex::default(),
            address: identity::address(url),
            identity: watch::Sender::new(None),
            outage: watch::Sender::new(None),
            vetted: Default::default(),
        }))
    }

    /// For a process that commits nothing, and so must not make the receipts table either.
    pub fn do_without_receipts(&self) {
        self.needs_receipts.store(false, Relaxed);
    }

    /// Keeps a connection within the queue's reach, however busy its siblings are.
    pub fn expect(&self, queue: &Name) {
        self.member(queue).set_demand(Demand::Idle);
    }

    /// Whether a job of this queue is waiting for a connection.
    pub fn keeps_waiting(&self, queue: &Name) -> bool {
        self.member(queue).is_waiting()
    }

    pub(super) fn member(&self, queue: &Name) -> Arc<Member> {
        let mut queues = self.queues.lock().unwrap();
        queues.entry(queue.clone()).or_insert_with(|| self.permits.member(Demand::Rare)).clone()
    }

    pub async fn aside(&self) -> Result<Aside> {
        Ok(Aside { session: patiently(self.engine.connect()).await?, tenant: self.tenant.clone() })
    }

    /// Lends the one connection that all of the tenant's table sources look through. It is closed if
    /// the look fails or is cut short.
    pub async fn look<T>(&self, look: impl AsyncFnOnce(&mut Aside) -> Result<T>) -> Result<T> {
        let mut kept = self.lookout.lock().await;
        let mut aside = match kept.take() {
            Some(aside) => aside,
            None => self.aside().await?,
        };
        let seen = look(&mut aside).await?;
        *kept = Some(aside);
        Ok(seen)
    }

    /// Runs the operator's own statements, each committed by itself, and gives their answers.
    pub async fn administer(&self, script: &str) -> Result<Vec<Answer>> {
        let mut session = self.aside().await?.session;
        let mut answers = Vec::new();
        for statement in script::statements(script, session.dialect())? {
            answers.push(session.host(statement, &[]).await?);
            session.forget_statements().await?;
        }
        Ok(answers)
    }

    /// Waits for a connection, and opens a transaction on it.
    pub(super) async fn begin(
        self: &Arc<Self>,
        queue: &Name,
        limit: Duration,
    ) -> Result<Connection> {
        loop {
            let permit = self.member(queue).take(1).await;
            self.check_outage()?;
            let error = match self.open(limit).await {
                Ok(session) => {
                    let (database, held) = (self.clone(), (permit, self.transactions.clone()));
                    return Ok(Connection { session, database, _held: held });
                }
                Err(SqlError::ConnectionLimit(refusal)) if self.shrink(&refusal) => continue,
                // The pooler is alive for as long as it serves this runner's other jobs.
                Err(SqlError::Queued) if Arc::strong_count(&self.transactions) > 1 => continue,
                Err(error) => error.into_outage(),
            };
            self.notice(&error);
            return Err(error);
        }
    }

    /// Keeps the pool for a while to the connections that it has beside the caller's, which the server
    /// has refused. `false` if it has none, so that there is nothing to wait for.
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
        let (permits, size) = (self.permits.clone(), self.size);
        permits.set_ceiling(others.min(size));
        tokio::spawn(async move {
            sleep(SHRUNK_FOR).await;
            permits.set_ceiling(size);
        });
        true
    }

    pub(super) async fn open(&self, limit: Duration) -> Result<Box<dyn Session>> {
        let idle = self.idle.lock().unwrap().pop();
        if let Some(mut session) = idle {
            match patiently(session.begin(limit)).await {
                Ok(()) => return Ok(session),
                Err(SqlError::Queued) => return Err(SqlError::Queued),
                // Whatever broke this one has probably broken the rest.
                Err(_) => self.close_idle(),
            }
        }
        let mut session = patiently(self.engine.connect()).await?;
        if self.needs_receipts.load(Relaxed) {
            patiently(receipts::ensure_table(&mut *session)).await?;
        }
        if self.identity.borrow().is_none() {
            self.learn_identity(&mut *session).await?;
        }
        patiently(session.begin(limit)).await?;
        Ok(session)
    }

    pub fn close_idle(&self) {
        self.idle.lock().unwrap().clear();
    }
}

/// A connection outside the pool, for the host's own chores: jobs lose none to it.
pub struct Aside {
    pub(super) session: Box<dyn Session>,
    pub(super) tenant: Name,
}

/// A session with an open transaction. Dropping it closes the session, which rolls back.
pub(super) struct Connection {
    pub session: Box<dyn Session>,
    pub database: Arc<Database>,
    _held: (Permits, Arc<()>),
}

impl Connection {
    pub async fn commit(mut self) -> Result<()> {
        match self.database.permits.is_contended() {
            true => patiently(self.session.commit_for_next()).await?,
            false => patiently(self.session.commit()).await?,
        }
        self.release();
        Ok(())
    }

    pub async fn rollback(mut self) {
        if patiently(self.session.rollback()).await.is_ok() {
            self.release();
        }
    }

    /// Ends a session that is in the middle of a statement. Fails if the server cannot be reached.
    pub async fn abort(self) -> Result<()> {
        patiently(self.session.abort()).await
    }

    fn release(self) {
        if self.session.is_clean() {
            self.database.idle.lock().unwrap().push(self.session);
        }
    }
}

pub(super) async fn patiently<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| SqlError::Lost(format!("no answer in {PATIENCE:?}"));
    timeout(PATIENCE, step).await.map_err(silent)?
}
