//! A tenant's database.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use tokio::{sync::watch, time::timeout};

use super::{
    QueryResult,
    error::{Outage, Result, SqlError},
    identity,
    mysql::MySql,
    pool::Pool,
    postgres::Postgres,
    script,
    session::{Engine, Session},
    sqlite::Sqlite,
};
use crate::{
    config::{Secret, TenantConfig},
    model::Name,
};

/// How long the host's own steps may take before the connection counts as lost.
pub(super) const STEP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) const MALFORMED: &str =
    "`database` is malformed (special characters in a password need %XX)";

pub struct Database {
    pub(super) tenant: Name,
    pub(super) engine: Box<dyn Engine>,
    pub(super) pool: Pool,
    lookout: tokio::sync::Mutex<Option<HostConnection>>,
    /// Digests of the URL and of what the server says of itself. See `identity.rs`.
    pub(super) address: String,
    pub(super) identity: watch::Sender<Option<String>>,
    pub(super) needs_receipts: AtomicBool,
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
            lookout: Default::default(),
            probed: Default::default(),
            needs_receipts: AtomicBool::new(true),
            pool: Pool::new(size),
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

    pub async fn connect(&self) -> Result<HostConnection> {
        Ok(HostConnection {
            session: with_timeout(self.engine.connect()).await?,
            tenant: self.tenant.clone(),
        })
    }

    /// Lends the one connection that all of the tenant's table sources look through. It is closed if
    /// the look fails or is cut short.
    pub async fn look<T>(
        &self,
        look: impl AsyncFnOnce(&mut HostConnection) -> Result<T>,
    ) -> Result<T> {
        let mut kept = self.lookout.lock().await;
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let seen = look(&mut connection).await?;
        *kept = Some(connection);
        Ok(seen)
    }

    /// Runs the operator's own statements, each committed by itself, and gives their answers.
    pub async fn administer(&self, script: &str) -> Result<Vec<QueryResult>> {
        let mut session = self.connect().await?.session;
        let mut answers = Vec::new();
        for statement in script::statements(script, session.dialect())? {
            answers.push(session.host(statement, &[]).await?);
            session.forget_statements().await?;
        }
        Ok(answers)
    }
}

/// A connection outside the pool, for the host's own chores: jobs lose none to it.
pub struct HostConnection {
    pub(super) session: Box<dyn Session>,
    pub(super) tenant: Name,
}

pub(super) async fn with_timeout<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| SqlError::Lost(format!("no answer in {STEP_TIMEOUT:?}"));
    timeout(STEP_TIMEOUT, step).await.map_err(silent)?
}
