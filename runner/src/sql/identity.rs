//! What runners compare, to learn whether they use the same database for a tenant.

use std::path::absolute;

use sha2::{Digest, Sha256};
use url::{Host, Url};

use super::{error::Result, lexer::Dialect, session::Session, sqlite};

/// Identifies a Galera cluster, whose nodes all hold one database. Returns no row on other servers.
const GALERA: &str = "SHOW GLOBAL STATUS \
     WHERE variable_name = 'wsrep_cluster_state_uuid' AND value <> ''";
const MYSQL: &str = "SELECT @@hostname, @@port, @@datadir, DATABASE()";
const POSTGRES: &str =
    "SELECT extract(epoch FROM pg_postmaster_start_time())::text, current_database()";

/// A digest of what the server says of itself. `None` for SQLite, which only its file identifies.
///
/// The server's stored id would not do, since a copy that was restored from a backup shares it.
pub(super) async fn of_server(session: &mut (dyn Session + 'static)) -> Result<Option<String>> {
    let rows = match session.dialect() {
        Dialect::MySql { .. } => match session.run_trusted(GALERA, &[]).await?.rows {
            cluster if cluster.is_empty() => session.run_trusted(MYSQL, &[]).await?.rows,
            cluster => cluster,
        },
        Dialect::Postgres => session.run_trusted(POSTGRES, &[]).await?.rows,
        Dialect::Sqlite => return Ok(None),
    };
    Ok(Some(digest(&format!("{rows:?} {}", session.receipts_table()))))
}

/// A digest of the URL without its password. A file, a socket or a loopback address means another
/// database on each machine, so the machine's name is part of those.
pub(super) fn of_url(url: &str) -> String {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if let (true, Ok(address)) = (url.starts_with("sqlite:"), sqlite::Address::parse(url)) {
        // The file may not exist yet, but its folder must.
        let file = absolute(address.file).unwrap_or_default();
        let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
        return digest(&format!("{machine} {folder:?} {:?}", file.file_name()));
    }
    let Ok(parsed) = Url::parse(url) else { return digest(&format!("{machine} {url}")) };
    let options = Vec::from_iter(parsed.query_pairs().filter(|(name, _)| name != "password"));
    let is_remote = match parsed.host_str().map(Host::parse) {
        Some(Ok(Host::Domain(name))) => name != "localhost",
        Some(Ok(Host::Ipv4(ip))) => !ip.is_loopback(),
        Some(Ok(Host::Ipv6(ip))) => !ip.is_loopback(),
        _ => false,
    };
    let place = (parsed.username(), parsed.host_str(), parsed.port(), parsed.path(), options);
    digest(&format!("{place:?} {}", if is_remote { "" } else { &machine }))
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..12])
}
