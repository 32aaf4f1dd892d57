//! What runners compare, to learn whether they use the same database for a tenant.

use std::path::absolute;

use sha2::{Digest, Sha256};
use sqlx::sqlite::SqliteConnectOptions;
use tokio::sync::watch;
use url::{Host, Url};

use super::{Database, database::with_timeout, error::Result, lexer::Dialect, session::Session};

/// All nodes of a Galera cluster hold one database. It gives no row on any other server.
const GALERA: &str = "SHOW GLOBAL STATUS \
     WHERE variable_name = 'wsrep_cluster_state_uuid' AND value <> ''";

impl Database {
    /// The same wherever the same URL means the same database.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The same for any two ways to one database, such as through a pooler and directly. It is unknown
    /// until a connection has been made, and may change when the server restarts or fails over.
    pub fn identity(&self) -> watch::Receiver<Option<String>> {
        self.identity.subscribe()
    }

    pub async fn refresh_identity(&self) -> Result<()> {
        self.learn_identity(&mut *self.connect().await?.session).await
    }

    pub(super) async fn learn_identity(&self, session: &mut (dyn Session + 'static)) -> Result<()> {
        // Not the server's stored id, which a copy that was restored from a backup shares.
        let query = match session.dialect() {
            Dialect::MySql { .. } if !with_timeout(session.texts(GALERA)).await?.is_empty() => {
                Some(GALERA)
            }
            Dialect::MySql { .. } => Some("SELECT @@hostname, @@port, @@datadir, DATABASE()"),
            Dialect::Postgres => Some(
                "SELECT extract(epoch FROM pg_postmaster_start_time())::text, current_database()",
            ),
            Dialect::Sqlite => None,
        };
        let identity = Some(match query {
            Some(query) => {
                let rows = with_timeout(session.host(query, &[])).await?.rows;
                digest(&format!("{rows:?} {}", session.receipts_table()))
            }
            None => self.address.clone(),
        });
        self.identity
            .send_if_modified(|known| std::mem::replace(known, identity.clone()) != identity);
        Ok(())
    }
}

/// Leaves out the password. A file, a socket or a loopback address is this machine's own.
pub(super) fn address(url: &str) -> String {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if let (true, Ok(options)) = (url.starts_with("sqlite:"), url.parse::<SqliteConnectOptions>()) {
        // The file may not exist yet, but its folder must.
        let file = absolute(options.get_filename()).unwrap_or_default();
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
