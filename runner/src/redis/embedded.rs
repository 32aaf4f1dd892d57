//! A private `redis-server` in the data folder, which fsyncs every write.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use redis::{ConnectionAddr, IntoConnectionInfo};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use super::{Address, Link, Redis};

const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];
const SOCKET: &str = "redis.sock";
const LOG: &str = "redis.log";
/// The shortest limit on a Unix socket's path among supported systems.
const MAX_SOCKET_PATH: usize = 103;
const POLL: Duration = Duration::from_millis(10);

/// The way to the private server of a data folder.
pub struct Socket {
    address: Address,
    /// Holds a short path to the folder, where its own is too long for a socket.
    _shortcut: Option<TempDir>,
}

impl Socket {
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize()?;
        let (mut socket, mut shortcut) = (folder.join(SOCKET), None);
        if socket.as_os_str().len() > MAX_SOCKET_PATH {
            let link =
                shortcut.insert(TempDir::with_prefix_in("duly-", "/tmp")?).path().join("data");
            std::os::unix::fs::symlink(&folder, &link)?;
            socket = link.join(SOCKET);
        }
        Ok(Self {
            address: Address::single(ConnectionAddr::Unix(socket).into_connection_info()?),
            _shortcut: shortcut,
        })
    }

    pub fn address(&self) -> Address {
        self.address.clone()
    }
}

pub struct Embedded {
    folder: PathBuf,
    socket: Socket,
    child: Child,
}

impl Embedded {
    /// The server that is installed.
    pub fn program() -> Result<&'static str> {
        let runs =
            |program: &&str| std::process::Command::new(program).arg("--version").output().is_ok();
        PROGRAMS.into_iter().find(runs).context(
            "neither redis-server nor valkey-server is on the PATH: install one, or set `redis` in duly.toml",
        )
    }

    /// Returns once the server has loaded its data.
    pub async fn start(folder: &Path) -> Result<Self> {
        let socket = Socket::in_folder(folder)?;
        Ok(Self { child: launch(folder, socket.address()).await?, folder: folder.into(), socket })
    }

    pub fn address(&self) -> Address {
        self.socket.address()
    }

    /// Starts the server again whenever it exits. Returns only if that fails.
    pub async fn supervise(&mut self) -> Result<std::convert::Infallible> {
        loop {
            let status = self.child.wait().await?;
            tracing::warn!(%status, "the private Redis stopped; starting it again");
            self.child = launch(&self.folder, self.address()).await?;
        }
    }

    pub async fn stop(mut self) -> Result<()> {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, Signal::TERM)?;
        }
        self.child.wait().await?;
        Ok(())
    }
}

async fn launch(folder: &Path, address: Address) -> Result<Child> {
    let link = &Redis::new(address).control;
    let lock = outlast_predecessor(folder, link).await?;
    let mut child = spawn(folder, &lock)?;
    while link.ping().await.is_err() {
        if let Some(status) = child.try_wait()? {
            let log = fs::read_to_string(folder.join(LOG)).unwrap_or_default();
            let last = log.lines().last().unwrap_or_default();
            bail!("the private Redis did not start ({status}): {last}");
        }
        sleep(POLL).await;
    }
    Ok(child)
}

/// A killed runner's server may still be writing. It holds the lock, as its standard input, until
/// it has exited.
async fn outlast_predecessor(folder: &Path, link: &Link) -> Result<File> {
    let lock = File::create(folder.join("redis.lock"))?;
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {}
        }
        ensure!(
            Instant::now() < deadline,
            "an earlier Redis in {} will not stop",
            folder.display()
        );
        // It answers a shutdown by closing the connection.
        let _ = link.query::<()>(&redis::cmd("SHUTDOWN")).await;
        sleep(POLL).await;
    }
}

fn spawn(folder: &Path, lock: &File) -> Result<Child> {
    let (program, log) = (Embedded::program()?, File::create(folder.join(LOG))?);
    let mut command = Command::new(program);
    command
        .args(["--port", "0", "--unixsocket", SOCKET, "--unixsocketperm", "600"])
        .args(["--appendonly", "yes", "--appendfsync", "always", "--save", ""])
        .args(["--notify-keyspace-events", "Kgx"])
        .current_dir(folder)
        .stdin(Stdio::from(lock.try_clone()?))
        .stderr(log.try_clone()?)
        .stdout(log)
        // Ctrl-C must reach only the runner, which needs Redis until its attempts have ended.
        .process_group(0)
        .kill_on_drop(true);
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?));
    }
    command.spawn().with_context(|| format!("cannot start {program}"))
}
