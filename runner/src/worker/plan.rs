//! A queue's release, made ready to run.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use redis::{RedisError, RedisResult};
use tokio::time::sleep;

use super::{Backoff, Context, loaded::Loaded, spares::Shelf};
use crate::{
    config::Manifest,
    deploy,
    fair::Demand,
    model::{KeySpace, Nonce, RetryPolicy},
    sources::table::DueRows,
    store::{Claim, Deployment, LAYOUT, RedisSource, Revision, Version},
};

/// How long until a version that did not load is tried again.
const RETRY_LOAD: Duration = Duration::from_secs(15);
const JUDGE_CANARY_EVERY: Duration = Duration::from_millis(250);

/// An attempt keeps the plan that it was claimed under, so it finishes on the version it began with.
pub(super) struct Plan {
    revision: Revision,
    pub deployment: Deployment,
    /// The queue holds the host's own jobs, and has no release.
    pub is_imports: bool,
    /// Each is missing if the release has none, or if it does not load on this runner.
    active: Option<Loaded>,
    canary: Option<Loaded>,
    pub redis_sources: Vec<RedisSource>,
    keys: Arc<KeySpace>,
    made: Instant,
    /// The queue is in this runner's layout.
    is_raised: bool,
}

impl Plan {
    /// Compiles the versions if need be. That is done before claiming, never under a lease.
    pub async fn load(context: &Context) -> RedisResult<Self> {
        let is_raised = *context.worker.layout.borrow() >= LAYOUT;
        if is_raised {
            context.queue.raise().await?;
        }
        let (revision, deployment) = context.queue.deployment().await?;
        let (tenant, queue, keys) =
            (&context.tenant.name, context.queue.name(), context.tenant.keys());
        let feed = |source| {
            let feed = RedisSource::new(source, &keys);
            feed.inspect_err(
                |error| tracing::error!(%tenant, %queue, %error, "a source is left out"),
            )
            .ok()?
        };
        Ok(Self {
            active: load(context, &deployment, deployment.active()).await?,
            canary: load(context, &deployment, deployment.canary()).await?,
            redis_sources: deployment.sources().iter().filter_map(feed).collect(),
            is_imports: queue.is_imports(),
            made: Instant::now(),
            is_raised,
            revision,
            deployment,
            keys,
        })
    }

    pub fn version(&self, number: u32) -> Option<&Loaded> {
        self.active.iter().chain(&self.canary).find(|loaded| loaded.number == number)
    }

    /// Whether a version that it runs imports this interface.
    pub fn imports(&self, interface: &str) -> bool {
        self.active.iter().chain(&self.canary).any(|loaded| loaded.handler.imports(interface))
    }

    /// What the queue will ask of the runner's slots while it has no backlog.
    pub fn demand(&self) -> Demand {
        if self.active.is_some() { Demand::Idle } else { Demand::Rare }
    }

    pub fn is_canary(&self, number: u32) -> bool {
        self.deployment.canary.as_ref().is_some_and(|canary| canary.version == number)
    }

    /// How long it may be used even if the release stays the same.
    pub fn time_left(&self, context: &Context) -> Option<Duration> {
        if !Arc::ptr_eq(&self.keys, &context.tenant.keys()) {
            return Some(Duration::ZERO);
        }
        let failed = (self.active.is_some(), self.canary.is_some())
            != (self.deployment.active.is_some(), self.deployment.canary.is_some());
        failed.then(|| RETRY_LOAD.saturating_sub(self.made.elapsed()))
    }

    /// What concerns the whole queue comes from the active version, never from a canary.
    pub fn claim(&self, token: Nonce, slots: usize, lease: Duration, capacity: u64) -> Claim<'_> {
        let manifest = self.active.as_ref().map(|active| &active.manifest);
        let canary = self.deployment.canary.as_ref().filter(|_| self.canary.is_some());
        Claim {
            revision: &self.revision,
            token,
            slots,
            lease,
            version: self
                .active
                .as_ref()
                .map(|active| active.number)
                .or(self.is_imports.then_some(1)),
            canary: canary.map(|canary| (canary.version, canary.percent)),
            concurrency: manifest.and_then(|manifest| manifest.concurrency).map(Into::into),
            interval: manifest.and_then(|manifest| manifest.rate).map(|rate| rate.interval()),
            redis_sources: &self.redis_sources,
            capacity,
        }
    }

    pub fn retry_policy(&self) -> RetryPolicy {
        match self.deployment.active().or(self.deployment.versions.last()) {
            Some(version) => version.manifest.retry_policy(),
            None => Manifest::DEFAULT_RETRIES,
        }
    }

    /// The chores that last as long as the plan is followed.
    pub async fn upkeep(&self, context: &Context) {
        let loaded = || self.active.iter().chain(&self.canary);
        let judge = async {
            while self.canary.is_some() {
                sleep(JUDGE_CANARY_EVERY).await;
                if let Ok(Some(why)) = deploy::judge_canary(&context.queue, &self.deployment).await
                {
                    let (tenant, queue) = (&context.tenant.name, context.queue.name());
                    tracing::warn!(%tenant, %queue, why, "the canary is withdrawn");
                }
            }
        };
        let tidy = async {
            let shelves = || loaded().filter_map(|loaded| loaded.spares.as_ref());
            while shelves().next().is_some() {
                sleep(Shelf::LONGEST_IDLE).await;
                shelves().for_each(Shelf::clear);
            }
        };
        // Not by a new plan, since the claim that is under way must not be cut short.
        let raise = async {
            let (mut layout, mut backoff) = (context.worker.layout.clone(), Backoff::default());
            if !self.is_raised && layout.wait_for(|&layout| layout >= LAYOUT).await.is_ok() {
                while let Err(error) = context.queue.raise().await {
                    backoff
                        .after(&error, &context.tenant, &context.queue, "raise the layout")
                        .await;
                }
            }
        };
        let chart = async {
            if !self.is_imports {
                let rows = DueRows::new(&context.tenant, self.deployment.sources());
                context.meter.report(&context.queue, &self.redis_sources, rows).await;
            }
        };
        tokio::join!(judge, tidy, raise, chart, std::future::pending::<()>());
    }
}

async fn load(
    context: &Context,
    deployment: &Deployment,
    version: Option<&Version>,
) -> RedisResult<Option<Loaded>> {
    let Some(Version { number, digest, manifest, .. }) = version else { return Ok(None) };
    let (tenant, queue) = (&context.tenant.name, context.queue.name());
    match context.worker.cache.load(&context.tenant, digest).await {
        Ok(handler) => {
            tracing::info!(%tenant, %queue, version = number, "serving");
            if handler.imports("sql") {
                context.tenant.database.iter().for_each(|database| database.expect(queue));
            }
            let mut loaded = Loaded::new(
                *number,
                manifest.clone(),
                handler,
                &deployment.settings,
                context.secrets.clone(),
            );
            loaded.spares = loaded.reuses().then(|| context.worker.spares.shelf(&context.tenant));
            Ok(Some(loaded))
        }
        Err(error) => {
            let error = format!("{:#}", error.downcast::<RedisError>().map_or_else(Ok, Err)?);
            tracing::error!(%tenant, %queue, version = number, error, "cannot load the handler");
            Ok(None)
        }
    }
}
