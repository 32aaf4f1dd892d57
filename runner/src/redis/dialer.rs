//! Opens sockets to Redis, and finds the host name under which a server's certificate is valid.

use std::{net::SocketAddr, sync::Arc};

use redis::{
    AsyncConnectionConfig, Client, ConnectionInfo, RedisFuture, RedisResult,
    aio::MultiplexedConnection, io::AsyncDNSResolver,
};
use tokio::{net::lookup_host, runtime::Handle};

use super::{
    Address,
    address::{host_port, with_host_port},
};

#[derive(Clone)]
pub(super) struct Dialer {
    /// The runtime that drives the connections, so that a busy guest cannot delay them.
    pub runtime: Handle,
    /// The host names in the `redis` setting.
    names: Arc<[String]>,
}

impl Dialer {
    pub fn new(address: &Address) -> Self {
        Self { runtime: Handle::current(), names: address.host_names().into() }
    }

    /// Clusters and Sentinels announce IP addresses, which certificates seldom list. So after a
    /// name mismatch, the same server is verified against each host name in the `redis` setting.
    pub async fn dial(
        &self,
        server: ConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> RedisResult<MultiplexedConnection> {
        let open = async |server, config| {
            Client::open(server)?.get_multiplexed_async_connection_with_config(&config).await
        };
        let (error, (host, port)) =
            match (open(server.clone(), config.clone()).await, host_port(&server)) {
                (Err(error), Some(at)) if error.to_string().contains("not valid for name") => {
                    (error, at)
                }
                (opened, _) => return opened,
            };
        for name in self.names.iter().filter(|&name| *name != host) {
            let config = config.clone().set_dns_resolver(FixedResolver(host.clone()));
            match open(with_host_port(&server, (name.clone(), port)), config).await {
                Err(other) if other.to_string().contains("not valid for name") => {}
                opened => return opened,
            }
        }
        Err(error)
    }
}

/// A DNS resolver that resolves every name to one host.
struct FixedResolver(String);

impl AsyncDNSResolver for FixedResolver {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(lookup_host((&*self.0, port)).await?) as Box<_>) })
    }
}
