//! Checks each Redis primary's settings, and tries the runner's commands on those that hold a tenant.

use std::sync::Arc;

use super::{Diagnosis, Severity};
use crate::{
    config::Config,
    redis::{Profile, Redis},
    sources,
    store::{self, Registry, Store},
};

const SUBJECT: &str = "Redis";

pub(super) async fn examine(redis: Arc<Redis>, config: &Config, found: &mut Diagnosis) {
    let shards = match redis.shards().await {
        Ok(shards) => shards,
        Err(error) => return found.add(Severity::Failure, SUBJECT, redis.explain(&error)),
    };
    for shard in shards {
        match Profile::read(&shard).await {
            Ok(profile) => examine_settings(&shard, profile, found).await,
            Err(error) => found.add(Severity::Failure, SUBJECT, shard.explain(&error)),
        }
    }
    if found.worst() == Severity::Failure {
        return;
    }
    let registry = Registry::new(redis);
    let admitted = async {
        registry.check_layout().await?;
        let prefixes = registry.prefixes().await?;
        for (name, tenant) in &config.tenants {
            registry.check_prefix(&prefixes, name, &tenant.key_prefix(name)).await?;
        }
        registry.one_store_per_primary(&config.tenants).await
    };
    match admitted.await {
        Ok(stores) => {
            for store in stores {
                try_commands(&store, found).await;
            }
        }
        Err(error) => found.add(Severity::Failure, SUBJECT, error),
    }
}

async fn examine_settings(redis: &Redis, profile: Profile, found: &mut Diagnosis) {
    let (version, replicas, place) =
        (&profile.version, profile.replication.replicas.len(), redis.place());
    match profile.check() {
        Err(error) => return found.add(Severity::Failure, SUBJECT, error),
        Ok(()) if !profile.replication.is_primary => {
            let detail = format!("{place} is a replica: name its primary, or its Sentinels");
            return found.add(Severity::Failure, SUBJECT, detail);
        }
        Ok(()) => found.add(Severity::Ok, SUBJECT, format!("version {version} at {place}")),
    }
    if replicas > 0 {
        let detail = format!("claims and enqueues wait for a replica, of which it has {replicas}");
        found.add(Severity::Ok, SUBJECT, detail);
    }
    if redis.is_cluster()
        && redis.setting("cluster-require-full-coverage").await.is_some_and(|it| it == "yes")
    {
        let detail =
            "a shard that is down stops all: `cluster-require-full-coverage no` prevents that";
        found.add(Severity::Note, SUBJECT, detail);
    }
    profile.durability_warning().inspect(|warning| found.add(Severity::Warning, SUBJECT, warning));
}

async fn try_commands(store: &Store, found: &mut Diagnosis) {
    let redis = store.redis();
    let forbidden = match store::permissions::try_commands(store).await {
        Ok(forbidden) => forbidden,
        Err(error) => return found.add(Severity::Failure, SUBJECT, redis.explain(&error)),
    };
    if let Err(error) = forbidden.check() {
        return found.add(Severity::Failure, SUBJECT, error);
    }
    for (command, effect) in forbidden.optional {
        found.add(Severity::Note, SUBJECT, format!("{command} is forbidden, so {effect}"));
    }
    if let Err(error) = store::permissions::try_write(store).await {
        return found.add(Severity::Failure, SUBJECT, redis.explain(&error));
    }
    if let Err(error) = sources::test_notifications(store).await {
        found.add(Severity::Note, SUBJECT, format!("for expiry sources only: {error}"));
    }
}
