//! Checks a tenant's database, mail relay and proxy.

use std::{path::Path, time::Duration};

use tokio::{net::TcpStream, time::timeout};

use super::{Diagnosis, Severity};
use crate::{
    config::{Config, TenantConfig},
    model::Name,
    sql::{Database, Examination, SqlError},
    tenant::{Proxy, Relay, Tenant},
};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

pub(super) async fn examine(
    name: &Name,
    tenant: &TenantConfig,
    data_dir: &Path,
    found: &mut Diagnosis,
) {
    let subject = format!("tenant {name}");
    let mut add = |severity, detail: String| found.add(severity, &subject, detail);
    if let Err(error) = Tenant::check(name, tenant) {
        return add(Severity::Failure, format!("{error:#}"));
    }
    match &tenant.database {
        Some(url) if *url == Config::embedded_database(name, data_dir) => {
            add(Severity::Ok, "SQLite, in the data folder".into());
        }
        Some(url) if let Ok(database) = Database::new(name.clone(), url, tenant) => {
            examine_database(&database, tenant, &mut add).await;
        }
        _ => add(Severity::Note, "its handlers can run no SQL: set `database`".into()),
    }
    if let Some(Ok(relay)) = tenant.smtp.as_ref().map(|smtp| Relay::new(name, smtp)) {
        match relay.greet().await {
            Ok(()) => {
                add(Severity::Ok, format!("the relay takes mail from {}", relay.sender.email))
            }
            Err(why) => add(Severity::Failure, format!("{why}. Fix the relay, or `smtp`")),
        }
    }
    if let Some(Ok(Proxy { origin, .. })) = tenant.http_proxy.as_ref().map(Proxy::new) {
        let place = format!("the proxy at {}:{}", origin.host, origin.port);
        let connect = TcpStream::connect((origin.bare_host(), origin.port));
        match timeout(CONNECT_WITHIN, connect).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(_) => add(Severity::Ok, format!("{place} takes connections; no request was tried")),
            Err(why) => {
                add(Severity::Failure, format!("{place}: {why}. Start it, or fix `http-proxy`"))
            }
        }
    }
}

async fn examine_database(
    database: &Database,
    tenant: &TenantConfig,
    add: &mut impl FnMut(Severity, String),
) {
    let Examination { server, transaction, durability_warnings, non_transactional } =
        match database.examine().await {
            Ok(examination) => examination,
            Err(error @ SqlError::Lost(_)) => {
                return add(Severity::Failure, format!("{error}. Start it, or fix `database`"));
            }
            Err(error @ (SqlError::ConnectionLimit(_) | SqlError::Queued)) => {
                let fix = "If runners hold them all, lower `max-db-connections`";
                return add(Severity::Failure, format!("{error}. {fix}"));
            }
            Err(error) => return add(Severity::Failure, error.to_string()),
        };
    add(Severity::Ok, server);
    match transaction {
        Ok(()) => add(Severity::Ok, "a job's transaction was opened and rolled back".into()),
        Err(error) => add(Severity::Failure, error.to_string()),
    }
    durability_warnings.into_iter().for_each(|warning| add(Severity::Warning, warning));
    for table in non_transactional {
        let (severity, effect) = match tenant.non_transactional_tables.contains(&table) {
            true => (Severity::Warning, "can happen more than once"),
            false => (Severity::Note, "are refused"),
        };
        let detail = format!(
            "{table} cannot roll back, so writes to it {effect}: ALTER TABLE {table} ENGINE=InnoDB"
        );
        add(severity, detail);
    }
}
