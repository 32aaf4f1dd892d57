//! Sends a request to one of the tenant's `http-hosts`, and nowhere else. Redirects are not followed.

use std::time::Duration;

use futures_util::{
    FutureExt,
    future::{Either, FusedFuture, select},
};
use http_body_util::BodyExt;
use hyper::{Request, Response, StatusCode, Uri, header};
use tokio::time::timeout;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, io::TokioIo};

use super::connect::{ConnectError, connect};
use crate::{
    config::Origin,
    model::Level,
    sandbox::{
        backend::{HttpDriver, HttpResult},
        console::Console,
    },
    tenant::Tenant,
};

/// The attempt's own timeout bounds every step for which the guest has set none.
pub async fn send(
    tenant: &Tenant,
    mut request: Request<WasiBody>,
    options: &RequestOptions,
    console: &Console,
) -> HttpResult<(Response<WasiBody>, HttpDriver)> {
    let origin = allowed_origin(tenant, request.uri(), console)?;
    let limit = |limit: Option<Duration>| limit.unwrap_or(Duration::MAX);
    let connected = timeout(limit(options.connect_timeout), connect(tenant, &origin)).await;
    let connected = connected.map_err(|_| Error::ConnectionTimeout)?;
    let (stream, forwarder) = connected.map_err(|ConnectError(code, cause)| {
        explain(console, cause);
        code
    })?;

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
    let mut driver = Box::pin(connection.fuse());
    let response = async {
        match select(std::pin::pin!(sender.send_request(request)), &mut driver).await {
            Either::Left((response, _)) => response,
            Either::Right((_, response)) => response.await,
        }
    };
    let response = timeout(limit(options.first_byte_timeout), response).await;
    let response = response.map_err(|_| Error::ConnectionReadTimeout)??;
    if forwarder.is_some() && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        explain(console, "the `http-proxy` did not take the login".into());
        return Err(Error::ConnectionRefused);
    }
    let driver = async move {
        if !driver.is_terminated() {
            // An error here reaches the guest through the body.
            let _ = driver.await;
        }
        Ok(())
    };
    Ok((response.map(|body| body.map_err(Error::from).boxed_unsync()), Box::new(driver)))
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
