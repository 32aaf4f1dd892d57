use std::fs;

use super::{Database, Engine, RedisServer, Runner, Setup, repository};

/// A Redis, and perhaps a database, for runners to share.
pub struct World {
    pub redis: RedisServer,
    database: Option<Database>,
    pub lease: &'static str,
    /// More lines for the default tenant's table.
    pub tenant: String,
}

impl World {
    pub fn without_database() -> Self {
        Self { redis: RedisServer::start(), database: None, lease: "10s", tenant: String::new() }
    }

    /// With the shop's tables.
    pub fn new(engine: Engine) -> Self {
        let database = Database::start(engine);
        database.run(&fs::read_to_string(repository().join("guest-handlers/shop.sql")).unwrap());
        Self { database: Some(database), ..Self::without_database() }
    }

    pub fn with_lease(self, lease: &'static str) -> Self {
        Self { lease, ..self }
    }

    pub fn with_tenant(self, lines: &str) -> Self {
        Self { tenant: lines.into(), ..self }
    }

    pub fn db(&self) -> &Database {
        self.database.as_ref().unwrap()
    }

    pub fn db_mut(&mut self) -> &mut Database {
        self.database.as_mut().unwrap()
    }

    /// The configuration for a runner that reaches the servers on these ports, or else directly.
    pub fn config(&self, redis: Option<u16>, database: Option<u16>) -> String {
        let (redis, Self { lease, tenant, .. }) = (redis.unwrap_or(self.redis.port), self);
        let url = self
            .database
            .as_ref()
            .map(|db| format!("database = {:?}", db.url(database.unwrap_or(db.port))));
        let url = url.unwrap_or_default();
        format!(
            "redis = 'redis://127.0.0.1:{redis}'\nlease = '{lease}'\n[tenants.default]\n{url}\n{tenant}\n"
        )
    }

    pub fn runner(&self) -> Runner {
        self.runner_via(None, None)
    }

    pub fn runner_via(&self, redis: Option<u16>, database: Option<u16>) -> Runner {
        Setup::with_config(&self.config(redis, database)).serve()
    }

    /// A runner on which the probe is deployed as `probe`, with one attempt for each job.
    pub fn probe(&self) -> Runner {
        let runner = self.runner();
        runner.deploy("probe", "attempts = 1");
        runner
    }

    /// Unpaid orders `1` to `count`, each holding 2 of product 1, of which 10 are in stock.
    pub fn unpaid_orders(&self, count: u32) {
        let rows = |row: &str| {
            (1..=count).map(|id| format!("('{id}', {row})")).collect::<Vec<_>>().join(", ")
        };
        self.db().run(&format!(
            "INSERT INTO stock VALUES (1, 10); INSERT INTO orders (order_id, status) VALUES {}; \
             INSERT INTO order_items (order_id, product_id, quantity) VALUES {}",
            rows("'unpaid'"),
            rows("1, 2")
        ));
    }

    pub fn stock(&self) -> String {
        self.db().one("SELECT quantity FROM stock WHERE product_id = 1")
    }
}
