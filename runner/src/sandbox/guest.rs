//! The data of a wasmtime store: what the host keeps for one instance.

use std::sync::atomic::Ordering::Relaxed;

use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::{console::Console, context::AttemptContext, limiter::Limiter, outgoing::Outgoing};

/// WASI resources, such as streams, timers and header sets, that a guest may hold at once.
pub(super) const MAX_HANDLES: usize = 4096;
const MANY_REQUESTS: usize = 32;
const MAX_RANDOM_BYTES: u64 = 1 << 20;
const MAX_HEADER_BYTES: usize = 16 << 10;

pub(super) struct Guest {
    pub context: AttemptContext,
    pub console: Console,
    pub limiter: Limiter,
    /// Made on first use: seeding its generators costs more than a small job does.
    wasi: Option<Box<Wasi>>,
}

/// Clocks, randomness, output and HTTP. No files, sockets or environment.
struct Wasi {
    ctx: WasiCtx,
    http: WasiHttpCtx,
    outgoing: Outgoing,
    table: ResourceTable,
}

impl Guest {
    pub fn new(context: AttemptContext, console: Console, limiter: Limiter) -> Self {
        Self { context, console, limiter, wasi: None }
    }

    /// Prepares a reused instance for its next job.
    pub fn set_context(&mut self, context: AttemptContext) {
        if let Some(wasi) = &mut self.wasi {
            wasi.outgoing.set_context(&context);
        }
        self.context = context;
    }

    /// The JavaScript engine never frees the handles of a request, so they run out in the end. Nor
    /// can it cancel one: the answer to an aborted request would arrive in a later job.
    pub fn is_reusable(&self) -> bool {
        let outgoing = self.wasi.as_ref().map(|wasi| &wasi.outgoing);
        outgoing.is_none_or(|outgoing| outgoing.sent < MANY_REQUESTS && !outgoing.is_waiting())
    }

    fn wasi(&mut self) -> &mut Wasi {
        self.wasi.get_or_insert_with(|| {
            let [stdout, stderr] = self.console.streams();
            let mut builder = WasiCtx::builder();
            builder.stdout(stdout).stderr(stderr).max_random_size(MAX_RANDOM_BYTES);
            builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
            let (mut http, mut table) = (WasiHttpCtx::new(), ResourceTable::new());
            http.set_field_size_limit(MAX_HEADER_BYTES);
            table.set_max_capacity(MAX_HANDLES);
            let outgoing = Outgoing::new(&self.context, self.console.clone());
            Box::new(Wasi { ctx: builder.build(), http, outgoing, table })
        })
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let Wasi { ctx, table, .. } = self.wasi();
        WasiCtxView { ctx, table }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        self.context.called_out.store(true, Relaxed);
        let Wasi { http, outgoing, table, .. } = self.wasi();
        WasiHttpCtxView { ctx: http, hooks: outgoing, table }
    }
}
