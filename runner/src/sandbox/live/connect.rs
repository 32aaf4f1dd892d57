//! Connects to an origin that is allowed, directly or through the tenant's proxy.

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use http_body_util::Empty;
use hyper::{Request, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use wasmtime_wasi_http::Error;

use crate::{
    config::Origin,
    tenant::{Proxy, Tenant},
    tls::Stream,
};

static TLS: LazyLock<TlsConnector> = LazyLock::new(|| Arc::new(crate::tls::client()).into());

/// The code for the guest, and the cause for the job's log.
pub(super) struct ConnectError(pub Error, pub String);

type Result<T> = std::result::Result<T, ConnectError>;

/// Also gives the proxy, if the stream ends there: it then takes the request and forwards it.
pub(super) async fn connect<'a>(
    tenant: &'a Tenant,
    origin: &Origin,
) -> Result<(Box<dyn Stream>, Option<&'a Proxy>)> {
    let (hosts, addresses) = (&tenant.config.http_hosts, resolve(tenant, origin).await);
    let stream = match tenant.proxy.as_ref().filter(|_| !tenant.config.no_proxy.allows(origin)) {
        None => Box::new(dial(&addresses?[..], &origin.host).await?),
        // Whoever chose a name that only `*` allows could give the proxy another address for it.
        Some(proxy) if !hosts.lists_by_name(origin) => {
            tunnel(proxy, addresses?[0].to_string()).await?
        }
        Some(proxy) => match addresses {
            // Often only the proxy can resolve names.
            Err(refused @ ConnectError(Error::DestinationIpProhibited, _)) => return Err(refused),
            _ if origin.tls => tunnel(proxy, format!("{}:{}", origin.host, origin.port)).await?,
            _ => return Ok((reach(proxy).await?, Some(proxy))),
        },
    };
    Ok((secure(origin, stream).await?, None))
}

/// Resolves the name once, and gives those of its addresses that may be connected to.
async fn resolve(tenant: &Tenant, origin: &Origin) -> Result<Vec<SocketAddr>> {
    let host = &origin.host;
    let found = lookup_host((origin.bare_host(), origin.port)).await.map_err(|error| {
        ConnectError(Error::DestinationNotFound, format!("{host} cannot be resolved: {error}"))
    })?;
    let allowed = Vec::from_iter(found.filter(|&it| tenant.config.http_hosts.allows_address(it)));
    if allowed.is_empty() {
        let cause = format!(
            "{host} is refused, because its address is not public: \
             add that address too to the tenant's `http-hosts`"
        );
        return Err(ConnectError(Error::DestinationIpProhibited, cause));
    }
    Ok(allowed)
}

async fn dial(
    to: impl tokio::net::ToSocketAddrs,
    name: impl std::fmt::Display,
) -> Result<TcpStream> {
    let stream = TcpStream::connect(to).await.and_then(|it| it.set_nodelay(true).map(|()| it));
    stream.map_err(|error| {
        ConnectError(Error::ConnectionRefused, format!("cannot connect to {name}: {error}"))
    })
}

async fn secure(origin: &Origin, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>> {
    if !origin.tls {
        return Ok(stream);
    }
    let failed = |error: &dyn std::fmt::Display| {
        ConnectError(Error::TlsProtocolError, format!("TLS with {} failed: {error}", origin.host))
    };
    let name = origin.bare_host().try_into().map_err(|error| failed(&error))?;
    Ok(Box::new(TLS.connect(name, stream).await.map_err(|error| failed(&error))?))
}

/// A handler's log is not to show where the proxy is.
async fn reach(Proxy { origin, .. }: &Proxy) -> Result<Box<dyn Stream>> {
    let stream = dial((origin.bare_host(), origin.port), "the `http-proxy`").await?;
    (secure(origin, Box::new(stream)).await).map_err(|ConnectError(code, _)| {
        ConnectError(code, "TLS with the `http-proxy` failed".into())
    })
}

async fn tunnel(proxy: &Proxy, target: String) -> Result<Box<dyn Stream>> {
    let stream = TokioIo::new(reach(proxy).await?);
    let open = async {
        let (mut sender, connection) = http1::handshake(stream).await?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
        let mut request = Request::connect(&target).header(header::HOST, &target);
        if let Some(login) = &proxy.login {
            request = request.header(header::PROXY_AUTHORIZATION, login);
        }
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        anyhow::ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(hyper::upgrade::on(response).await?)
    };
    match open.await {
        Ok(tunnel) => Ok(Box::new(TokioIo::new(tunnel))),
        Err(error) => {
            let cause = format!("the `http-proxy` opened no tunnel to {target}: {error}");
            Err(ConnectError(Error::ConnectionRefused, cause))
        }
    }
}
