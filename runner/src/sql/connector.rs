//! Opens connections to a tenant's database, on whichever engine its URL names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, bail, ensure};
use tokio::sync::watch;

use super::{
    durability,
    error::{MALFORMED_URL, Result},
    identity,
    mysql::MySql,
    postgres::Postgres,
    receipts,
    session::{Engine, Session, with_timeout},
    sqlite::Sqlite,
};
use crate::config::TenantConfig;

pub(super) struct Connector {
    pub engine: Box<dyn Engine>,
    /// The most connections that jobs may have at once.
    pub max_connections: usize,
    /// A digest of the URL. `identity` is a digest of what the server says of itself. See `identity.rs`.
    pub address: String,
    pub identity: watch::Sender<Option<String>>,
    /// False in a dry run, which must not create the receipts table.
    pub will_commit: AtomicBool,
}

impl Connector {
    pub fn new(url: &str, config: &TenantConfig) -> anyhow::Result<Self> {
        let zone_char = |c: char| c.is_ascii_alphanumeric() || "+-:/_".contains(c);
        ensure!(
            config.time_zone.iter().all(|zone| zone.chars().all(zone_char)),
            "`time-zone` is an offset such as \"+08:00\" or a name such as \"Asia/Shanghai\""
        );
        let most = config.max_db_connections;
        let (engine, max_connections): (Box<dyn Engine>, _) = match url.split(':').next() {
            Some("mysql" | "mariadb") => (Box::new(MySql::new(url, config)?), most),
            Some("postgres" | "postgresql") => (Box::new(Postgres::new(url, config)?), most),
            // SQLite has one writer, and the pool's queue is fairer than SQLite's busy loop.
            Some("sqlite") => (Box::new(Sqlite::new(url).context(MALFORMED_URL)?), 1),
            _ => bail!("`database` starts with mysql://, postgres:// or sqlite://"),
        };
        Ok(Self {
            engine,
            max_connections,
            address: identity::of_url(url),
            identity: watch::Sender::new(None),
            will_commit: AtomicBool::new(true),
        })
    }

    pub async fn connect(&self) -> Result<Box<dyn Session>> {
        with_timeout(self.engine.connect()).await
    }

    /// Connects, and makes sure that a job could commit there with its receipt.
    pub async fn connect_for_jobs(&self) -> Result<Box<dyn Session>> {
        let mut session = self.connect().await?;
        if self.will_commit.load(Relaxed) {
            with_timeout(durability::check_standby(&mut *session)).await?;
            with_timeout(receipts::ensure_table(&mut *session)).await?;
        }
        if self.identity.borrow().is_none() {
            self.learn_identity(&mut *session).await?;
        }
        Ok(session)
    }

    pub async fn learn_identity(&self, session: &mut (dyn Session + 'static)) -> Result<()> {
        let found = with_timeout(identity::of_server(session)).await?;
        let found = found.or_else(|| Some(self.address.clone()));
        self.identity.send_if_modified(|known| std::mem::replace(known, found.clone()) != found);
        Ok(())
    }
}
