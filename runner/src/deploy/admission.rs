//! Refuses a deploy that asks for more than its tenant has.

use anyhow::{Context, anyhow};

use super::{Result, Wasm};
use crate::{
    config::{Manifest, Schedule, Source},
    model::{HostError, Name},
    sandbox::Handler,
    sources,
    store::{self, Catalog, Fleet},
    tenant::Tenant,
};

pub(super) async fn check(tenant: &Tenant, manifest: &Manifest, wasm: &Wasm) -> Result<()> {
    let (config, catalog) = (&tenant.config, tenant.store.catalog().await?);
    let fits = wasm.bytes.len() as u64 <= config.max_component.as_u64();
    within(fits, "the component", "max-component", config.max_component)?;
    manifest.check(config)?;
    for source in manifest.sources.iter() {
        let refused = || format!("the {} source {:?} is refused", source.kind(), source.place());
        // This is checked here and not when parsing, because a version that is already deployed
        // must still load.
        if let Source::Cron(cron) = source {
            Schedule::check_weekdays(&cron.schedule).map_err(|why| anyhow!(why))?;
        }
        sources::admit(source, tenant).await.with_context(refused)?;
    }
    if !manifest.sources.is_empty() {
        let mut count = manifest.sources.len();
        for other in catalog.keys().filter(|name| **name != manifest.name) {
            count += store::deployment::read(&tenant.store.queue(other)).await?.1.sources().len();
        }
        within(
            count <= config.max_sources,
            "the number of sources",
            "max-sources",
            config.max_sources,
        )?;
    }
    check_max_handlers(tenant, &catalog, &manifest.name)
}

/// Refuses what an older runner that is still alive could not load.
pub(super) async fn check_layout(
    fleet: &Fleet,
    manifest: &Manifest,
    handler: &Handler,
) -> Result<()> {
    let has_open_step = |source: &Source| matches!(source, Source::Cron(it) if Schedule::has_open_step(&it.schedule));
    let features = [
        (manifest.sources.iter().any(has_open_step), "a schedule with a step such as `0/15`"),
        (manifest.shares_a_source(), "`shared`"),
        (handler.imports("sql-time"), "a component that imports `sql-time`"),
    ];
    for (_, feature) in features.into_iter().filter(|(is_used, _)| *is_used) {
        fleet
            .needs_upgrade(feature)
            .await?
            .map_or(Ok(()), |needs_upgrade| Err(anyhow!(needs_upgrade)))?;
    }
    Ok(())
}

pub(super) fn check_max_handlers(tenant: &Tenant, catalog: &Catalog, name: &Name) -> Result<()> {
    let limit = tenant.config.max_handlers;
    let fits = catalog.contains_key(name) || catalog.len() < limit;
    within(fits, "the number of handlers", "max-handlers", limit)
}

fn within(fits: bool, what: &str, setting: &str, limit: impl std::fmt::Display) -> Result<()> {
    fits.then_some(()).ok_or_else(|| anyhow!(HostError::limit(what, setting, limit)).into())
}
