//! A tenant's database: its pool of connections, and whether it is up.

use std::{
    collections::HashMap,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, OnceCell, oneshot, watch},
    time::{sleep, timeout},
};

use super::{
    connector::Connector,
    durability,
    error::{Outage, Result, SqlError},
    examine::{self, Examination},
    host_connection::HostConnection,
    lexer::Dialect,
    pool::{Connection, Pool, Purpose},
    readers::Readers,
    receipts,
    session::{STEP_TIMEOUT, with_timeout},
};
use crate::{
    config::{Secret, TenantConfig},
    fair::Demand,
    health::Health,
    model::{Fence, JobId, Name},
};

/// How long the first probe may hold up a queue's claims.
const FIRST_PROBE_WITHIN: Duration = Duration::from_secs(3);
/// How long a transaction that settles a job may idle before the server ends it.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Database {
    pub(super) tenant: Name,
    pool: Arc<Pool>,
    health: Health<Outage>,
    readers: std::sync::Mutex<HashMap<Name, Arc<Readers>>>,
    /// The one connection that all of the tenant's table sources poll through.
    polling: Mutex<Option<HostConnection>>,
    /// Set once the first probe has found nothing wrong with the set-up.
    is_set_up: OnceCell<()>,
}

impl Database {
    /// Connects on first use.
    pub fn new(tenant: Name, url: &Secret, config: &TenantConfig) -> anyhow::Result<Arc<Self>> {
        let pool = Arc::new(Pool::new(tenant.clone(), Connector::new(url.expose(), config)?));
        let (readers, polling, is_set_up) = Default::default();
        Ok(Arc::new(Self { tenant, pool, health: Health::new(), readers, polling, is_set_up }))
    }

    /// Keeps this process from creating the receipts table. For a dry run, which commits nothing.
    pub fn disable_receipts(&self) {
        self.pool.connector.will_commit.store(false, Relaxed);
    }

    /// Keeps a connection free for the queue, however busy the tenant's other queues are.
    pub fn reserve_for(&self, queue: &Name) {
        self.pool.member(queue).set_demand(Demand::Idle);
    }

    /// Whether a job of this queue is waiting for a connection.
    pub fn has_waiting_jobs(&self, queue: &Name) -> bool {
        self.pool.member(queue).is_waiting()
    }

    pub fn close_idle(&self) {
        self.pool.close_idle();
    }

    /// Waits for a connection. The server ends its transaction or statement by itself after `timeout`.
    pub(super) async fn begin(
        self: &Arc<Self>,
        queue: &Name,
        purpose: Purpose,
        timeout: Duration,
    ) -> Result<Connection> {
        let connection = self.pool.begin(queue, purpose, timeout, &self.health).await;
        connection.inspect_err(|error| self.record_if_outage(error))
    }

    /// Settles a job in doubt. Returns its effects if it committed. Otherwise no attempt with a
    /// lower fence can commit any more.
    pub async fn settle(
        self: &Arc<Self>,
        id: JobId,
        queue: &Name,
        fence: Fence,
    ) -> Result<Option<Vec<u8>>> {
        let mut connection = self.begin(queue, Purpose::Transaction, SETTLE_TIMEOUT).await?;
        let settle = receipts::settle(&mut *connection.session, &self.tenant, queue, id, fence);
        let effects = with_timeout(settle).await?;
        connection.commit().await?;
        Ok(effects)
    }

    pub(super) fn readers(&self, queue: &Name) -> Arc<Readers> {
        self.readers.lock().unwrap().entry(queue.clone()).or_default().clone()
    }

    pub(super) fn dialect_for_reads(&self) -> Option<Dialect> {
        self.pool.dialect_for_reads()
    }

    /// Whether the job has a receipt with effects, as of some moment after this call. The calls of one
    /// queue's jobs share a query.
    pub(super) async fn has_committed(
        self: &Arc<Self>,
        id: JobId,
        queue: &Name,
        timeout: Duration,
    ) -> Result<bool> {
        let (readers, (sender, answer)) = (self.readers(queue), oneshot::channel());
        if readers.add_lookup((id, sender)) {
            tokio::spawn(self.clone().answer_lookups(readers, queue.clone(), timeout));
        }
        answer.await.unwrap_or_else(|_| Err(SqlError::Lost("the runner is stopping".into())))
    }

    async fn answer_lookups(
        self: Arc<Self>,
        readers: Arc<Readers>,
        queue: Name,
        timeout: Duration,
    ) {
        while readers.has_more_lookups() {
            // The lookups are taken after the wait for a connection, so a busy pool makes large batches.
            let connection = self.begin(&queue, Purpose::Read, timeout).await;
            let lookups = readers.take_lookups();
            let ids = Vec::from_iter(lookups.iter().map(|&(id, _)| id));
            let committed = async {
                let mut connection = connection?;
                let found =
                    with_timeout(receipts::committed_among(&mut *connection.session, &ids)).await?;
                connection.return_to_pool();
                Ok(found)
            };
            let committed: Result<_> = committed.await;
            for (id, sender) in lookups {
                let _ = sender
                    .send(committed.as_ref().map(|it| it.contains(&id)).map_err(Clone::clone));
            }
        }
    }

    pub async fn connect(&self) -> Result<HostConnection> {
        let session = self.pool.connector.connect().await?;
        Ok(HostConnection { session, tenant: self.tenant.clone() })
    }

    /// Runs a table source's queries on the polling connection, which is closed if they fail or are
    /// cancelled.
    pub async fn poll<T>(
        &self,
        queries: impl AsyncFnOnce(&mut HostConnection) -> Result<T>,
    ) -> Result<T> {
        let mut kept = self.polling.lock().await;
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let found = queries(&mut connection).await?;
        *kept = Some(connection);
        Ok(found)
    }

    pub async fn examine(&self) -> Result<Examination> {
        examine::run(&*self.pool.connector.engine, &self.tenant).await
    }

    /// A digest of the URL, equal on all runners for which that URL means the same database.
    pub fn address(&self) -> &str {
        &self.pool.connector.address
    }

    /// A digest that is equal for any two routes to one database, such as through a pooler and directly.
    /// It is unknown until the first connection, and may change in a restart or a failover.
    pub fn identity(&self) -> watch::Receiver<Option<String>> {
        self.pool.connector.identity.subscribe()
    }

    pub async fn refresh_identity(&self) -> Result<()> {
        self.pool.connector.learn_identity(&mut *self.connect().await?.session).await
    }
}

/// Detecting outages, and probing until they end.
impl Database {
    /// Why the database is down, while it is.
    pub fn outage(&self) -> Option<String> {
        self.health.check().err().map(|outage| outage.cause)
    }

    pub async fn until_up(&self) {
        self.health.until(Option::is_none).await;
    }

    /// Returns when jobs that can use SQL may first be claimed. It waits while the server refuses what a
    /// job needs, but not while the server is merely unreachable, because the jobs may not need it.
    pub async fn until_set_up(self: &Arc<Self>, queue: &Name) {
        let check = async || {
            let (database, queue) = (self.clone(), queue.clone());
            let probe = tokio::spawn(async move {
                if database.probe(&queue, Instant::now()).await {
                    database.log_durability_warnings().await;
                }
            });
            let _ = timeout(FIRST_PROBE_WITHIN, probe).await;
            self.health
                .until(|outage| !outage.as_ref().is_some_and(|it| it.is_misconfigured))
                .await;
        };
        self.is_set_up.get_or_init(check).await;
    }

    /// Whether a test receipt could be written at some time after `since`. If not, an outage begins.
    pub async fn probe(self: &Arc<Self>, queue: &Name, since: Instant) -> bool {
        let probe = async {
            let (_permit, began) = (self.pool.member(queue).take(1).await, Instant::now());
            self.try_receipt().await.map(|()| began).inspect_err(|outage| self.begin_outage(outage))
        };
        self.health.probe(since, probe).await.is_ok()
    }

    /// Begins an outage, if the error means one.
    pub(super) fn record_if_outage(self: &Arc<Self>, error: &SqlError) {
        if let SqlError::Down(outage) = error {
            self.begin_outage(outage);
        }
    }

    fn begin_outage(self: &Arc<Self>, outage: &Outage) {
        let was_up = self.health.set(Some(outage.clone()));
        if was_up {
            let (tenant, cause) = (&self.tenant, &outage.cause);
            tracing::warn!(%tenant, cause, "the database is unavailable; its jobs wait for it");
            self.close_idle();
            tokio::spawn(Self::probe_until_up(Arc::downgrade(self)));
        }
    }

    async fn probe_until_up(database: Weak<Self>) {
        let mut pause = Duration::from_millis(50);
        loop {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
            let Some(database) = database.upgrade() else { return };
            let Err(outage) = database.try_receipt().await else {
                tracing::info!(tenant = %database.tenant, "the database is back");
                database.health.set(None);
                return;
            };
            database.health.set(Some(outage));
        }
    }

    /// Writes a test receipt and rolls it back. It uses a new connection, because an idle one would
    /// not recreate a dropped table, and on MySQL keeps the privileges that it was opened with.
    async fn try_receipt(&self) -> Result<(), Outage> {
        self.close_idle();
        let tried = async {
            let mut session =
                self.pool.open(Purpose::Transaction, STEP_TIMEOUT, Instant::now()).await?;
            with_timeout(receipts::try_write(&mut *session, &self.tenant)).await?;
            with_timeout(session.rollback()).await
        };
        tried.await.map_err(Outage::from)
    }

    async fn log_durability_warnings(&self) {
        let found =
            async { with_timeout(durability::warnings(&mut *self.connect().await?.session)).await };
        for warning in found.await.unwrap_or_default() {
            tracing::warn!(tenant = %self.tenant, "{warning}");
        }
    }
}
