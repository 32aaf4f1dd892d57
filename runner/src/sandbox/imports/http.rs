//! `wasi:http`, to the tenant's `http-hosts` and nowhere else. Redirects are not followed.

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::future::{Either, select};
use http_body_util::BodyExt;
use hyper::{Request, Response, Uri};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks, io::TokioIo};

use crate::{
    config::Origin,
    model::Level,
    sandbox::{Loan, Trace, console::Console},
    tenant::Tenant,
};

/// Requests that one instance may have open.
const MAX_OPEN: usize = 64;

static TLS: LazyLock<TlsConnector> = LazyLock::new(|| Arc::new(crate::tls::client(None)).into());

type Result<T> = std::result::Result<T, Error>;
/// The rest of an exchange, which must be driven while the response's body is read.
type Rest = Box<dyn Future<Output = Result<()>> + Send>;

#[derive(Clone)]
pub struct Outgoing {
    tenant: Arc<Tenant>,
    console: Console,
    trace: Option<Trace>,
    open: Arc<Semaphore>,
    pub sent: usize,
}

impl WasiHttpHooks for Outgoing {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Rest,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Rest)>> + Send> {
        self.sent += 1;
        Box::new(self.clone().send(request, options.unwrap_or_default()))
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        64 << 10
    }
}

impl Outgoing {
    pub(in crate::sandbox) fn new(loan: &Loan, console: Console) -> Self {
        Self {
            tenant: loan.tenant.clone(),
            trace: loan.trace.clone(),
            console,
            open: Arc::new(Semaphore::new(MAX_OPEN)),
            sent: 0,
        }
    }

    /// The attempt's own timeout bounds every step for which the guest has set none.
    async fn send(
        self,
        mut request: Request<WasiBody>,
        options: RequestOptions,
    ) -> Result<(Response<WasiBody>, Rest)> {
        if let Some(trace) = &self.trace {
            // Its refusal is only logged, so that a handler can be tried with no configuration.
            let _ = self.origin(request.uri());
            trace
                .note(|events| events.http.push(format!("{} {}", request.method(), request.uri())));
            while let Some(Ok(_)) = request.body_mut().frame().await {}
            return Ok((Response::default(), Box::new(async { Ok(()) })));
        }
        let permit =
            self.open.clone().acquire_owned().await.map_err(|_| Error::ConnectionLimitReached)?;
        let origin = self.origin(request.uri())?;
        let limit = |limit: Option<Duration>| limit.unwrap_or(Duration::MAX);
        let connected = timeout(limit(options.connect_timeout), self.connect(&origin)).await;
        let stream = connected.map_err(|_| Error::ConnectionTimeout)??;

        *request.uri_mut() =
            request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let mut rest = Box::pin(futures_util::FutureExt::fuse(connection));
        let response = async {
            match select(std::pin::pin!(sender.send_request(request)), &mut rest).await {
                Either::Left((response, _)) => response,
                Either::Right((_, response)) => response.await,
            }
        };
        let response = timeout(limit(options.first_byte_timeout), response).await;
        let response = response.map_err(|_| Error::ConnectionReadTimeout)??;
        let rest = async move {
            if !futures_util::future::FusedFuture::is_terminated(&rest) {
                // An error here reaches the guest through the body.
                let _ = rest.await;
            }
            drop(permit);
            Ok(())
        };
        Ok((response.map(|body| body.map_err(Error::from).boxed_unsync()), Box::new(rest)))
    }

    fn origin(&self, uri: &Uri) -> Result<Origin> {
        let (scheme, authority) =
            uri.scheme().zip(uri.authority()).ok_or(Error::HttpRequestUriInvalid)?;
        let text = format!("{scheme}://{authority}");
        let origin = Origin::try_from(text.clone()).map_err(|_| Error::HttpRequestUriInvalid)?;
        if !self.tenant.config.http_hosts.allows(&origin) {
            self.explain(format!("{text} is refused: add it to the tenant's `http-hosts`"));
            return Err(Error::HttpRequestDenied);
        }
        Ok(origin)
    }

    /// Resolves the name once, and connects to an address that was checked.
    async fn connect(&self, origin: &Origin) -> Result<Box<dyn Stream>> {
        let host = origin.host.to_string();
        let host = host.trim_matches(['[', ']']);
        let found =
            lookup_host((host, origin.port)).await.map_err(|_| Error::DestinationNotFound)?;
        let allowed: Vec<SocketAddr> = found
            .filter(|&address| self.tenant.config.http_hosts.allows_address(address))
            .collect();
        if allowed.is_empty() {
            self.explain(format!(
                "{host} is refused, because its address is not public: \
                 add that address too to the tenant's `http-hosts`"
            ));
            return Err(Error::DestinationIpProhibited);
        }
        let stream =
            TcpStream::connect(&allowed[..]).await.map_err(|_| Error::ConnectionRefused)?;
        stream.set_nodelay(true).map_err(|_| Error::ConnectionTerminated)?;
        if !origin.tls {
            return Ok(Box::new(stream));
        }
        let name = host.to_owned().try_into().map_err(|_| Error::HttpRequestUriInvalid)?;
        Ok(Box::new(TLS.connect(name, stream).await.map_err(|error| {
            self.explain(format!("TLS with {host} failed: {error}"));
            Error::TlsProtocolError
        })?))
    }

    /// `wasi:http` has only codes for errors, so the cause goes to the job's log.
    fn explain(&self, cause: String) {
        self.console.write(Level::Warn, cause);
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
