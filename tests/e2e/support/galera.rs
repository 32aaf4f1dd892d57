//! Turns a MariaDB server into the first of two Galera nodes.

use std::path::Path;

use super::{Database, eventually, free_port};

const PROVIDERS: [&str; 2] =
    ["/usr/lib/galera/libgalera_smm.so", "/usr/lib64/galera/libgalera_smm.so"];

impl Database {
    /// Gives the second node. It starts from a copy of the first one's files, to be quick.
    pub fn form_galera_cluster(&mut self) -> Self {
        let [first_bus, second_bus] = [free_port(), free_port()];
        self.shut_down();
        restart_as_node(self, first_bus, "");
        self.shut_down();
        let mut second = self.copy();
        self.restart();
        restart_as_node(&mut second, second_bus, &format!("127.0.0.1:{first_bus}"));
        let state = || second.admin("SHOW STATUS LIKE 'wsrep_local_state_comment'").concat();
        eventually(state, "wsrep_local_state_comment Synced");
        second
    }
}

/// Without a peer, it starts a cluster.
fn restart_as_node(node: &mut Database, bus: u16, peer: &str) {
    let provider = PROVIDERS.into_iter().find(|file| Path::new(file).exists());
    node.restart_with(&[
        "--wsrep-on=ON",
        "--binlog-format=ROW",
        "--innodb-autoinc-lock-mode=2",
        &format!("--wsrep-provider={}", provider.expect("Galera is installed with MariaDB")),
        &format!("--wsrep-cluster-address=gcomm://{peer}"),
        &format!("--wsrep-node-address=127.0.0.1:{bus}"),
        &format!("--wsrep-sst-receive-address=127.0.0.1:{}", free_port()),
        &format!(
            "--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{bus};gcache.size=8M;\
             ist.recv_addr=127.0.0.1:{}",
            free_port()
        ),
    ]);
}
