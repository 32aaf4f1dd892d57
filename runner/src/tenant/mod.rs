//! A tenant as a runner holds it: its settings, its database, its queues and its share of the keys.

mod proxy;
mod relay;
mod smtp;
mod smtp_pool;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, RwLock},
};

use anyhow::Result;
use tokio::sync::Semaphore;

pub use self::{proxy::Proxy, relay::Relay, smtp::with_ascii_domain};
use crate::{
    config::TenantConfig,
    model::{KeySpace, Name},
    sql::Database,
    store::{Prefixes, Store},
};

const UPLOADS: usize = 4;
const SPOOLED_BYTES: usize = 2 << 30;

pub struct Tenant {
    pub name: Name,
    pub config: TenantConfig,
    pub database: Option<Arc<Database>>,
    pub relay: Option<Relay>,
    pub proxy: Option<Proxy>,
    pub store: Arc<Store>,
    /// Held while one of the tenant's components compiles, so that its uploads wait only for each other.
    pub compiling: tokio::sync::Mutex<()>,
    /// Limits how many of the tenant's spooled request bodies are read back into memory at once.
    pub uploads: Arc<Semaphore>,
    /// A permit for each byte of disk that the tenant's request bodies may take while they arrive.
    pub spooled: Arc<Semaphore>,
    /// Held by a request that reads all of a queue's dead letters.
    pub scanning: tokio::sync::Mutex<()>,
    /// Set while this runner disagrees with another about the tenant's database, and so claims none
    /// of its jobs. Holds the explanation.
    pub disagreement: Mutex<Option<String>>,
    keys: RwLock<Arc<KeySpace>>,
}

impl Tenant {
    pub fn new(
        name: Name,
        config: TenantConfig,
        store: Arc<Store>,
        prefixes: &Prefixes,
    ) -> Result<Self> {
        let database =
            config.database.as_ref().map(|url| Database::new(name.clone(), url, &config));
        Ok(Self {
            database: database.transpose()?,
            relay: config.smtp.as_ref().map(|smtp| Relay::new(&name, smtp)).transpose()?,
            proxy: config.http_proxy.as_ref().map(Proxy::new).transpose()?,
            store,
            compiling: Default::default(),
            scanning: Default::default(),
            uploads: Arc::new(Semaphore::new(UPLOADS)),
            spooled: Arc::new(Semaphore::new(SPOOLED_BYTES)),
            disagreement: Mutex::default(),
            keys: RwLock::new(prefixes.key_space(&name, &config.key_prefix(&name)).into()),
            name,
            config,
        })
    }

    /// Finds what [`Self::new`] would refuse, before anything about the tenant is recorded.
    pub fn check(name: &Name, config: &TenantConfig) -> Result<()> {
        config
            .database
            .iter()
            .try_for_each(|url| Database::new(name.clone(), url, config).map(drop))?;
        config.http_proxy.iter().try_for_each(|url| Proxy::new(url).map(drop))?;
        config.smtp.iter().try_for_each(|smtp| Relay::new(name, smtp).map(drop))
    }

    /// Why this runner cannot use the tenant's database. `None` if it can.
    pub fn database_error(&self) -> Option<String> {
        let disagreement = self.disagreement.lock().unwrap().clone();
        disagreement.or_else(|| self.database.as_ref()?.outage())
    }

    /// The tenant's key space. The `Arc` is replaced only on a change, so callers can compare pointers.
    pub fn keys(&self) -> Arc<KeySpace> {
        self.keys.read().unwrap().clone()
    }

    /// Recomputes the key space, because any runner may register a tenant whose prefix lies within
    /// this one's.
    pub fn update_keys(&self, prefixes: &Prefixes) {
        let mut keys = self.keys.write().unwrap();
        let updated = prefixes.key_space(&self.name, keys.prefix());
        if **keys != updated {
            *keys = updated.into();
        }
    }
}

/// The tenants that a runner serves at present.
#[derive(Default)]
pub struct Tenants(RwLock<BTreeMap<Name, Arc<Tenant>>>);

impl Tenants {
    pub fn get(&self, name: &Name) -> Option<Arc<Tenant>> {
        self.0.read().unwrap().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.0.read().unwrap().values().cloned().collect()
    }

    pub fn replace(&self, tenants: BTreeMap<Name, Arc<Tenant>>) {
        *self.0.write().unwrap() = tenants;
    }
}
