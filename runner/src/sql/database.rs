//! A tenant's pool of connections, and whether its database is up.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, Weak,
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
    error::{Result, SqlError},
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
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Database {
    pub(super) tenant: Name,
    engine: Box<dyn Engine>,
    idle: Mutex<Vec<Box<dyn Session>>>,
    lookout: tokio::sync::Mutex<Option<Aside>>,
    /// A permit for each connection, shared among the queues that use SQL.
    permits: Arc<Group>,
    queues: Mutex<HashMap<Name, Arc<Member>>>,
    /// Digests of the URL and of what the server says of itself. See `identity.rs`.
    pub(super) address: String,
    pub(super) identity: watch::Sender<Option<String>>,
    needs_receipts: AtomicBool,
    /// When the last probe that succeeded began.
    probed: tokio::sync::Mutex<Option<Instant>>,
    /// Why the database is down, while it is.
    outage: watch::Sender<Option<String>>,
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
        let malformed = "`database` is malformed (special characters in a password need %XX)";
        let (engine, size): (Box<dyn Engine>, _) = match url.split(':').next() {
            Some("mysql" | "mariadb") => {
                (Box::new(MySql::new(url, config).context(malformed)?), size)
            }
            Some("postgres" | "postgresql") => {
                (Box::new(Postgres::new(url, config).context(malformed)?), size)
            }
            // SQLite has one writer, and a queue here is fairer than its busy loop.
            Some("sqlite") => (Box::new(Sqlite::new(url).context(malformed)?), 1),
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
            queues: Mutex::default(),
            address: identity::address(url),
            identity: watch::Sender::new(None),
            outage: watch::Sender::new(None),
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

    fn member(&self, queue: &Name) -> Arc<Member> {
        let mut queues = self.queues.lock().unwrap();
        queues.entry(queue.clone()).or_insert_with(|| self.permits.member(Demand::Rare)).clone()
    }

    pub fn outage(&self) -> Option<String> {
        self.outage.borrow().clone()
    }

    /// Returns at once, or when the outage is over.
    pub async fn up(&self) {
        let _ = self.outage.subscribe().wait_for(Option::is_none).await;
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
        let permit = self.member(queue).take(1).await;
        if let Some(cause) = self.outage() {
            return Err(SqlError::Down(cause));
        }
        let session = self.open(limit).await.inspect_err(|error| self.notice(error))?;
        Ok(Connection { session, database: self.clone(), _permit: permit })
    }

    async fn open(&self, limit: Duration) -> Result<Box<dyn Session>> {
        let idle = self.idle.lock().unwrap().pop();
        if let Some(mut session) = idle {
            if patiently(session.begin(limit)).await.is_ok() {
                return Ok(session);
            }
            // Whatever broke this one has probably broken the rest.
            self.close_idle();
        }
        let down = SqlError::into_outage;
        let mut session = patiently(self.engine.connect()).await.map_err(down)?;
        if self.needs_receipts.load(Relaxed) {
            patiently(receipts::ensure_table(&mut *session)).await.map_err(
                |error| match error {
                    SqlError::Refused(_) => error,
                    other => down(other),
                },
            )?;
        }
        if self.identity.borrow().is_none() {
            self.learn_identity(&mut *session).await.map_err(down)?;
        }
        patiently(session.begin(limit)).await.map_err(down)?;
        Ok(session)
    }

    pub fn close_idle(&self) {
        self.idle.lock().unwrap().clear();
    }

    /// Starts an outage, if the error means one: says so once, and probes until it is over.
    pub(super) fn notice(self: &Arc<Self>, error: &SqlError) {
        let SqlError::Down(cause) = error else { return };
        if self.outage.send_replace(Some(cause.clone())).is_none() {
            let tenant = &self.tenant;
            tracing::warn!(%tenant, cause, "the database is unavailable; its jobs wait for it");
            self.close_idle();
            tokio::spawn(Self::await_return(Arc::downgrade(self)));
        }
    }

    /// Finds out whether a job could commit, without running one. If not, that is an outage. A probe
    /// that began after `since` and succeeded answers for all who ask.
    pub async fn probe(self: &Arc<Self>, queue: &Name, since: Instant) -> Result<()> {
        let mut succeeded = self.probed.lock().await;
        if let Some(cause) = self.outage() {
            return Err(SqlError::Down(cause));
        }
        if succeeded.is_none_or(|began| began <= since) {
            let (_permit, began) = (self.member(queue).take(1).await, Instant::now());
            self.try_receipt().await.inspect_err(|error| self.notice(error))?;
            *succeeded = Some(began);
        }
        Ok(())
    }

    /// Writes a receipt on a new connection, and rolls it back. A connection from the pool would not
    /// make the table again, nor see a privilege that has been granted since it was opened.
    async fn try_receipt(&self) -> Result<()> {
        self.close_idle();
        let tried = async {
            let mut session = self.open(PATIENCE).await?;
            patiently(receipts::try_write(&mut *session, &self.tenant)).await?;
            patiently(session.rollback()).await
        };
        tried.await.map_err(SqlError::into_outage)
    }

    async fn await_return(database: Weak<Self>) {
        let mut pause = Duration::from_millis(50);
        loop {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
            let Some(database) = database.upgrade() else { return };
            if let Err(SqlError::Down(cause)) = database.try_receipt().await {
                database.outage.send_replace(Some(cause));
            } else {
                tracing::info!(tenant = %database.tenant, "the database is back");
                database.outage.send_replace(None);
                return;
            }
        }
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
    _permit: Permits,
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
        let identity = self.session.identity();
        drop(self.session);
        let engine = &self.database.engine;
        patiently(async { engine.connect().await?.terminate(identity).await }).await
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
