//! What `duly doctor` tries on a database. All of it is rolled back.

use super::{
    codes, durability,
    error::{Result, SqlError},
    lexer::Dialect,
    receipts,
    session::{Engine, STEP_TIMEOUT, Session, with_timeout},
};
use crate::model::Name;

const NON_TRANSACTIONAL: &str = "SELECT t.table_name FROM information_schema.tables t \
     JOIN information_schema.engines e ON e.engine = t.engine \
     WHERE t.table_schema = DATABASE() AND e.transactions <> 'YES' ORDER BY 1";

/// What `duly doctor` found out about a database.
pub struct Examination {
    /// The engine, its version, and whether it is reached through a pooler.
    pub server: String,
    /// Whether a job's transaction could be opened, and its receipt written.
    pub transaction: Result<()>,
    /// A warning for each setting under which the server can lose a commit.
    pub durability_warnings: Vec<String>,
    pub non_transactional: Vec<String>,
}

pub(super) async fn run(engine: &dyn Engine, tenant: &Name) -> Result<Examination> {
    let session = &mut *with_timeout(engine.connect_without_creating()).await?;
    let (version, non_transactional) = match session.dialect() {
        Dialect::MySql { .. } => ("SELECT CONCAT('MySQL ', VERSION())", Some(NON_TRANSACTIONAL)),
        Dialect::Postgres => {
            ("SELECT 'PostgreSQL ' || rtrim(split_part(version(), ' ', 2), ',')", None)
        }
        Dialect::Sqlite => ("SELECT 'SQLite ' || sqlite_version()", None),
    };
    let way = if session.is_pooled() { ", behind a pooler" } else { "" };
    with_timeout(async {
        Ok(Examination {
            server: session.query_strings(version).await?.concat() + way,
            non_transactional: match non_transactional {
                Some(query) => session.query_strings(query).await?,
                None => Vec::new(),
            },
            durability_warnings: durability::warnings(session).await?,
            transaction: try_transaction(session, tenant).await,
        })
    })
    .await
}

async fn try_transaction(session: &mut (dyn Session + 'static), tenant: &Name) -> Result<()> {
    let (dialect, table) = (session.dialect(), session.receipts_table().to_owned());
    let exists = session.run_trusted(&receipts::probe(&table), &[]).await.is_ok();
    if !exists && matches!(dialect, Dialect::MySql { .. }) {
        return try_without_table(session).await;
    }
    durability::check_standby(session).await?;
    session.begin(STEP_TIMEOUT).await?;
    let tried = async {
        if !exists {
            session.run_trusted(&receipts::create_table(dialect, &table), &[]).await?;
        }
        receipts::try_write(session, tenant).await?;
        session.run_trusted(&format!("DELETE FROM {table} WHERE 1 = 0"), &[]).await
    };
    let tried = tried.await.map_err(|why| receipts::with_setup_hint(session, why));
    tried.and(session.rollback().await)
}

/// Checks what it can when MySQL has no receipts table yet. MySQL cannot roll back DDL, so the
/// table cannot be made just for a test.
async fn try_without_table(session: &mut (dyn Session + 'static)) -> Result<()> {
    const DUPLICATE_COLUMN: &str = "1060";
    // Tests the CREATE privilege: the server checks it first, and then refuses the duplicate column.
    match session.run_trusted("CREATE TABLE duly_receipts (a INT, a INT)", &[]).await {
        Err(SqlError::Refused(error)) if error.code.as_deref() == Some(DUPLICATE_COLUMN) => {}
        Err(why @ SqlError::Refused(_)) => return Err(why),
        answer => drop(answer.map_err(|why| receipts::with_setup_hint(session, why))?),
    }
    let is = durability::mysql_variables(session).await?;
    if is("log_bin", "ON") && is("binlog_format", "STATEMENT") {
        return Err(SqlError::misconfigured(codes::NEEDS_ROW_LOGGING));
    }
    session.begin(STEP_TIMEOUT).await?;
    session.rollback().await
}
