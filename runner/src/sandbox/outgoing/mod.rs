//! The `wasi:http` import. wasmtime calls it through hooks that one instance keeps for all its jobs.

mod body;

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Request, Response,
    header::{self, HeaderName, HeaderValue},
};
use tokio::sync::Semaphore;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use self::body::Waits;
use super::{
    backend::{Backend, HttpResult},
    console::Console,
    context::AttemptContext,
};
use crate::{gate::Gate, model::TraceContext};

/// Requests that one instance may have open.
const MAX_OPEN: usize = 64;
const USER_AGENT: &str = concat!("duly/", env!("CARGO_PKG_VERSION"));

/// wasmtime runs this in a task for as long as the guest keeps the response.
type HttpDriver = Box<dyn Future<Output = HttpResult<()>> + Send>;

#[derive(Clone)]
pub(super) struct Outgoing {
    backend: Arc<dyn Backend>,
    console: Console,
    open: Arc<Semaphore>,
    waits: Waits,
    gate: Gate,
    trace_context: TraceContext,
    pub sent: usize,
}

impl WasiHttpHooks for Outgoing {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: HttpDriver,
    ) -> Box<dyn Future<Output = HttpResult<(Response<WasiBody>, HttpDriver)>> + Send> {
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
    pub fn new(context: &AttemptContext, console: Console) -> Self {
        Self {
            backend: context.backend.clone(),
            console,
            open: Arc::new(Semaphore::new(MAX_OPEN)),
            waits: Waits::default(),
            gate: context.gate.clone(),
            trace_context: context.trace_context.clone(),
            sent: 0,
        }
    }

    /// Prepares a reused instance for its next job.
    pub fn set_context(&mut self, context: &AttemptContext) {
        (self.gate, self.trace_context) = (context.gate.clone(), context.trace_context.clone());
    }

    /// Whether a response, or the next part of a body, has been asked for and has not come.
    pub fn is_waiting(&self) -> bool {
        self.waits.any()
    }

    async fn send(
        self,
        mut request: Request<WasiBody>,
        options: RequestOptions,
    ) -> HttpResult<(Response<WasiBody>, HttpDriver)> {
        self.gate.pass().await;
        let permit =
            self.open.clone().acquire_owned().await.map_err(|_| Error::ConnectionLimitReached)?;
        self.add_headers(request.headers_mut());
        let (head, body) =
            self.backend.send_http(request, &options, &self.console).await?.into_parts();
        let between_bytes = options.between_bytes_timeout.unwrap_or(Duration::MAX);
        let (body, reading) = body::read_ahead(body, between_bytes, self.waits);
        let driver = async move {
            reading.await;
            drop(permit);
            Ok(())
        };
        Ok((Response::from_parts(head, body.boxed_unsync()), Box::new(driver)))
    }

    /// Adds `User-Agent` and the trace context, unless the handler has set its own.
    fn add_headers(&self, headers: &mut HeaderMap) {
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        if TraceContext::FIELDS.iter().any(|&name| headers.contains_key(name)) {
            return;
        }
        headers.extend(self.trace_context.fields().iter().filter_map(|(name, value)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        }));
    }
}
