use std::{
    fs::{self, File},
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use socket2::{Domain, Socket, Type};

use super::until;

/// A child that is killed when this is dropped. If the test has failed, its log is shown.
pub struct Process {
    child: Child,
    log: PathBuf,
    /// What ends it and its own children at once.
    pub last_signal: Signal,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let program = command.get_program().display();
        let child =
            child.unwrap_or_else(|e| panic!("cannot start {program}: {e}; run scripts/test"));
        Self { child, log: log.into(), last_signal: Signal::KILL }
    }

    /// A file of the process in `/proc`.
    pub fn proc(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap()
    }

    /// A memory figure such as `VmRSS`, in MiB.
    pub fn memory(&self, figure: &str) -> u64 {
        let status = self.proc("status");
        let kib = status.split_once(figure).unwrap().1.split_whitespace().nth(1).unwrap();
        kib.parse::<u64>().unwrap() / 1024
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn wait(&mut self) -> ExitStatus {
        until("the process to exit", || self.exited())
    }

    pub fn kill(&mut self) {
        if self.exited().is_none() {
            self.signal(self.last_signal);
            self.signal(Signal::CONT);
            self.child.wait().unwrap();
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until `ready` gives something, and fails at once if the process exits first.
    pub fn until_ready<T>(&mut self, mut ready: impl FnMut() -> Option<T>) -> T {
        until("a server to start", || {
            assert!(self.exited().is_none(), "a server exited as it started");
            ready()
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}", self.log.display());
            lines[lines.len().saturating_sub(12)..]
                .iter()
                .for_each(|line| eprintln!("{line:.400}"));
        }
    }
}

/// A port below the range that the kernel hands out, so that it stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    until("a free port", || {
        let offset = std::process::id().wrapping_mul(97).wrapping_add(NEXT.fetch_add(1, Relaxed));
        let port = 12_000 + (offset % 20_000) as u16;
        // It does not listen: a child that is forked just now would keep the port until it execs.
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], port)).into()).ok().map(|()| port)
    })
}

/// The program that an environment variable names, or else the usual one.
pub fn program(variable: &str, usual: &str) -> PathBuf {
    std::env::var_os(variable).map_or(usual.into(), PathBuf::from)
}

/// PostgreSQL and PgBouncer will not run as root.
pub fn unprivileged(command: &mut Command) -> &mut Command {
    const NOBODY: u32 = 65534;
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/")
}

/// Runs a command to its end, and gives its output.
pub fn output(command: &mut Command) -> String {
    let program = command.get_program().display().to_string();
    let output =
        command.output().unwrap_or_else(|e| panic!("cannot run {program}: {e}; run scripts/test"));
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
