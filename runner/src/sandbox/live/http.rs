//! Sends requests to a tenant's `http-hosts`, and nowhere else. Redirects are not followed.

use std::{error::Error as _, future::pending, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use hyper::{Request, Response, StatusCode, Uri, header};
use hyper_util::{
    client::legacy::{self, Client, connect::capture_connection},
    rt::{TokioExecutor, TokioTimer},
};
use tokio::time::timeout;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody};

use super::{
    connect::{ConnectError, Connector, forwarder},
    demand::{Demand, REQUEST},
};
use crate::{
    config::Origin,
    model::Level,
    sandbox::{backend::HttpResult, console::Console},
    tenant::Tenant,
};

/// Below the shortest keep-alive of the usual servers, which is 2 s. A request fails if the server
/// closes its connection just as it is sent.
const KEEP_IDLE: Duration = Duration::from_secs(1);

/// One tenant's pool of connections, so that none ever serves two tenants.
///
/// A request that has been written to a connection is never sent again, whatever its method.
#[derive(Clone)]
pub struct HttpClient {
    tenant: Arc<Tenant>,
    pool: Client<Connector, WasiBody>,
    demand: Arc<Demand>,
}

impl HttpClient {
    pub fn new(tenant: Arc<Tenant>) -> Self {
        let mut pool = Client::builder(TokioExecutor::new());
        pool.pool_timer(TokioTimer::new()).pool_idle_timeout(KEEP_IDLE);
        Self { pool: pool.build(Connector(tenant.clone())), tenant, demand: Arc::default() }
    }

    /// The attempt's own timeout bounds every step for which the guest has set none.
    pub(super) async fn send(
        &self,
        mut request: Request<WasiBody>,
        options: &RequestOptions,
        console: &Console,
    ) -> HttpResult<Response<WasiBody>> {
        let origin = allowed_origin(&self.tenant, request.uri(), console)?;
        *request.uri_mut() = checked_uri(&origin, request.uri())?;
        let forwarder = forwarder(&self.tenant, &origin);
        if let Some(login) = forwarder.and_then(|proxy| proxy.login.clone()) {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, login);
        }

        let mut connection = capture_connection(&mut request);
        let (scope, waiting) = self.demand.wait(&origin);
        let _end_on_drop = scope.ended.clone().drop_guard();
        let response = REQUEST.scope(scope, self.pool.request(request));
        let timed_out = async {
            let limit = |limit: Option<Duration>| limit.unwrap_or(Duration::MAX);
            let connected = async { drop(connection.wait_for_connection_metadata().await) };
            if timeout(limit(options.connect_timeout), connected).await.is_err() {
                return Error::ConnectionTimeout;
            }
            drop(waiting);
            let _ = timeout(limit(options.first_byte_timeout), pending::<()>()).await;
            Error::ConnectionReadTimeout
        };
        let response = tokio::select! {
            biased;
            response = response => response.map_err(|it| code_of(&it, console))?,
            error = timed_out => return Err(error),
        };
        if forwarder.is_some() && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            explain(console, "the `http-proxy` did not take the login".into());
            return Err(Error::ConnectionRefused);
        }
        Ok(response.map(|body| body.map_err(Error::from).boxed_unsync()))
    }
}

/// The URI with the origin as it was checked, whatever the pool or a proxy would make of the guest's
/// spelling.
fn checked_uri(Origin { tls, host, port }: &Origin, uri: &Uri) -> HttpResult<Uri> {
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let uri = match (tls, port) {
        _ if !path.starts_with('/') => return Err(Error::HttpRequestUriInvalid),
        (true, _) => format!("https://{host}:{port}{path}"),
        (false, 80) => format!("http://{host}{path}"),
        (false, _) => format!("http://{host}:{port}{path}"),
    };
    uri.parse().map_err(|_| Error::HttpRequestUriInvalid)
}

fn code_of(error: &legacy::Error, console: &Console) -> Error {
    let causes = || std::iter::successors(error.source(), |&cause| cause.source());
    if let Some(ConnectError(code, cause)) = causes().find_map(|cause| cause.downcast_ref()) {
        explain(console, cause.clone());
        return (*code).into();
    }
    let cause = causes().last().map_or(error.to_string(), ToString::to_string);
    explain(console, format!("the request got no answer: {cause}"));
    Error::HttpProtocolError
}

pub fn allowed_origin(tenant: &Tenant, uri: &Uri, console: &Console) -> HttpResult<Origin> {
    let (scheme, authority) =
        uri.scheme().zip(uri.authority()).ok_or(Error::HttpRequestUriInvalid)?;
    let text = format!("{scheme}://{authority}");
    let origin = Origin::try_from(text.clone()).map_err(|_| Error::HttpRequestUriInvalid)?;
    if !tenant.config.http_hosts.allows(&origin) {
        explain(console, format!("{text} is refused: add it to the tenant's `http-hosts`"));
        return Err(Error::HttpRequestDenied);
    }
    Ok(origin)
}

fn explain(console: &Console, cause: String) {
    console.write(Level::Warn, cause);
}
