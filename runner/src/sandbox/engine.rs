//! The engine and the linker: one of each in a process.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use wasmparser::Parser;
use wasmtime::{
    Config, Enabled, Engine, PoolingAllocationConfig,
    component::{Component, HasSelf, Linker},
};

use super::{
    epoch::Ticker,
    guest::Guest,
    handler::Handler,
    limiter::{CORE_INSTANCES, MEMORIES, TABLES},
    wit,
};

// A Python component's larger table has 5,670 elements.
const TABLE_ELEMENTS: usize = 65_536;
/// For the host's own frames, which share a guest's stack.
const HOST_STACK: usize = 2 << 20;

/// How guests' memories are laid out. Compiled code depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum MemoryLayout {
    /// Preallocated, and guarded by 4 GiB of address space each.
    Pooled,
    /// Allocated for each instance, with explicit bounds checks: slower, but it fits anywhere.
    Compact,
}

impl MemoryLayout {
    fn config(self) -> Config {
        let mut config = Config::new();
        config.epoch_interruption(true).wasm_backtrace_max_frames(8.try_into().ok());
        if self == Self::Compact {
            config.memory_reservation(0).memory_guard_size(64 << 10);
            config.memory_reservation_for_growth(1 << 20);
        }
        config
    }
}

pub struct Sandbox {
    linker: Linker<Guest>,
    layout: MemoryLayout,
    ticker: Arc<Ticker>,
}

impl Sandbox {
    /// `slots` is the most instances that ever exist at once.
    pub fn new(slots: usize, max_stack: ByteSize) -> Result<Self> {
        let stack = usize::try_from(max_stack.as_u64())?;
        let config = |layout: MemoryLayout| {
            let mut config = layout.config();
            config.max_wasm_stack(stack).async_stack_size(stack + HOST_STACK);
            config
        };
        let pooled =
            Engine::new(config(MemoryLayout::Pooled).allocation_strategy(pool(slots.try_into()?)));
        let (engine, layout) = match pooled {
            Ok(engine) => (engine, MemoryLayout::Pooled),
            Err(error) => {
                tracing::warn!(
                    %error,
                    "no address space for a pool of instances, so jobs start more slowly: \
                     raise `ulimit -v`, or lower `concurrency`"
                );
                (Engine::new(&config(MemoryLayout::Compact))?, MemoryLayout::Compact)
            }
        };
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        wit::Handler::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        Ok(Self { linker, layout, ticker: Ticker::start(engine)? })
    }

    pub fn layout(&self) -> MemoryLayout {
        self.layout
    }

    /// Differs between engines that cannot run each other's compiled code.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.linker.engine().precompile_compatibility_hash().hash(&mut hasher);
        hasher.finish()
    }

    /// Maps compiled code, and checks the component against the WIT.
    ///
    /// # Safety
    ///
    /// The file must be the output of [`precompile`], and must not change while it is in use.
    pub unsafe fn load(&self, compiled: &Path) -> Result<Handler> {
        // SAFETY: the caller's promise.
        let component = unsafe { Component::deserialize_file(self.linker.engine(), compiled) }?;
        let linked = self.linker.instantiate_pre(&component).map_err(|error| {
            anyhow!("the component imports something that duly does not provide: {error:#}")
        })?;
        let handler = wit::HandlerPre::new(linked).map_err(|error| {
            anyhow!("the component is not built for the world duly:handler/handler: {error:#}")
        })?;
        Ok(Handler::new(handler, self.ticker.clone()))
    }
}

fn pool(slots: u32) -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_stacks(slots)
        .total_memories(slots * MEMORIES)
        .total_tables(slots * TABLES)
        .total_core_instances(slots * CORE_INSTANCES)
        .max_memories_per_component(MEMORIES)
        .max_memories_per_module(MEMORIES)
        .max_tables_per_component(TABLES)
        .max_tables_per_module(TABLES)
        .max_core_instances_per_component(CORE_INSTANCES)
        .table_elements(TABLE_ELEMENTS)
        .max_core_instance_size(4 << 20)
        .max_component_instance_size(8 << 20);
    // Resetting the few pages that a job dirtied beats unmapping them and faulting them in again.
    // Without the kernel's help in finding them (Linux 6.7), that only pays for small memories.
    let scan = PoolingAllocationConfig::is_pagemap_scan_available();
    pool.pagemap_scan(Enabled::Auto)
        .linear_memory_keep_resident(if scan { 8 << 20 } else { 256 << 10 })
        .table_keep_resident(64 << 10);
    pool
}

/// Compiles a component, or a core module that carries its WIT.
pub fn precompile(wasm: &[u8], layout: MemoryLayout) -> Result<Vec<u8>> {
    ensure!(wasm.starts_with(b"\0asm"), "the file is not WebAssembly");
    (Parser::new(0).parse_all(wasm).try_for_each(|section| section.map(drop)))
        .context("the file is cut short or damaged")?;
    let wrapped;
    let component = if Parser::is_core_wasm(wasm) {
        wrapped = wit_component::ComponentEncoder::default()
            .module(wasm)
            .and_then(|encoder| encoder.validate(true).encode())
            .context("the core module was not built against wit/handler.wit")?;
        &wrapped
    } else {
        wasm
    };
    Engine::new(&layout.config())?
        .precompile_component(component)
        .map_err(|error| anyhow!("the component is invalid: {error:#}"))
}
