//! PostgreSQL, through tokio-postgres. sqlx's driver forces the session into UTC, with no way to
//! learn the zone that the application gets, and cannot send a parameter as text.

mod retype;
mod tls;
mod values;

use std::{pin::pin, time::Duration};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use hashlink::LruCache;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Answer, Keep, Value,
    error::{Result, SqlError},
    lexer::Dialect,
    session::{Engine, GRACE, Identity, Session, check_parameters},
    statement::Statement,
};
use crate::{
    config::TenantConfig,
    model::{ErrorKind, ImportError},
};

const CACHED_STATEMENTS: usize = 100;
const RETYPINGS_OF_EACH: usize = 8;
/// The server's sessions. `pg_stat_activity` shows addresses too, so a tenant may not have it.
const SESSIONS: &str = "(SELECT pg_stat_get_backend_pid(n) AS pid, \
     (extract(epoch FROM pg_stat_get_backend_start(n)) * 1000000)::bigint AS epoch \
     FROM pg_stat_get_backend_idset() n) sessions";

/// All that `DISCARD ALL` does, except dropping the prepared statements.
const RESET: &str = "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; CLOSE ALL; UNLISTEN *; \
     SELECT pg_catalog.pg_advisory_unlock_all(); DISCARD TEMP; DISCARD SEQUENCES";

pub struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
    /// The statement that sets the tenant's time zone, or nothing.
    set_zone: String,
}

impl Postgres {
    pub fn new(url: &str, tenant: &TenantConfig) -> anyhow::Result<Self> {
        let (url, tls) = tls::from_url(url)?;
        let set_zone = match &tenant.time_zone {
            // As a plain string, an offset would be read with POSIX's reversed sign.
            Some(offset) if offset.starts_with(['+', '-']) => {
                format!("SET LOCAL TIME ZONE INTERVAL '{offset}' HOUR TO MINUTE")
            }
            Some(name) => format!("SET LOCAL TIME ZONE '{name}'"),
            None => String::new(),
        };
        Ok(Self { config: url.parse()?, tls, set_zone })
    }
}

#[async_trait]
impl Engine for Postgres {
    async fn connect(&self) -> Result<Box<dyn Session>> {
        let (client, driver) = self.config.connect(self.tls.clone()).await.map_err(classify)?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async { drop(driver.await) }));
        let setup = format!(
            "SELECT pid::bigint, epoch, \
             coalesce((SELECT relnamespace::regnamespace::text FROM pg_class \
                       WHERE oid = to_regclass('duly_receipts')), \
                      quote_ident(current_schema()), 'public') || '.duly_receipts' \
             FROM {SESSIONS} WHERE pid = pg_backend_pid()"
        );
        let ask = |sql| client.query_typed_one(sql, &[]);
        let (row, read_only) =
            tokio::try_join!(ask(&setup), ask("SHOW transaction_read_only")).map_err(classify)?;
        if read_only.try_get::<_, &str>(0).map_err(classify)? == "on" {
            return Err(SqlError::Down("the server is read-only".into()));
        }
        let number = |index| row.try_get::<_, Option<i64>>(index).map_err(classify);
        Ok(Box::new(PostgresSession {
            identity: Identity { id: number(0)?.unwrap_or(0), epoch: number(1)?.unwrap_or(0) },
            receipts_table: row.try_get(2).map_err(classify)?,
            set_zone: self.set_zone.clone(),
            statements: LruCache::new(CACHED_STATEMENTS),
            in_transaction: false,
            client,
            _driver: driver,
        }))
    }
}

struct PostgresSession {
    client: Client,
    identity: Identity,
    receipts_table: String,
    set_zone: String,
    statements: LruCache<String, Prepared>,
    in_transaction: bool,
    _driver: AbortOnDropHandle<()>,
}

struct Prepared {
    /// With the types that the server inferred for its parameters.
    inferred: tokio_postgres::Statement,
    /// With the types of the values that it has been run with, where those differ.
    retyped: LruCache<retype::Wanted, tokio_postgres::Statement>,
}

impl PostgresSession {
    async fn send(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(classify)
    }

    async fn prepare(&mut self, sql: &str, params: &[Value]) -> Result<tokio_postgres::Statement> {
        if !self.statements.contains_key(sql) {
            let inferred = self.client.prepare(sql).await.map_err(classify)?;
            let retyped = LruCache::new(RETYPINGS_OF_EACH);
            self.statements.insert(sql.into(), Prepared { inferred, retyped });
        }
        let Prepared { inferred, retyped } = self.statements.get_mut(sql).expect("it is cached");
        check_parameters(inferred.params().len(), params.len())?;
        let wanted = retype::wanted(params, inferred.params());
        // Only the runner's own statements run outside a transaction.
        if wanted.is_empty() || !self.in_transaction {
            return Ok(inferred.clone());
        }
        if let Some(prepared) = retyped.get(&wanted) {
            return Ok(prepared.clone());
        }
        let prepared = retype::prepare(&self.client, sql, inferred, &wanted).await?;
        retyped.insert(wanted, prepared.clone());
        Ok(prepared)
    }

    /// Of the statements that return no columns, only `SELECT INTO` has a plan that writes to no table.
    async fn refuse_select_into(&self, sql: &str, params: &[Value]) -> Result<()> {
        let explain = format!("EXPLAIN (COSTS OFF) {sql}");
        let plan = self.client.query_raw(&explain, params).await.map_err(classify)?;
        let plan: Vec<_> = plan.try_collect().await.map_err(classify)?;
        let top = plan.first().and_then(|line| line.try_get::<_, &str>(0).ok()).unwrap_or_default();
        if let Some(("Insert" | "Update" | "Delete" | "Merge", _)) = top.split_once(" on ") {
            return Ok(());
        }
        Err(ImportError::denied("SELECT INTO makes a table, and handlers can run no DDL").into())
    }

    async fn fetch(
        &mut self,
        statement: &Statement<'_>,
        params: &[Value],
        keep: Keep,
    ) -> Result<Answer> {
        // A statement that fails leaves the cache, so one that is in it has passed the check below.
        let is_new = !self.statements.contains_key(&*statement.text);
        let prepared = self.prepare(&statement.text, params).await?;
        values::check(params, prepared.params())?;
        retype::check_order(statement, params, prepared.params())?;
        if is_new && prepared.columns().is_empty() && statement.may_select_into() {
            self.refuse_select_into(&statement.text, params).await?;
        }
        let mut rows = pin!(self.client.query_raw(&prepared, params).await.map_err(classify)?);
        let mut answer = Answer::default();
        while let Some(row) = rows.try_next().await.map_err(classify)? {
            answer.push(keep, || values::decode(&row))?;
        }
        answer.rows_affected = rows.rows_affected().unwrap_or(0);
        answer.columns = prepared.columns().iter().map(|column| column.name().into()).collect();
        values::render(&self.client, prepared.columns(), &mut answer.rows).await?;
        Ok(answer)
    }
}

#[async_trait]
impl Session for PostgresSession {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn identity(&self) -> Identity {
        self.identity
    }

    fn receipts_table(&self) -> &str {
        &self.receipts_table
    }

    async fn begin(&mut self, timeout: Duration) -> Result<()> {
        let ms = (timeout + GRACE).as_millis();
        self.in_transaction = true;
        self.send(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {ms}; \
             SET LOCAL idle_in_transaction_session_timeout = {ms}; SET LOCAL DateStyle = ISO; {}",
            self.set_zone
        ))
        .await
    }

    async fn run(&mut self, statement: &Statement, params: &[Value], keep: Keep) -> Result<Answer> {
        let answer = self.fetch(statement, params, keep).await;
        if answer.is_err() {
            // Its parameter and column types may date from before an ALTER TABLE.
            self.statements.remove(&*statement.text);
        }
        answer
    }

    async fn forget_statements(&mut self) -> Result<()> {
        self.statements.clear();
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.send(&format!("COMMIT; {RESET}")).await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.send(&format!("ROLLBACK; {RESET}")).await
    }

    async fn terminate(&mut self, Identity { id, epoch }: Identity) -> Result<()> {
        self.send(&format!(
            "SELECT pg_terminate_backend(pid) FROM {SESSIONS} WHERE pid = {id} AND epoch = {epoch}"
        ))
        .await
    }
}

fn classify(error: tokio_postgres::Error) -> SqlError {
    let Some(error) = error.as_db_error() else {
        return SqlError::Lost(format!("{:#}", anyhow::Error::from(error)));
    };
    let code = error.code().code();
    let parts = [Some(error.message()), error.detail(), error.hint()];
    let message = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
    let kind = match (code, code.get(..2).unwrap_or_default()) {
        ("55P03", _) | (_, "40") => return SqlError::conflict(code, message),
        ("0A000", _) if error.routine() == Some("RevalidateCachedQuery") => {
            return SqlError::conflict(code, message);
        }
        ("57014", _) => ErrorKind::Transient,
        ("25P03" | "25P04" | "25006", _) | (_, "08" | "57") => return SqlError::Lost(message),
        ("42501", _) => ErrorKind::Denied,
        (_, "22" | "23") => ErrorKind::Constraint,
        (_, "0A" | "21" | "42") => ErrorKind::Invalid,
        _ => ErrorKind::Other,
    };
    SqlError::refused(kind, code, message)
}
