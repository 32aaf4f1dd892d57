//! `wasi:http`, to the tenant's `http-hosts` and nowhere else. Redirects are not followed.

mod body;
mod connect;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::{Either, select};
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Request, Response, StatusCode, Uri,
    header::{self, HeaderName, HeaderValue},
};
use tokio::{sync::Semaphore, time::timeout};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks, io::TokioIo};

use self::{
    body::TimedBody,
    connect::{ConnectError, connect},
};
use crate::{
    config::Origin,
    model::{Level, TraceContext},
    sandbox::{Loan, Trace, console::Console},
    tenant::Tenant,
};

/// Requests that one instance may have open.
const MAX_OPEN: usize = 64;
const USER_AGENT: &str = concat!("duly/", env!("CARGO_PKG_VERSION"));

type Result<T> = std::result::Result<T, Error>;
/// The rest of an exchange, which must be driven while the response's body is read.
type Rest = Box<dyn Future<Output = Result<()>> + Send>;

#[derive(Clone)]
pub struct Outgoing {
    tenant: Arc<Tenant>,
    console: Console,
    trace: Option<Trace>,
    open: Arc<Semaphore>,
    waits: Waits,
    pub trace_context: TraceContext,
    pub sent: usize,
}

/// Counts an instance's waits for a server. Each lasts until its token is dropped.
#[derive(Clone, Default)]
struct Waits(Arc<()>);

impl Waits {
    fn begin(&self) -> Weak<()> {
        Arc::downgrade(&self.0)
    }
}

impl WasiHttpHooks for Outgoing {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Rest,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Rest)>> + Send> {
        self.sent += 1;
        let (outgoing, wait) = (self.clone(), self.waits.begin());
        Box::new(async move {
            let _wait = wait;
            outgoing.send(request, options.unwrap_or_default()).await
        })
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
            waits: Waits::default(),
            trace_context: loan.trace_context.clone(),
            sent: 0,
        }
    }

    /// Whether a response, or the next part of a body, has been asked for and has not come.
    pub fn is_waiting(&self) -> bool {
        Arc::weak_count(&self.waits.0) > 0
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
        let connected =
            timeout(limit(options.connect_timeout), connect(&self.tenant, &origin)).await;
        let connected = connected.map_err(|_| Error::ConnectionTimeout)?;
        let (stream, forwarder) = connected.map_err(|ConnectError(code, cause)| {
            self.explain(cause);
            code
        })?;

        self.add_headers(request.headers_mut());
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        // A proxy is given the origin that was checked, whatever it would make of the guest's spelling.
        let target = match forwarder {
            Some(_) if !path.starts_with('/') => return Err(Error::HttpRequestUriInvalid),
            Some(_) if origin.port == 80 => format!("http://{}{path}", origin.host),
            Some(_) => format!("http://{}:{}{path}", origin.host, origin.port),
            None => path.into(),
        };
        *request.uri_mut() = target.parse().map_err(|_| Error::HttpRequestUriInvalid)?;
        if let Some(login) = forwarder.and_then(|proxy| proxy.login.clone()) {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, login);
        }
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
        if forwarder.is_some() && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            self.explain("the `http-proxy` did not take the login".into());
            return Err(Error::ConnectionRefused);
        }
        let rest = async move {
            if !futures_util::future::FusedFuture::is_terminated(&rest) {
                // An error here reaches the guest through the body.
                let _ = rest.await;
            }
            drop(permit);
            Ok(())
        };
        let timed = |body| TimedBody::new(body, limit(options.between_bytes_timeout), self.waits);
        Ok((response.map(|body| timed(body).boxed_unsync()), Box::new(rest)))
    }

    /// The handler's own headers stand.
    fn add_headers(&self, headers: &mut HeaderMap) {
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        if TraceContext::FIELDS.iter().any(|&name| headers.contains_key(name)) {
            return;
        }
        headers.extend(self.trace_context.fields().iter().filter_map(|(name, value)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        }));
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

    /// `wasi:http` has only codes for errors, so the cause goes to the job's log.
    fn explain(&self, cause: String) {
        self.console.write(Level::Warn, cause);
    }
}
