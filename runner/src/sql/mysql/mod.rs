//! MySQL and MariaDB, alone or as a Galera cluster.

mod demarcation;
mod errors;
mod session;
mod tables;
mod url;
mod values;

use std::sync::{Arc, atomic::AtomicBool};

use async_trait::async_trait;
use sqlx::mysql::MySqlConnectOptions;

use self::{errors::classify, session::MySqlSession, tables::Tables};
use super::{
    error::Result,
    session::{Engine, Session},
};
use crate::config::TenantConfig;

#[derive(Clone)]
pub struct MySql(Arc<Server>);

struct Server {
    options: MySqlConnectOptions,
    tables: Tables,
    /// Set once the server has reached `max_prepared_stmt_count`. Sessions then close each
    /// statement after its use.
    at_prepared_limit: AtomicBool,
}

impl MySql {
    pub fn new(url: &str, config: &TenantConfig) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Server {
            options: url::options(url, config)?,
            tables: Tables::new(&config.non_transactional_tables),
            at_prepared_limit: AtomicBool::new(false),
        })))
    }
}

#[async_trait]
impl Engine for MySql {
    async fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(MySqlSession::open(self.clone()).await?))
    }
}
