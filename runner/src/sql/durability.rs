//! The settings under which a server can lose a commit that it has acknowledged, and that a session
//! cannot override. The job's Redis writes would then stand without its SQL.

use super::{
    error::{Result, SqlError},
    lexer::Dialect,
    session::Session,
};

const MYSQL_VARIABLES: &str = "SHOW VARIABLES WHERE variable_name IN (\
     'innodb_flush_log_at_trx_commit', 'log_bin', 'sync_binlog', 'binlog_format', \
     'rpl_semi_sync_master_enabled', 'rpl_semi_sync_source_enabled')";
/// Counts connected replicas. Only MariaDB has this status variable.
const MYSQL_REPLICAS: &str = "SHOW GLOBAL STATUS WHERE variable_name = 'Slaves_connected'";
const POSTGRES_REPLICAS: &str = "SELECT count(*) FROM pg_stat_get_wal_senders()";
const POSTGRES_UNLOGGED: &str = "SELECT oid::regclass::text FROM pg_class \
     WHERE relpersistence = 'u' AND relkind = 'r' ORDER BY 1";

const LOSES: &str = "can lose the SQL of the latest jobs, whose Redis writes stay";

/// Returns a warning for each unsafe setting, which says what can be lost and what prevents that.
pub(super) async fn warnings(session: &mut (dyn Session + 'static)) -> Result<Vec<String>> {
    match session.dialect() {
        Dialect::MySql { .. } => of_mysql(session).await,
        Dialect::Postgres => of_postgres(session).await,
        Dialect::Sqlite => Ok(Vec::new()),
    }
}

/// Fails if a commit on PostgreSQL would wait for a standby, and none is connected.
pub(super) async fn check_standby(session: &mut (dyn Session + 'static)) -> Result<()> {
    if session.dialect() == Dialect::Postgres
        && session.query_strings("SHOW synchronous_standby_names").await? != [""]
        && session.query_strings(POSTGRES_REPLICAS).await.is_ok_and(|count| count == ["0"])
    {
        return Err(SqlError::misconfigured(
            "commits would wait for a standby, and none is connected: start one, or empty \
             `synchronous_standby_names`",
        ));
    }
    Ok(())
}

async fn of_postgres(session: &mut (dyn Session + 'static)) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if session.query_strings("SHOW fsync").await? == ["off"] {
        found
            .push(format!("a crash of the database's machine {LOSES}; `fsync = on` prevents that"));
    }
    let has_replicas =
        session.query_strings(POSTGRES_REPLICAS).await.is_ok_and(|count| count != ["0"]);
    if has_replicas && session.query_strings("SHOW synchronous_standby_names").await? == [""] {
        found.push(format!(
            "a failover to an asynchronous replica {LOSES}; `synchronous_standby_names` prevents that"
        ));
    }
    found.extend(session.query_strings(POSTGRES_UNLOGGED).await?.iter().map(|table| {
        format!("a crash empties the unlogged table {table}: ALTER TABLE {table} SET LOGGED")
    }));
    Ok(found)
}

async fn of_mysql(session: &mut (dyn Session + 'static)) -> Result<Vec<String>> {
    let is = mysql_variables(session).await?;
    let mut found = Vec::new();
    let flush = "innodb_flush_log_at_trx_commit";
    if is(flush, "0") || is(flush, "2") {
        let what = if is(flush, "0") { "the database" } else { "the database's machine" };
        found.push(format!("a crash of {what} {LOSES}; `{flush} = 1` prevents that"));
    }
    if !is("log_bin", "ON") {
        return Ok(found);
    }
    if !is("sync_binlog", "1") {
        found.push(format!(
            "a crash of the database's machine {LOSES}; `sync_binlog = 1` prevents that"
        ));
    }
    let waits =
        is("rpl_semi_sync_master_enabled", "ON") || is("rpl_semi_sync_source_enabled", "ON");
    let replicas = session.query_strings(MYSQL_REPLICAS).await?.pop();
    if !waits && replicas.as_deref() != Some("0") {
        let if_any = if replicas.is_none() { ", if there is one," } else { "" };
        found.push(format!(
            "a failover to an asynchronous replica{if_any} {LOSES}; semi-synchronous replication \
             prevents that"
        ));
    }
    Ok(found)
}

/// Reads the variables that affect commits, and returns a test of whether one has a given value.
pub(super) async fn mysql_variables(
    session: &mut (dyn Session + 'static),
) -> Result<impl Fn(&str, &str) -> bool + use<>> {
    let cells = session.query_strings(MYSQL_VARIABLES).await?;
    Ok(move |name: &str, value: &str| cells.chunks(2).any(|row| row == [name, value]))
}
