//! Sets up as much of a runner as `duly try` needs.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Options, check_redis};
use crate::{
    config::{Config, Manifest},
    deploy::{Cache, Wasm},
    model::{Body, JobId, Name},
    redis::{Address, Embedded, Redis, Socket},
    sandbox::Sandbox,
    store::{self, Components, Registry},
    tenant::Tenant,
    worker::{DryRunReport, dry_run},
};

pub struct DryRunRequest {
    pub tenant: Name,
    pub manifest: Manifest,
    pub wasm: Wasm,
    pub input: Input,
}

pub enum Input {
    Payload(Vec<u8>),
    /// The payload and metadata of a stored job.
    Job(JobId),
}

pub async fn start_dry_run(options: &Options, request: DryRunRequest) -> Result<DryRunReport> {
    let config = options.load()?;
    let folder = &options.data_dir;
    folder.create()?;
    if let Some(url) = &config.redis {
        return on(Address::parse(url.expose())?, config, options, request).await;
    }
    // Dry runs take turns, so that none connects to another's embedded Redis just as it stops.
    let turn = folder.open_lock_file("try.lock")?;
    turn.lock()?;
    let Some(_lock) = folder.try_lock()? else {
        let of_the_runner = Socket::in_folder(folder.path())?;
        return on(of_the_runner.address(), config, options, request).await;
    };
    let embedded = Embedded::start(folder.path()).await?;
    let report = on(embedded.address(), config, options, request).await;
    embedded.stop().await.and(report)
}

async fn on(
    redis: Address,
    mut config: Config,
    options: &Options,
    request: DryRunRequest,
) -> Result<DryRunReport> {
    let DryRunRequest { tenant: name, manifest, wasm, input } = request;
    let mut grants =
        config.tenants.remove(&name).with_context(|| format!("there is no tenant {name}"))?;
    manifest.check(&grants)?;
    // Withhold these grants, because a write to a non-transactional table could not be rolled back.
    grants.non_transactional_tables.clear();

    let redis = Redis::new(redis);
    check_redis(&redis).await?;
    let registry = Registry::open(redis.clone()).await?;
    registry.remember(options.data_dir.prefixes()?);
    let (prefix, prefixes) = (grants.key_prefix(&name), registry.prefixes().await?);
    prefixes.check(&name, &prefix)?;
    let store = registry.store_of(&name, &prefix).await?;
    let tenant = Arc::new(Tenant::new(name, grants, store, &prefixes)?);
    tenant.database.iter().for_each(|database| database.disable_receipts());
    let (body, stored) = match input {
        Input::Payload(payload) => (Body { metadata: Vec::new(), payload: payload.into() }, None),
        Input::Job(id) => {
            let (queue, job) = store::find::in_any_queue(&tenant.store, id)
                .await?
                .with_context(|| format!("there is no job {id}"))?;
            let body = Body::decode(store::claim::body(&queue, &job.record).await?)
                .context("the job's payload is not kept")?;
            (body, Some(job.record))
        }
    };
    let sandbox = Sandbox::new(1, config.max_stack)?;
    let cache = Cache::new(sandbox, Arc::new(Components::new(redis)), options.data_dir.compiled())?;
    let handler = cache.compile(&tenant, &wasm).await?;
    dry_run(tenant, manifest, handler, body, stored).await
}
