use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::{Loan, console::Console, limiter::Limiter};

/// WASI resources, such as streams and timers, that a guest may hold at once.
pub(super) const MAX_HANDLES: usize = 4096;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// The host's side of one instance.
pub(super) struct Guest {
    pub loan: Loan,
    pub console: Console,
    pub limiter: Limiter,
    /// Made on first use: seeding its generators costs more than a small job does.
    wasi: Option<Box<(WasiCtx, ResourceTable)>>,
}

impl Guest {
    pub fn new(loan: Loan, console: Console, limiter: Limiter) -> Self {
        Self { loan, console, limiter, wasi: None }
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let (ctx, table) = &mut **self.wasi.get_or_insert_with(|| {
            // Clocks, randomness and output. No files, sockets or environment.
            let [stdout, stderr] = self.console.streams();
            let mut builder = WasiCtx::builder();
            builder.stdout(stdout).stderr(stderr).max_random_size(MAX_RANDOM_BYTES);
            builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
            let mut table = ResourceTable::new();
            table.set_max_capacity(MAX_HANDLES);
            Box::new((builder.build(), table))
        });
        WasiCtxView { ctx, table }
    }
}
