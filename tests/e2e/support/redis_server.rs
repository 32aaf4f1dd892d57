use std::{
    fs::{self, File},
    process::Command,
    time::Duration,
};

use redis::{FromRedisValue, ToRedisArgs};
use tempfile::TempDir;

use super::{Process, clock, free_port, process::program, repository, until};

pub struct RedisServer {
    pub process: Process,
    pub port: u16,
    options: Vec<String>,
    folder: TempDir,
}

impl RedisServer {
    /// One that keeps what it has acknowledged when its process is killed. Under `everysec` it would
    /// not: while an fsync is under way, it answers before it writes.
    pub fn start() -> Self {
        Self::with(&["--appendonly", "yes", "--appendfsync", "no"])
    }

    pub fn with(options: &[&str]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let options: Vec<_> = options.iter().map(|option| option.to_string()).collect();
        Self { process: launch(&folder, port, &options), port, options, folder }
    }

    /// Returns when it has its first copy and the primary knows that, which comes a moment later. A
    /// runner that started in between would see no replica. `port` is the primary's, or a proxy's.
    pub fn replica_of(port: u16) -> Self {
        let replica = Self::with(&["--replicaof", "127.0.0.1", &port.to_string()]);
        until("the copy", || replica.info("master_link_status").filter(|link| link == "up"));
        let online = format!("port={},state=online", replica.port);
        until("the primary to list the replica", || {
            let info = redis::cmd("INFO").query::<String>(&mut connect(port).ok()?).ok()?;
            info.contains(&online).then_some(())
        });
        replica
    }

    pub fn info(&self, field: &str) -> Option<String> {
        self.ask::<redis::InfoDict>("INFO").get(field)
    }

    /// Runs a write as a careful producer would: it returns when this many replicas have it.
    pub fn write_to_replicas(&self, words: impl ToRedisArgs, replicas: u32) {
        let mut connection = connect(self.port).unwrap();
        redis::Cmd::new().arg(words).exec(&mut connection).unwrap();
        let confirmed = redis::cmd("WAIT").arg((replicas, 60_000)).query(&mut connection);
        assert_eq!(confirmed, Ok(replicas));
    }

    pub fn connect(&self) -> redis::Connection {
        connect(self.port).unwrap()
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.folder, self.port, &self.options);
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        self.call(line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.ask(line)
    }

    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> T {
        redis::Cmd::new().arg(words).query(&mut connect(self.port).unwrap()).unwrap()
    }

    pub fn list(&self, key: &str) -> Vec<String> {
        self.ask(&format!("LRANGE {key} 0 -1"))
    }

    /// As a cluster's client does when it is told that a key has moved here.
    pub fn run_asking(&self, line: &str) {
        let mut both = redis::pipe();
        both.cmd("ASKING")
            .add_command(redis::Cmd::new().arg(Vec::from_iter(line.split(' '))).take());
        both.exec(&mut connect(self.port).unwrap()).unwrap();
    }

    pub fn try_call(&self, words: impl ToRedisArgs) -> redis::RedisResult<()> {
        redis::Cmd::new().arg(words).exec(&mut connect(self.port)?)
    }

    pub fn now_ms(&self) -> u64 {
        let (seconds, micros): (u64, u64) = self.ask("TIME");
        seconds * 1000 + micros / 1000
    }

    /// Moves this server's clock ahead, and wakes the runners that sleep until a job is due.
    pub fn advance_clock(&self, by: Duration) {
        clock::advance(self.folder.path(), by);
        for meta in self.ask::<Vec<String>>("KEYS duly:*:meta") {
            self.call::<()>(("HINCRBY", meta, "sequence", 0));
        }
    }

    /// Loads one of the runner's scripts, and gives the digest that calls of it carry.
    pub fn script(&self, name: &str) -> String {
        let prelude = "base record waiting job_keys lanes finish running add".split(' ');
        let prelude = Vec::from_iter(prelude.map(|it| format!("prelude/{it}")));
        let shared = ["claim", "complete"].contains(&name).then_some(["redis_sources", "prefetch"]);
        let files = prelude.iter().map(String::as_str).chain(shared.into_iter().flatten());
        let files = files.chain(name.split(' '));
        let read = |file| {
            fs::read_to_string(repository().join(format!("runner/src/store/lua/{file}.lua")))
                .unwrap()
        };
        self.call(("SCRIPT", "LOAD", files.map(read).collect::<String>()))
    }

    /// The keys of one of the default tenant's queues, in the order that scripts take them.
    pub fn queue_keys(queue: &str) -> Vec<String> {
        let names = "waiting parked.2 running.2 leases.2 holders details dead blocked keyless \
                     finished meta absent parked running leases";
        names.split(' ').map(|name| format!("duly:{{default}}:default:{queue}:{name}")).collect()
    }

    /// Cancels a running or waiting job of the default tenant, with no runner's help.
    pub fn cancel(&self, queue: &str, id: &str) {
        let keys = Self::queue_keys(queue);
        let args = ("cancel", "", 0, u64::MAX, hex::decode(id).unwrap());
        let call = ("EVALSHA", self.script("locate dead_index operate"), keys.len(), keys, args);
        let reply = self.call::<Vec<String>>(call).concat();
        assert!(["marked", "cancelled"].contains(&&*reply), "{reply}");
    }

    /// The runner's keys that hold jobs or anything about them, apart from the finished ones.
    pub fn leftovers(&self) -> Vec<String> {
        let kept = [":meta", ":finished", ":queues", ":chart:", ":runners"];
        let keys: Vec<String> = self.ask("KEYS duly:{*");
        // The only strings are those that shut runners of layout 1 out.
        let holds_jobs = |key: &String| self.call::<String>(("TYPE", key)) != "string";
        let others = keys.into_iter().filter(|key| !kept.iter().any(|end| key.contains(end)));
        others.filter(holds_jobs).collect()
    }
}

fn connect(port: u16) -> redis::RedisResult<redis::Connection> {
    redis::Client::open(("127.0.0.1", port))?.get_connection()
}

fn launch(folder: &TempDir, port: u16, options: &[String]) -> Process {
    let mut command = Command::new(program("DULY_TEST_REDIS", "redis-server"));
    // A Sentinel rewrites its file, and takes few of a server's options.
    match options.first().is_some_and(|first| first == "--sentinel") {
        true => command.arg(File::create(folder.path().join("conf")).map(|_| "conf").unwrap()),
        false => command.args(["--save", "", "--repl-diskless-sync-delay", "0"]),
    };
    clock::install(&mut command, folder.path());
    command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
    let mut process =
        Process::start(command.args(options).current_dir(folder), &folder.path().join("redis.log"));
    process.until_ready(|| redis::cmd("PING").exec(&mut connect(port).ok()?).ok());
    process
}
