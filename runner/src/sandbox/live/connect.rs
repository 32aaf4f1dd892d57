//! Opens the HTTP pool's connections: to an origin that is allowed, directly or through the tenant's
//! proxy. The origin's addresses are checked for each new connection.

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::Empty;
use hyper::{Request, Uri, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use wasmtime_wasi_http::Error;

use super::{demand::REQUEST, socket::Socket};
use crate::{
    config::Origin,
    tenant::{Proxy, Tenant},
    tls::Stream,
};

/// The pool may finish a connection that no request waits for any more, so it needs its own limit.
const CONNECT_WITHIN: Duration = Duration::from_secs(60);

static TLS: LazyLock<TlsConnector> = LazyLock::new(|| Arc::new(crate::tls::client()).into());

/// The code for the guest, and the cause for the job's log.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(super) struct ConnectError(pub Code, pub String);

/// Those of `wasi:http`'s codes that connecting can give. Its own type cannot be copied out of the
/// pool's error.
#[derive(Clone, Copy, Debug)]
pub(super) enum Code {
    NotFound,
    Prohibited,
    Refused,
    Timeout,
    Tls,
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        match code {
            Code::NotFound => Self::DestinationNotFound,
            Code::Prohibited => Self::DestinationIpProhibited,
            Code::Refused => Self::ConnectionRefused,
            Code::Timeout => Self::ConnectionTimeout,
            Code::Tls => Self::TlsProtocolError,
        }
    }
}

type Result<T> = std::result::Result<T, ConnectError>;

#[derive(Clone)]
pub(super) struct Connector(pub Arc<Tenant>);

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Socket>;
    type Error = ConnectError;
    type Future = BoxFuture<'static, Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (tenant, request) = (self.0.clone(), REQUEST.get());
        Box::pin(async move {
            let unneeded = || ConnectError(Code::Refused, "the request has ended".into());
            let _connecting = request.turn_to_connect().await.ok_or_else(unneeded)?;
            let origin = Origin::try_from(uri.to_string())
                .map_err(|why| ConnectError(Code::NotFound, why))?;
            let silent = |_| {
                ConnectError(
                    Code::Timeout,
                    format!("no connection to {} in {CONNECT_WITHIN:?}", origin.host),
                )
            };
            let stream =
                timeout(CONNECT_WITHIN, connect(&tenant, &origin)).await.map_err(silent)??;
            Ok(TokioIo::new(Socket { stream, is_to_proxy: forwarder(&tenant, &origin).is_some() }))
        })
    }
}

/// The proxy, if it takes this origin's requests and forwards them. Any other proxied origin is
/// reached through a tunnel.
pub(super) fn forwarder<'a>(tenant: &'a Tenant, origin: &Origin) -> Option<&'a Proxy> {
    proxy(tenant, origin).filter(|_| !origin.tls && tenant.config.http_hosts.lists_by_name(origin))
}

fn proxy<'a>(tenant: &'a Tenant, origin: &Origin) -> Option<&'a Proxy> {
    tenant.proxy.as_ref().filter(|_| !tenant.config.no_proxy.allows(origin))
}

async fn connect(tenant: &Tenant, origin: &Origin) -> Result<Box<dyn Stream>> {
    let (hosts, addresses) = (&tenant.config.http_hosts, resolve(tenant, origin).await);
    let stream = match proxy(tenant, origin) {
        None => Box::new(dial(&addresses?[..], &origin.host).await?),
        // Whoever chose a name that only `*` allows could give the proxy another address for it.
        Some(proxy) if !hosts.lists_by_name(origin) => {
            tunnel(proxy, addresses?[0].to_string()).await?
        }
        Some(proxy) => match addresses {
            // Other errors are ignored, since often only the proxy can resolve names.
            Err(refused @ ConnectError(Code::Prohibited, _)) => return Err(refused),
            _ if origin.tls => tunnel(proxy, format!("{}:{}", origin.host, origin.port)).await?,
            _ => return reach(proxy).await,
        },
    };
    secure(origin, stream).await
}

/// Resolves the name once, and returns those of its addresses that may be connected to.
async fn resolve(tenant: &Tenant, origin: &Origin) -> Result<Vec<SocketAddr>> {
    let host = &origin.host;
    let found = lookup_host((origin.bare_host(), origin.port)).await.map_err(|error| {
        ConnectError(Code::NotFound, format!("{host} cannot be resolved: {error}"))
    })?;
    let allowed = Vec::from_iter(found.filter(|&it| tenant.config.http_hosts.allows_address(it)));
    if allowed.is_empty() {
        let cause = format!(
            "{host} is refused, because its address is not public: \
             add that address too to the tenant's `http-hosts`"
        );
        return Err(ConnectError(Code::Prohibited, cause));
    }
    Ok(allowed)
}

async fn dial(
    to: impl tokio::net::ToSocketAddrs,
    name: impl std::fmt::Display,
) -> Result<TcpStream> {
    let stream = TcpStream::connect(to).await.and_then(|it| it.set_nodelay(true).map(|()| it));
    stream
        .map_err(|error| ConnectError(Code::Refused, format!("cannot connect to {name}: {error}")))
}

async fn secure(origin: &Origin, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>> {
    if !origin.tls {
        return Ok(stream);
    }
    let failed = |error: &dyn std::fmt::Display| {
        ConnectError(Code::Tls, format!("TLS with {} failed: {error}", origin.host))
    };
    let name = origin.bare_host().try_into().map_err(|error| failed(&error))?;
    Ok(Box::new(TLS.connect(name, stream).await.map_err(|error| failed(&error))?))
}

/// Connects to the proxy. Its errors leave its address out, since handlers see them.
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
            Err(ConnectError(Code::Refused, cause))
        }
    }
}
