//! A database, as the application beside the runner would use it.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use rustix::process::{Signal, geteuid};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{
    Certificate, Process, free_port, output,
    pgbouncer::PgBouncer,
    process::{program, unprivileged},
    session::Session,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    /// MariaDB, or the server that `DULY_TEST_MYSQLD` names.
    MySql,
    Postgres,
    Sqlite,
}

/// A server with a database `shop`, which the account `shop` owns. Its time zone is not UTC.
pub struct Database {
    pub process: Option<Process>,
    pub engine: Engine,
    /// Where runners connect: the pooler's, if there is one.
    pub port: u16,
    own_port: u16,
    pooler: Option<PgBouncer>,
    /// More for the server's command line, from its next start on.
    options: Vec<String>,
    folder: TempDir,
}

impl Database {
    pub fn start(engine: Engine) -> Self {
        let mut database = Self::empty(engine);
        if engine != Engine::Sqlite {
            output(Command::new("cp").arg("-a").arg(template(engine)).arg(database.data()));
            database.restart();
        }
        let setup: &[&str] = match engine {
            Engine::MySql => &["CREATE DATABASE shop CHARACTER SET utf8mb4; \
                 CREATE USER shop@'127.0.0.1' IDENTIFIED BY 'hunter2'; \
                 GRANT ALL ON shop.* TO shop@'127.0.0.1'"],
            Engine::Postgres => {
                &["CREATE USER shop PASSWORD 'hunter2'", "CREATE DATABASE shop OWNER shop"]
            }
            Engine::Sqlite => &["PRAGMA journal_mode = WAL"],
        };
        setup.iter().for_each(|sql| drop(database.admin(sql)));
        if engine == Engine::Postgres && PgBouncer::is_wanted() {
            database.add_pgbouncer("", "");
        }
        database
    }

    /// Kills the server, if there is one, and starts it again.
    pub fn restart(&mut self) {
        self.stop();
        let (data, port) = (self.data(), self.own_port.to_string());
        let mut command = match self.engine {
            Engine::MySql => mysqld(&data),
            Engine::Postgres => postgres("postgres"),
            Engine::Sqlite => return,
        };
        if self.engine == Engine::MySql {
            command.args([
                "--bind-address=127.0.0.1",
                "--default-time-zone=+08:00",
                "--socket=mysql.sock",
            ]);
            command.args([
                "--skip-name-resolve",
                "--loose-mysqlx=0",
                "--skip-log-bin",
                "--port",
                &port,
            ]);
        } else {
            command.arg("-D").arg(&data).args(["-h", "127.0.0.1", "-k", "", "-p", &port]);
            command.args(["-c", "timezone=Asia/Shanghai", "-c", "shared_buffers=32MB"]);
        }
        let mut process =
            Process::start(command.args(&self.options), &self.folder.path().join("database.log"));
        if self.engine == Engine::Postgres {
            // A crash stop that takes the backends along.
            process.last_signal = Signal::QUIT;
        }
        process.until_ready(|| Session::open(&self.admin_url()).ok());
        self.process = Some(process);
    }

    /// These options stay for later starts.
    pub fn restart_with(&mut self, options: &[&str]) {
        self.options.extend(options.iter().map(|option| option.to_string()));
        self.restart();
    }

    /// Runners that are configured from now on go through it.
    pub fn add_pgbouncer(&mut self, database: &str, settings: &str) {
        let pooler = PgBouncer::start(self.folder.path(), self.own_port, database, settings);
        self.port = self.pooler.insert(pooler).port;
    }

    /// Copies a certificate and its key to where only the server's account can read them.
    pub fn install(&self, certificate: &Certificate) -> [String; 2] {
        [("cert", &certificate.file), ("key", &certificate.key)].map(|(name, from)| {
            let to = self.data().join(name);
            fs::copy(from, &to).unwrap();
            fs::set_permissions(&to, fs::Permissions::from_mode(0o600)).unwrap();
            chown(&to, Some(fs::metadata(self.data()).unwrap().uid()), None).unwrap();
            to.display().to_string()
        })
    }

    /// Restarts the server so that the account can connect only over TLS.
    pub fn require_tls(&mut self, certificate: &Certificate) {
        let [file, key] = self.install(certificate);
        if self.engine == Engine::MySql {
            self.admin("ALTER USER shop@'127.0.0.1' REQUIRE SSL");
            return self
                .restart_with(&[&format!("--ssl-cert={file}"), &format!("--ssl-key={key}")]);
        }
        let files = [("cert", &file), ("key", &key), ("ca", &file)];
        self.options.extend(files.map(|(kind, path)| format!("--ssl-{kind}-file={path}")));
        self.options.push("--ssl=on".into());
        self.admit("hostssl all shop all scram-sha-256");
    }

    /// Restarts PostgreSQL with this one line of `pg_hba.conf` for the account.
    pub fn admit(&mut self, rule: &str) {
        let rules = format!("host all admin all trust\n{rule}\n");
        fs::write(self.data().join("pg_hba.conf"), rules).unwrap();
        self.restart();
    }

    /// An asynchronous replica of this PostgreSQL server, which only stores what it is sent.
    pub fn stream_wal(&self) -> Process {
        let mut receive = postgres("pg_receivewal");
        receive.args(["-h", "127.0.0.1", "-U", "admin", "-p", &self.own_port.to_string(), "-D"]);
        Process::start(receive.arg(self.folder.path()), &self.folder.path().join("replica.log"))
    }

    /// Makes this MySQL server an asynchronous replica.
    pub fn replicate(&self, primary: &Self) {
        primary.admin("CREATE USER replica; GRANT REPLICATION SLAVE ON *.* TO replica");
        let change = format!(
            "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}, MASTER_USER = 'replica'",
            primary.own_port
        );
        let change = match self.one("SELECT VERSION()").contains("MariaDB") {
            true => change,
            false => change.replace("MASTER ", "REPLICATION SOURCE ").replace("MASTER", "SOURCE"),
        };
        self.admin(&format!("{change}; START REPLICA"));
    }

    /// Another server, not yet started, with the files of this stopped one.
    pub(super) fn copy(&self) -> Self {
        let copy = Self::empty(self.engine);
        output(Command::new("cp").arg("-a").arg(self.data()).arg(copy.data()));
        // Galera's rsync leaves a marker there, and gives up root's rights first.
        fs::set_permissions(copy.data(), fs::Permissions::from_mode(0o777)).unwrap();
        copy
    }

    fn empty(engine: Engine) -> Self {
        let (port, folder) = (free_port(), open_folder());
        Self {
            process: None,
            engine,
            port,
            own_port: port,
            pooler: None,
            options: Vec::new(),
            folder,
        }
    }

    /// Unlike [`Self::stop`], it leaves nothing to recover.
    pub fn shut_down(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(Signal::TERM);
        process.wait();
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// The account's URL, to the server's own port or to a proxy's.
    pub fn url(&self, port: u16) -> String {
        match self.engine {
            Engine::MySql => {
                format!("mysql://shop:hunter2@127.0.0.1:{port}/shop?ssl-mode=disabled")
            }
            Engine::Postgres => format!("postgres://shop:hunter2@127.0.0.1:{port}/shop"),
            Engine::Sqlite => format!("sqlite://{}?mode=rwc", self.data().display()),
        }
    }

    fn admin_url(&self) -> String {
        match self.engine {
            Engine::MySql => {
                format!("mysql://root@localhost?socket={}/mysql.sock", self.data().display())
            }
            Engine::Postgres => format!("postgres://admin@127.0.0.1:{}/postgres", self.own_port),
            Engine::Sqlite => self.url(0),
        }
    }

    pub fn session(&self) -> Session {
        self.session_at(self.own_port)
    }

    pub fn session_at(&self, port: u16) -> Session {
        Session::open(&self.url(port)).unwrap()
    }

    /// Runs statements, and gives each row as its cells joined by spaces.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<String> {
        self.session().run(sql)
    }

    #[track_caller]
    pub fn one(&self, sql: &str) -> String {
        self.run(sql).join("\n")
    }

    #[track_caller]
    pub fn admin(&self, sql: &str) -> Vec<String> {
        Session::open(&self.admin_url()).unwrap().run(sql)
    }

    /// The statements that the account is running at this moment.
    pub fn statements(&self) -> Vec<String> {
        self.admin(match self.engine {
            Engine::MySql => "SELECT info FROM information_schema.processlist WHERE user = 'shop' AND info IS NOT NULL",
            _ => "SELECT query FROM pg_stat_activity WHERE usename = 'shop' AND state = 'active'",
        })
    }
}

/// A folder that a server can write to, whoever it runs as.
pub fn open_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

fn mysql_options(command: &mut Command, data: &Path) {
    command.arg("--no-defaults").arg(format!("--datadir={}", data.display()));
    // A starting server deletes the temporary tables in this folder. If they are another server's,
    // that one crashes.
    command.arg(format!("--tmpdir={}", data.parent().unwrap().display()));
    command.args(["--loose-innodb-log-file-size=16M", "--innodb-buffer-pool-size=64M"]);
    command.args(geteuid().is_root().then_some("--user=root"));
}

fn mysqld(data: &Path) -> Command {
    let mut command = Command::new(program("DULY_TEST_MYSQLD", "mariadbd"));
    mysql_options(&mut command, data);
    command
}

fn postgres(tool: &str) -> Command {
    // Debian keeps them off the PATH.
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian =
        debian.map(|version| version.path().join("bin").join(tool)).filter(|path| path.exists());
    let named = std::env::var_os("DULY_TEST_POSTGRES").map(|folder| Path::new(&folder).join(tool));
    let mut command = Command::new(named.or(debian.max()).unwrap_or(tool.into()));
    unprivileged(&mut command);
    command
}

/// A new server's data folder. Making one takes seconds, so it is made once for each version.
fn template(engine: Engine) -> PathBuf {
    static MAKING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = MAKING.lock();
    let mut server = match engine {
        Engine::MySql => Command::new(program("DULY_TEST_MYSQLD", "mariadbd")),
        _ => postgres("postgres"),
    };
    let version = output(server.arg("--version"));
    let name = format!("{engine:?}-{:.12}", hex::encode(Sha256::digest(&version)));
    let template = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if template.exists() {
        return template;
    }

    let scratch = open_folder();
    let data = scratch.path().join("data");
    if engine == Engine::Postgres {
        output(
            postgres("initdb")
                .args(["-U", "admin", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"])
                .arg(&data),
        );
    } else if version.contains("MariaDB") {
        let mut install = Command::new("mariadb-install-db");
        mysql_options(&mut install, &data);
        output(install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]));
    } else {
        output(mysqld(&data).arg("--initialize-insecure"));
    }
    // Copied and then renamed, so that another test process sees all of it or nothing.
    let staging = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    output(Command::new("cp").arg("-a").arg(&data).arg(staging.path()));
    let _ = fs::rename(staging.path().join("data"), &template);
    template
}
