//! PgBouncer in transaction mode, in front of a PostgreSQL server.

use std::{cell::Cell, fs, net::TcpStream, path::Path, process::Command};

use super::{
    Process, free_port,
    process::{program, unprivileged},
};

thread_local! {
    static FOR_EVERY_SERVER: Cell<bool> = const { Cell::new(false) };
}

/// Runs a test whose every PostgreSQL server is reached through PgBouncer.
pub fn behind_pgbouncer(test: impl FnOnce()) {
    FOR_EVERY_SERVER.set(true);
    test();
    FOR_EVERY_SERVER.set(false);
}

pub struct PgBouncer {
    pub port: u16,
    _process: Process,
}

impl PgBouncer {
    pub(super) fn is_wanted() -> bool {
        FOR_EVERY_SERVER.get()
    }

    /// `database` ends the line that names the server, and `settings` are more lines for `[pgbouncer]`.
    pub(super) fn start(folder: &Path, server: u16, database: &str, settings: &str) -> Self {
        let (port, [file, users]) = (free_port(), ["ini", "users"].map(|it| folder.join(it)));
        fs::write(&users, "\"shop\" \"hunter2\"\n").unwrap();
        // Each transaction gets another server connection than the last one had, if there is one.
        let text = format!(
            "[databases]\n* = host=127.0.0.1 port={server} {database}\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = {}\nauth_user = admin\npool_mode = transaction\n\
             server_round_robin = 1\nserver_login_retry = 1\n{settings}\n",
            users.display()
        );
        fs::write(&file, text).unwrap();
        let mut command = Command::new(program("DULY_TEST_PGBOUNCER", "pgbouncer"));
        let mut process =
            Process::start(unprivileged(&mut command).arg(file), &folder.join("pgbouncer.log"));
        process.until_ready(|| TcpStream::connect(("127.0.0.1", port)).ok());
        Self { port, _process: process }
    }
}
