//! A queue's deployment, with its versions compiled and ready to run.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use redis::{RedisError, RedisResult};

use super::{backoff::Backoff, context::QueueContext, resources::Worker, version::LoadedVersion};
use crate::{
    config::{Instances, Manifest},
    fair::Demand,
    model::{KeySpace, Nonce, RetryPolicy, Secrets},
    store::{self, Claim, Deployment, LAYOUT, RedisSource, Revision, Version},
    tenant::Tenant,
};

/// How long until a version that did not load is tried again.
const RETRY_LOAD: Duration = Duration::from_secs(15);

pub(super) struct LoadedDeployment {
    pub stored: Deployment,
    revision: Revision,
    /// Each is `None` if the deployment has no such version, or if it does not load on this runner.
    active: Option<Arc<LoadedVersion>>,
    canary: Option<Arc<LoadedVersion>>,
    pub redis_sources: Vec<RedisSource>,
    /// The tenant's key space, which the sources' keys were checked against.
    keys: Arc<KeySpace>,
    loaded_at: Instant,
    /// The queue was raised to this runner's layout before this was loaded.
    pub is_raised: bool,
}

impl LoadedDeployment {
    pub fn versions(&self) -> impl Iterator<Item = &LoadedVersion> {
        self.active.iter().chain(&self.canary).map(|version| &**version)
    }

    pub fn version(&self, number: u32) -> Option<&LoadedVersion> {
        self.versions().find(|version| version.number == number)
    }

    pub fn is_canary(&self, number: u32) -> bool {
        self.stored.canary.as_ref().is_some_and(|canary| canary.version == number)
    }

    pub fn runs_a_canary(&self) -> bool {
        self.canary.is_some()
    }

    pub fn runs_one_at_a_time(&self) -> bool {
        self.manifest().and_then(|it| it.concurrency).is_some_and(|limit| limit.get() == 1)
    }

    /// Whether a deployed version that this runner has loaded imports SQL.
    pub fn imports_sql(&self) -> bool {
        self.stored.active.is_some() && self.versions().any(LoadedVersion::can_run_sql)
    }

    /// Without a backlog, slots are kept free only for a queue whose handler can run.
    pub fn idle_demand(&self) -> Demand {
        if self.manifest().is_some() { Demand::Idle } else { Demand::Rare }
    }

    /// An undeployed handler's jobs in doubt are judged by its last version.
    pub fn retry_policy(&self) -> RetryPolicy {
        let version = self.stored.active().or(self.stored.versions.last());
        version.map_or(Manifest::DEFAULT_RETRIES, |version| version.manifest.retry_policy())
    }

    /// How long until this must be loaded again even if nothing is deployed, if there is such a time.
    pub fn reload_in(&self, tenant: &Tenant) -> Option<Duration> {
        if !Arc::ptr_eq(&self.keys, &tenant.keys()) {
            return Some(Duration::ZERO);
        }
        let failed_to_load = (self.stored.active.is_some() && self.active.is_none())
            || (self.stored.canary.is_some() && self.canary.is_none());
        failed_to_load.then(|| RETRY_LOAD.saturating_sub(self.loaded_at.elapsed()))
    }

    /// The arguments of a claim. The queue's limits come from the active version, never a canary.
    pub fn claim(
        &self,
        token: Nonce,
        slots: usize,
        lease: Duration,
        backlog_limit: u64,
        prefetch: usize,
    ) -> Claim<'_> {
        let canary = self.stored.canary.as_ref().filter(|_| self.runs_a_canary());
        Claim {
            revision: &self.revision,
            token,
            slots,
            lease,
            version: self.active.as_ref().map(|active| active.number),
            canary: canary.map(|canary| (canary.version, canary.percent)),
            concurrency: self.manifest().and_then(|it| it.concurrency).map(Into::into),
            interval: self.manifest().and_then(|it| it.rate).map(|rate| rate.interval()),
            redis_sources: &self.redis_sources,
            backlog_limit,
            prefetch: self.manifest().map_or(0, |_| prefetch),
        }
    }

    /// The active version's, if that is loaded.
    fn manifest(&self) -> Option<&Manifest> {
        self.stored.active().filter(|_| self.active.is_some()).map(|version| &version.manifest)
    }
}

/// Loads one queue's deployments.
pub(super) struct Loader<'a> {
    pub worker: &'a Worker,
    pub context: &'a QueueContext,
    /// The active version of a queue that nothing can be deployed to.
    pub built_in: Option<Arc<LoadedVersion>>,
    /// Kept from one deployment to the next, so that a replaced secret stays hidden too.
    pub secrets: Arc<Secrets>,
}

impl Loader<'_> {
    /// Compiles the versions if need be. That is done before claiming, so never under a lease.
    pub async fn load(&self) -> LoadedDeployment {
        let mut backoff = Backoff::default();
        loop {
            match self.try_load().await {
                Ok(deployment) => return deployment,
                Err(error) => backoff.after(&error, self.context, "read the deployment").await,
            }
        }
    }

    async fn try_load(&self) -> RedisResult<LoadedDeployment> {
        let is_raised = *self.worker.layout.borrow() >= LAYOUT;
        if is_raised {
            store::layout::raise_queue(&self.context.queue).await?;
        }
        let (revision, stored) = store::deployment::read(&self.context.queue).await?;
        let ((tenant, queue), keys) = (self.context.names(), self.context.tenant.keys());
        let redis_source = |source| {
            let log = |error: &_| tracing::error!(%tenant, %queue, %error, "a source is left out");
            RedisSource::new(source, &keys).inspect_err(log).ok()?
        };
        Ok(LoadedDeployment {
            active: self.load_version(&stored, stored.active()).await?.or(self.built_in.clone()),
            canary: self.load_version(&stored, stored.canary()).await?,
            redis_sources: stored.sources().iter().filter_map(redis_source).collect(),
            loaded_at: Instant::now(),
            is_raised,
            revision,
            stored,
            keys,
        })
    }

    /// Fails only if Redis does. A component that does not load is logged and left out.
    async fn load_version(
        &self,
        deployment: &Deployment,
        version: Option<&Version>,
    ) -> RedisResult<Option<Arc<LoadedVersion>>> {
        let Some(Version { number, digest, manifest, .. }) = version else { return Ok(None) };
        let (Self { worker, context, .. }, (tenant, queue)) = (self, self.context.names());
        let handler = match worker.cache.load(&context.tenant, digest).await {
            Ok(handler) => handler,
            Err(error) => {
                let error = format!("{:#}", error.downcast::<RedisError>().map_or_else(Ok, Err)?);
                tracing::error!(%tenant, %queue, version = number, error, "cannot load the handler");
                return Ok(None);
            }
        };
        tracing::info!(%tenant, %queue, version = number, "serving");
        if handler.imports("sql") {
            context.tenant.database.iter().for_each(|database| database.reserve_for(queue));
        }
        let reuses = manifest.instance == Instances::Reuse;
        Ok(Some(Arc::new(LoadedVersion::component(
            (*number, manifest),
            handler,
            reuses.then(|| worker.instances.for_version(&context.tenant)),
            &context.tenant.config,
            &deployment.settings,
            self.secrets.clone(),
        ))))
    }
}
