//! A private `redis-server` in the data folder, which fsyncs every write.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use redis::{ConnectionAddr, IntoConnectionInfo};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use super::{Address, Link, Redis, embedded_log::Log};

const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];
const SOCKET: &str = "redis.sock";
/// The shortest limit on a Unix socket's path among supported systems.
const MAX_SOCKET_PATH: usize = 103;
/// With less free disk space than this, a server that has failed has probably filled the disk.
const NEARLY_FULL: ByteSize = ByteSize::mib(16);
const POLL: Duration = Duration::from_millis(10);

/// The Unix socket of a data folder's private server.
pub struct Socket {
    address: Address,
    /// Holds a symlink to the folder, when the folder's own path is too long for a socket.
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

/// The private server's child process, which the runner starts, restarts and stops.
pub struct Embedded {
    folder: PathBuf,
    socket: Socket,
    process: Process,
}

struct Process {
    child: Child,
    log: Log,
}

impl Process {
    /// Describes why the server exited, from the free disk space, its last log lines and its status.
    async fn explain(&mut self, status: ExitStatus, folder: &Path) -> String {
        let mut causes = Vec::from_iter(lack_of_space(folder));
        causes.extend(self.log.last_lines().await);
        causes.push(status.to_string());
        causes.join("; ")
    }
}

/// Says so if the disk is nearly full, which Redis itself reports only as a short write.
fn lack_of_space(folder: &Path) -> Option<String> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    let free = ByteSize(disk.f_bavail * disk.f_frsize);
    (free < NEARLY_FULL).then(|| {
        format!("the disk of the data folder {} is full ({free} of space left)", folder.display())
    })
}

impl Embedded {
    /// The name of the installed server program: Redis, or else Valkey.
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
        Ok(Self { process: launch(folder, socket.address()).await?, folder: folder.into(), socket })
    }

    pub fn address(&self) -> Address {
        self.socket.address()
    }

    /// Starts the server again whenever it exits. Returns only if that fails.
    pub async fn supervise(&mut self) -> Result<std::convert::Infallible> {
        loop {
            let cause = self.wait().await?;
            tracing::warn!(cause, "the private Redis stopped; starting it again");
            self.process = launch(&self.folder, self.address()).await?;
        }
    }

    /// Stops the server. Returns an error if it had failed, because that explains any other error.
    pub async fn stop(mut self) -> Result<()> {
        if let Some(pid) = self.process.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, Signal::TERM)?;
        }
        match self.wait().await? {
            Some(cause) => bail!("the private Redis failed: {cause}"),
            None => Ok(()),
        }
    }

    /// Waits for the server to exit, and returns the cause if it failed.
    async fn wait(&mut self) -> Result<Option<String>> {
        let status = self.process.child.wait().await?;
        if status.success() {
            return Ok(None);
        }
        Ok(Some(self.process.explain(status, &self.folder).await))
    }
}

async fn launch(folder: &Path, address: Address) -> Result<Process> {
    let link = &Redis::new(address).control;
    let lock = outlast_predecessor(folder, link).await?;
    let mut process = spawn(folder, &lock)?;
    while link.ping().await.is_err() {
        if let Some(status) = process.child.try_wait()? {
            bail!("the private Redis did not start: {}", process.explain(status, folder).await);
        }
        sleep(POLL).await;
    }
    Ok(process)
}

/// Takes `redis.lock`, shutting down any server that a killed runner left behind, since that may still
/// be writing. A server has the lock file as its standard input, so it holds the lock until it exits.
async fn outlast_predecessor(folder: &Path, link: &Link) -> Result<File> {
    let path = folder.join("redis.lock");
    let lock = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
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
        // Redis answers `SHUTDOWN` by closing the connection, so an error is expected.
        let _ = link.query::<()>(&redis::cmd("SHUTDOWN")).await;
        sleep(POLL).await;
    }
}

fn spawn(folder: &Path, lock: &File) -> Result<Process> {
    let (program, (log, output)) = (Embedded::program()?, Log::open(folder)?);
    let mut command = Command::new(program);
    command
        .args(["--port", "0", "--unixsocket", SOCKET, "--unixsocketperm", "600"])
        .args(["--appendonly", "yes", "--appendfsync", "always", "--save", ""])
        .args(["--notify-keyspace-events", "Kgx"])
        .current_dir(folder)
        .stdin(Stdio::from(lock.try_clone()?))
        .stderr(output.try_clone()?)
        .stdout(output)
        // Ctrl-C must reach only the runner, which needs Redis until its attempts have ended.
        .process_group(0)
        .kill_on_drop(true);
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?));
    }
    Ok(Process { child: command.spawn().with_context(|| format!("cannot start {program}"))?, log })
}
