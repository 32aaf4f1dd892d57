//! Compiles in a child process, so that a component which takes too long or too much can be killed.

use std::{
    fs::File,
    io::{Read, Write},
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, setrlimit};
use sha2::{Digest, Sha256};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use crate::{
    config::TenantConfig,
    model::HostError,
    sandbox::{self, MemoryLayout},
};

/// An uploaded component, or a core module that carries its WIT.
pub struct Wasm {
    pub(super) bytes: Bytes,
    pub(super) digest: String,
}

impl Wasm {
    /// Hashes the bytes, so call it off the runtime's threads.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { digest: hex::encode(Sha256::digest(&bytes)), bytes: bytes.into() }
    }
}

/// The child's side: reads WebAssembly from standard input and writes machine code to its output.
#[derive(clap::Args)]
pub struct Compile {
    layout: MemoryLayout,
    max_memory: u64,
    max_seconds: u64,
}

impl Compile {
    pub fn run(self) -> Result<()> {
        let limit = |resource, limit| {
            setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })
        };
        // Setting either limit fails only if a lower one is in force. The CPU limit stops a child
        // whose runner has died and so cannot time it out.
        let cores = std::thread::available_parallelism()?.get() as u64;
        let _ = limit(Resource::Data, self.max_memory);
        let _ = limit(Resource::Cpu, (self.max_seconds + 1) * cores);
        limit(Resource::Core, 0)?;

        let mut wasm = Vec::new();
        std::io::stdin().read_to_end(&mut wasm)?;
        let (code, mut output) = (sandbox::precompile(&wasm, self.layout)?, std::io::stdout());
        let written = output.write_all(&code).and_then(|()| output.flush());
        written.context("cannot write the compiled code to the data folder")
    }
}

pub(super) async fn compile(
    wasm: &Wasm,
    layout: MemoryLayout,
    limits: &TenantConfig,
    output: File,
) -> Result<()> {
    let (time, memory) = (limits.max_compile_time, limits.max_compile_memory);
    let layout = layout.to_possible_value().expect("no layout is hidden");
    let mut child = Command::new(own_program()?)
        .args(["compile", layout.get_name()])
        .args([memory.as_u64(), time.0.as_secs()].map(|number| number.to_string()))
        .env_clear()
        // The allocator's usual reserve of 1 GiB would count against the limit.
        .env("MIMALLOC_ARENA_RESERVE", "32MiB")
        .stdin(Stdio::piped())
        .stdout(output)
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .context("cannot start the compiler")?;
    let mut input = child.stdin.take().expect("it is piped");
    let run = async {
        // If the child exits early, its status says why.
        let _ = input.write_all(&wasm.bytes).await;
        drop(input);
        child.wait_with_output().await
    };
    let Ok(output) = timeout(time.0, run).await else {
        bail!(HostError::limit("the time to compile", "max-compile-time", time));
    };
    let output = output?;
    let message = String::from_utf8_lossy(&output.stderr);
    match message.trim().strip_prefix("error: ") {
        _ if output.status.success() => Ok(()),
        Some(cause) => bail!("{cause:.2000}"),
        // A failed allocation aborts, so death by a signal is taken for the memory limit.
        None if output.status.code().is_none() => {
            bail!(HostError::limit("the memory to compile", "max-compile-memory", memory))
        }
        None => bail!("the compiler failed on this component: {:.500}", message.trim()),
    }
}

/// On Linux this is the running program even after an upgrade has replaced its file.
fn own_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
