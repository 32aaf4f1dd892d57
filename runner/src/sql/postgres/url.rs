//! A PostgreSQL URL, with libpq's names for its parameters.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokio_postgres::{Config, config::Host};

use super::tls::{self, Tls};
use crate::{config::parameters, sql::error::MALFORMED_URL};

/// The accepted URL parameters, other than the TLS ones in `tls::PARAMETERS`.
const PARAMETERS: [&str; 14] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "options",
    "password",
    "port",
    "target_session_attrs",
    "user",
];
const DEFAULT_PORT: u16 = 5432;

pub(super) struct Address {
    /// The URL's hosts, in the order in which they are tried.
    pub servers: Vec<Server>,
    pub config: Config,
    pub tls: Tls,
}

pub(super) enum Server {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let given = parameters("database", url, &[&tls::PARAMETERS[..], &PARAMETERS].concat())?;
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let is_read_here = |pair: &&str| ["ssl", "target_"].iter().any(|it| pair.starts_with(it));
        let rest = Vec::from_iter(query.split('&').filter(|pair| !is_read_here(pair)));
        let config: Config = format!("{base}?{}", rest.join("&")).parse().context(MALFORMED_URL)?;
        ensure!(config.get_user().is_some(), "`database` names no user");
        ensure!(!config.get_hosts().is_empty(), "`database` names no host");
        let wanted = given.get("target_session_attrs").map_or("any", String::as_str);
        ensure!(
            matches!(wanted, "any" | "read-write" | "primary"),
            "jobs write, so `target_session_attrs` is any, read-write or primary"
        );
        // `Config` adds a parameter's hosts and ports to those before the `?`, which libpq replaces.
        let replaced = |name, all: usize| {
            given.get(name).map_or(0, |it| all.saturating_sub(it.split(',').count()))
        };
        let (hosts, ports) = (config.get_hosts(), config.get_ports());
        let hosts = &hosts[replaced("host", hosts.len())..];
        let ports = &ports[replaced("port", ports.len())..];
        let server = |(index, host): (usize, &Host)| {
            let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
            match host {
                Host::Tcp(name) => Server::Tcp(name.clone(), port),
                Host::Unix(folder) => Server::Unix(folder.join(format!(".s.PGSQL.{port}"))),
            }
        };
        let servers = hosts.iter().enumerate().map(server).collect();
        Ok(Self { servers, tls: Tls::new(&given)?, config })
    }
}
