//! The `redis` setting: one server, some Sentinels, or some nodes of a cluster.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion,
    RedisConnectionInfo, TlsCertificates, io::tcp::TcpSettings,
};

use crate::config::parameters;

const MALFORMED: &str = "`redis` is not a URL such as redis://HOST:PORT, \
     redis+sentinel://HOST:PORT,.../NAME or redis+cluster://HOST:PORT,... \
     (special characters in a password need %XX)";

/// A host and a port.
pub(super) type HostPort = (String, u16);

/// The parsed `redis` URL.
#[derive(Clone)]
pub struct Address {
    /// The login and TLS settings for any primary. With Sentinel or a cluster, [`Self::at`] sets
    /// the host.
    pub(super) primary: ConnectionInfo,
    pub(super) kind: Kind,
}

#[derive(Clone)]
pub(super) enum Kind {
    Single,
    Sentinel { name: String, sentinels: Vec<ConnectionInfo> },
    Cluster { seeds: Vec<HostPort> },
}

/// The URL's query parameters, which duly reads itself because the redis crate does not know them.
#[derive(Default)]
struct Options {
    cacert: Option<Vec<u8>>,
    cert: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
    sentinel: RedisConnectionInfo,
}

impl Address {
    pub(super) fn single(server: ConnectionInfo) -> Self {
        Self { primary: tuned(server), kind: Kind::Single }
    }

    /// Parses the `redis` setting. No error quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (scheme, topology) = scheme.split_once('+').unwrap_or((scheme, ""));
        if !matches!(scheme, "redis" | "rediss") || topology == "unix" {
            parameters("redis", url, &["db", "user", "pass", "protocol"])?;
            return Ok(Self::single(url.into_connection_info().ok().context(MALFORMED)?));
        }
        let (rest, _) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let options = Options::parse(url)?;
        let each = |database: &str| -> Result<Vec<_>> {
            ensure!(
                database.bytes().all(|byte| byte.is_ascii_digit()),
                "the database in `redis` is a number (and a `/` in a password needs %XX)"
            );
            let url = |host: &str| format!("{scheme}://{login}{}/{database}", host.trim());
            hosts.split(',').map(|host| options.apply(&url(host))).collect()
        };

        match topology {
            "" if hosts.contains(',') => {
                bail!("for several hosts, begin `redis` with redis+sentinel:// or redis+cluster://")
            }
            "" => Ok(Self::single(each(path)?.remove(0))),
            "sentinel" => {
                let (name, database) = path.split_once('/').unwrap_or((path, ""));
                ensure!(!name.is_empty(), "`redis` must end with the primary's name: .../NAME");
                let mut sentinels = each(database)?;
                let primary = tuned(sentinels[0].clone());
                for sentinel in &mut sentinels {
                    *sentinel =
                        tuned(sentinel.clone().set_redis_settings(options.sentinel.clone()));
                }
                Ok(Self { primary, kind: Kind::Sentinel { name: name.into(), sentinels } })
            }
            "cluster" => {
                ensure!(matches!(path, "" | "0"), "a cluster has no numbered databases");
                let nodes = each("")?;
                let seeds = nodes.iter().filter_map(host_port).collect();
                Ok(Self { primary: tuned(nodes[0].clone()), kind: Kind::Cluster { seeds } })
            }
            _ => bail!(MALFORMED),
        }
    }

    pub(super) fn is_tls(&self) -> bool {
        matches!(self.primary.addr(), ConnectionAddr::TcpTls { .. })
    }

    /// How to connect to the server at a place that Sentinel or the cluster has named.
    pub(super) fn at(&self, place: HostPort) -> ConnectionInfo {
        with_host_port(&self.primary, place)
    }

    /// The host names of the configured Sentinels or cluster seeds, leaving out IP addresses.
    pub(super) fn host_names(&self) -> Vec<String> {
        let places = match &self.kind {
            Kind::Single => Vec::new(),
            Kind::Sentinel { sentinels, .. } => sentinels.iter().filter_map(host_port).collect(),
            Kind::Cluster { seeds } => seeds.clone(),
        };
        places
            .into_iter()
            .map(|(host, _)| host)
            .filter(|it| it.parse::<IpAddr>().is_err())
            .collect()
    }
}

/// Copies a server's login and TLS settings to another host and port.
pub(super) fn with_host_port(server: &ConnectionInfo, (host, port): HostPort) -> ConnectionInfo {
    server.clone().set_addr(match server.addr().clone() {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params }
        }
        _ => ConnectionAddr::Tcp(host, port),
    })
}

/// Never shows a password, so it is safe for logs and errors.
impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let first = self.primary.addr();
        match &self.kind {
            Kind::Single => first.fmt(f),
            Kind::Sentinel { name, .. } => {
                write!(f, "the Sentinels' primary {name:?} (asking {first} first)")
            }
            Kind::Cluster { .. } => write!(f, "the cluster of {first}"),
        }
    }
}

impl Options {
    fn parse(url: &str) -> Result<Self> {
        let mut options = Self::default();
        let known = ["cacert", "cert", "key", "sentinel-username", "sentinel-password"];
        for (name, value) in parameters("redis", url, &known)? {
            let read = || {
                let file = std::fs::read(&*value);
                file.map(Some).with_context(|| format!("cannot read `{name}` of `redis`, {value}"))
            };
            match name {
                "cacert" => options.cacert = read()?,
                "cert" => options.cert = read()?,
                "key" => options.key = read()?,
                "sentinel-username" => options.sentinel = options.sentinel.set_username(value),
                _ => options.sentinel = options.sentinel.set_password(value),
            }
        }
        ensure!(
            options.cert.is_some() == options.key.is_some(),
            "`redis` needs both `cert` and `key`"
        );
        Ok(options)
    }

    fn apply(&self, url: &str) -> Result<ConnectionInfo> {
        let server = url.into_connection_info().ok().context(MALFORMED)?;
        if self.cacert.is_none() && self.cert.is_none() {
            return Ok(server);
        }
        ensure!(url.starts_with("rediss:"), "certificates need TLS: begin `redis` with rediss");
        let client_tls = (self.cert.clone().zip(self.key.clone()))
            .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let certificates = TlsCertificates { client_tls, root_cert: self.cacert.clone() };
        let client = Client::build_with_tls(server, certificates);
        Ok(client.context("the certificates of `redis` are not PEM")?.get_connection_info().clone())
    }
}

pub(super) fn host_port(server: &ConnectionInfo) -> Option<HostPort> {
    match server.addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            Some((host.clone(), *port))
        }
        _ => None,
    }
}

/// Selects RESP3, which wake-ups and subscriptions need, and skips `CLIENT SETINFO`, which an ACL
/// may forbid.
fn tuned(server: ConnectionInfo) -> ConnectionInfo {
    let settings = server.redis_settings().clone();
    let settings = settings.set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
    server.set_redis_settings(settings).set_tcp_settings(TcpSettings::default().set_nodelay(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentinels_and_their_primary_have_logins_of_their_own() {
        let url = "redis+sentinel://duly:p%40ss@a:1, [::1]:2/shop/3?sentinel-password=s%26+";
        let Address { primary, kind } = Address::parse(url).unwrap();
        let Kind::Sentinel { name, sentinels } = kind else { panic!("not Sentinel") };
        let login = |server: &ConnectionInfo| {
            let settings = server.redis_settings();
            format!("{:?} {:?} {}", settings.username(), settings.password(), settings.db())
        };
        assert_eq!(login(&primary), r#"Some("duly") Some("p@ss") 3"#);
        assert_eq!(login(&sentinels[1]), r#"None Some("s&+") 0"#);
        assert_eq!((&*name, host_port(&sentinels[1])), ("shop", Some(("::1".into(), 2))));
    }

    #[test]
    fn a_mistake_is_named_and_the_password_is_not() {
        for (url, fix) in [
            ("redis://:hunter2@a:1,b:2", "redis+cluster://"),
            ("redis://:hunter2/x@a", "%XX"),
            ("redis://:x?hunter2@a", "%XX"),
            ("redis+sentinel://:hunter2@a:1", "primary's name"),
            ("redis+cluster://:hunter2@a:1/2", "no numbered databases"),
            ("redis://:hunter2@a?cacert=Cargo.toml", "need TLS"),
            ("rediss://:hunter2@a?cacert=nowhere", "cannot read `cacert`"),
            ("rediss://:hunter2@a?cert=Cargo.toml", "both `cert` and `key`"),
            ("redis://:hunter2@a?tls=true", "no parameter \"tls\""),
            ("redis+unix:///run/redis?password=hunter2", "no parameter \"password\""),
            ("localhost:6379", "not a URL"),
        ] {
            let error = format!("{:#}", Address::parse(url).err().unwrap());
            assert!(error.contains(fix) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
