//! Several Redis servers that work as one.

use super::{RedisServer, eventually, free_port, until};

const EVENTS: [&str; 2] = ["--notify-keyspace-events", "Kgx"];

fn places(servers: &[RedisServer]) -> String {
    Vec::from_iter(servers.iter().map(|server| format!("127.0.0.1:{}", server.port))).join(",")
}

/// A primary named `shop`, two replicas and three Sentinels.
pub struct Sentinels {
    pub servers: Vec<RedisServer>,
    pub sentinels: Vec<RedisServer>,
}

impl Sentinels {
    pub fn start() -> Self {
        let primary = RedisServer::with(&[]);
        let port = primary.port;
        let servers = vec![primary, RedisServer::replica_of(port), RedisServer::replica_of(port)];
        servers.iter().for_each(|server| server.run("CONFIG SET notify-keyspace-events Kgx"));
        let sentinels = Vec::from_iter((0..3).map(|_| RedisServer::with(&["--sentinel"])));
        for sentinel in &sentinels {
            sentinel.run(&format!("SENTINEL MONITOR shop 127.0.0.1 {port} 2"));
            sentinel.run("SENTINEL SET shop down-after-milliseconds 2000 failover-timeout 4000");
        }
        for (sentinel, peers) in
            sentinels.iter().flat_map(|it| [(it, "SENTINELS"), (it, "REPLICAS")])
        {
            eventually(
                || sentinel.ask::<Vec<redis::Value>>(&format!("SENTINEL {peers} shop")).len(),
                2,
            );
        }
        Self { servers, sentinels }
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/shop", places(&self.sentinels))
    }

    /// Its index, as the last Sentinel has it.
    pub fn primary(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinels[2].ask("SENTINEL GET-MASTER-ADDR-BY-NAME shop");
        self.servers.iter().position(|server| server.port == port).unwrap()
    }
}

/// Three shards, each with a third of the slots.
pub struct Cluster {
    pub nodes: Vec<RedisServer>,
    buses: Vec<u16>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(Vec::new)
    }

    /// `options` is asked once for each node.
    pub fn with(options: impl Fn() -> Vec<String>) -> Self {
        let mut cluster = Self { nodes: Vec::new(), buses: Vec::new() };
        for slots in ["0 5460", "5461 10922", "10923 16383"] {
            let node = cluster.add(&options());
            cluster.nodes[node].run(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        for node in &cluster.nodes {
            eventually(|| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok"), true);
        }
        cluster
    }

    fn add(&mut self, more: &[String]) -> usize {
        let bus = free_port();
        let options = format!(
            "--cluster-enabled yes --cluster-port {bus} --cluster-node-timeout 3000 \
             --cluster-require-full-coverage no"
        );
        let options =
            options.split_whitespace().chain(EVENTS).chain(more.iter().map(String::as_str));
        let node = RedisServer::with(&Vec::from_iter(options));
        node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", self.nodes.len() + 1));
        for (other, bus) in self.nodes.iter().zip(&self.buses) {
            node.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
        }
        self.buses.push(bus);
        self.nodes.push(node);
        for node in &self.nodes {
            let met = |nodes: String| nodes.lines().filter(|it| !it.contains("handshake")).count();
            eventually(|| met(node.ask("CLUSTER NODES")), self.nodes.len());
        }
        self.nodes.len() - 1
    }

    /// Gives the new node's index.
    pub fn add_replica(&mut self, of: usize) -> usize {
        let (replica, primary) = (self.add(&[]), self.id(of));
        self.nodes[replica].run(&format!("CLUSTER REPLICATE {primary}"));
        for node in &self.nodes {
            eventually(|| node.ask::<String>("CLUSTER NODES").contains("slave"), true);
        }
        until("the copy", || self.nodes[of].info("slave0").filter(|it| it.contains("online")));
        replica
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].ask("CLUSTER MYID")
    }

    /// It names only the first node.
    pub fn url(&self) -> String {
        format!("redis+cluster://{}", places(&self.nodes[..1]))
    }

    /// The index of the primary that has a key.
    pub fn owner(&self, key: &str) -> usize {
        let has = |node: &RedisServer| node.try_call(("EXISTS", key)).is_ok();
        until("the key's owner", || self.nodes.iter().position(has))
    }

    pub fn at(&self, key: &str) -> &RedisServer {
        &self.nodes[self.owner(key)]
    }

    fn slot(&self, key: &str) -> u16 {
        self.nodes[0].call(("CLUSTER", "KEYSLOT", key))
    }

    /// The first of the three steps in which `redis-cli --cluster reshard` moves a key's slot.
    pub fn begin_move(&self, key: &str, to: usize) {
        let (slot, from) = (self.slot(key), self.owner(key));
        self.nodes[to].run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self.nodes[from].run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
    }

    /// One by one, with a call of `between` after each.
    pub fn move_keys(&self, key: &str, from: usize, to: usize, between: impl Fn()) {
        let next = format!("CLUSTER GETKEYSINSLOT {} 1", self.slot(key));
        while let Some(key) = self.nodes[from].ask::<Vec<String>>(&next).pop() {
            self.nodes[from].call::<()>((
                "MIGRATE",
                "127.0.0.1",
                self.nodes[to].port,
                key,
                0,
                60_000,
            ));
            between();
        }
    }

    pub fn end_move(&self, key: &str, from: usize, to: usize) {
        for node in [to, from] {
            self.nodes[node].run(&format!(
                "CLUSTER SETSLOT {} NODE {}",
                self.slot(key),
                self.id(to)
            ));
        }
    }
}
