//! Starts and stops serving tenants, as the configuration says.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{DataDir, agreement};
use crate::{
    config::TenantConfig,
    model::Name,
    store::{Fleet, Registry},
    tenant::{Tenant, Tenants},
    worker::Worker,
};

pub(super) struct Supervisor {
    registry: Arc<Registry>,
    fleet: Arc<Fleet>,
    worker: Arc<Worker>,
    tenants: Arc<Tenants>,
    /// A guard for each tenant. Dropping it stops the tenant's claims, and lets running attempts
    /// finish.
    serving: BTreeMap<Name, DropGuard>,
    tasks: TaskTracker,
}

impl Supervisor {
    pub fn new(
        registry: Arc<Registry>,
        fleet: Arc<Fleet>,
        worker: Arc<Worker>,
        tenants: Arc<Tenants>,
    ) -> Self {
        Self {
            registry,
            fleet,
            worker,
            tenants,
            serving: BTreeMap::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Applies a configuration: all of it or, on an error, none. A tenant whose settings are unchanged
    /// is not disturbed; one whose settings differ is restarted while its old attempts finish.
    pub async fn apply(&mut self, configs: BTreeMap<Name, TenantConfig>) -> Result<()> {
        let mut tenants = BTreeMap::new();
        let mut changed = Vec::new();
        for (name, config) in configs {
            match self.tenants.get(&name).filter(|tenant| tenant.config == config) {
                Some(same) => drop(tenants.insert(name, same)),
                None => changed.push((name, config)),
            }
        }
        // Recording a prefix is permanent, so every check that can refuse the configuration comes
        // first.
        let prefixes = self.registry.prefixes().await?;
        for (name, config) in &changed {
            Tenant::check(name, config).with_context(|| format!("tenant {name}"))?;
            self.registry.check_prefix(&prefixes, name, &config.key_prefix(name)).await?;
        }
        let tag = async |(name, config): &(Name, TenantConfig)| {
            self.registry.tag(name, &config.key_prefix(name)).await
        };
        try_join_all(changed.iter().map(tag)).await?;
        let register = async |(name, config): &(Name, TenantConfig)| {
            self.registry.register(name, &config.key_prefix(name)).await
        };
        let stores = try_join_all(changed.iter().map(register)).await?;
        let prefixes = self.registry.prefixes().await?;
        let mut started = Vec::new();
        for ((name, config), store) in changed.into_iter().zip(stores) {
            let tenant = Arc::new(Tenant::new(name.clone(), config, store, &prefixes)?);
            tenants.insert(name, tenant.clone());
            started.push(tenant);
        }

        try_join_all(started.iter().map(|tenant| agreement::join(tenant, &self.fleet))).await?;

        tenants.values().for_each(|tenant| tenant.update_keys(&prefixes));
        let removed = self.tenants.all().into_iter().filter(|it| !tenants.contains_key(&it.name));
        let removed = Vec::from_iter(removed);
        self.serving.retain(|name, _| tenants.contains_key(name));
        for tenant in started {
            let stop = CancellationToken::new();
            self.serving.insert(tenant.name.clone(), stop.clone().drop_guard());
            self.tasks.spawn(agreement::serve(
                tenant,
                self.fleet.clone(),
                self.worker.clone(),
                stop,
            ));
        }
        self.tenants.replace(tenants);
        agreement::leave(&removed, &self.fleet).await;
        Ok(())
    }

    /// Stops claiming, and returns when every attempt has ended.
    pub async fn drain(mut self) {
        self.serving.clear();
        self.tasks.close();
        self.tasks.wait().await;
        agreement::leave(&self.tenants.all(), &self.fleet).await;
    }
}

/// Updates the tenants' key spaces, and the data folder's copy of the prefixes, whenever any runner
/// registers a tenant.
pub(super) async fn follow_prefixes(
    registry: Arc<Registry>,
    tenants: Arc<Tenants>,
    folder: DataDir,
) {
    let (watch, mut noted) = (registry.watch_prefixes(), BTreeMap::new());
    loop {
        let prefixes = registry.prefixes().await;
        if let Ok(prefixes) = &prefixes {
            tenants.all().iter().for_each(|tenant| tenant.update_keys(prefixes));
            if *prefixes.known() != noted {
                match tokio::task::block_in_place(|| folder.note_prefixes(prefixes.known())) {
                    Ok(()) => noted.clone_from(prefixes.known()),
                    Err(error) => {
                        tracing::warn!("cannot note the tenants' key prefixes: {error:#}")
                    }
                }
            }
        }
        watch.changed(prefixes.err().map(|_| Duration::from_secs(1))).await;
    }
}
