//! Examines a set-up without serving it, and changes nothing.

use std::sync::Arc;

use serde::Serialize;

use super::Options;
use crate::{
    config::{Config, TenantConfig},
    model::Name,
    redis::{Address, Embedded, Profile, Redis},
    sources,
    sql::{Database, Examination},
    store::Registry,
    tenant::Tenant,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// A feature is not available.
    Note,
    /// The promise is weaker.
    Warning,
    /// It does not work.
    Failure,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub subject: String,
    /// What was found and, unless all is well, the mend.
    pub detail: String,
}

#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    pub promise: &'static str,
}

impl Diagnosis {
    pub fn worst(&self) -> Severity {
        self.findings.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Ok)
    }

    fn add(&mut self, severity: Severity, subject: &str, detail: impl ToString) {
        self.findings.push(Finding {
            severity,
            subject: subject.into(),
            detail: detail.to_string(),
        });
    }
}

pub async fn diagnose(options: &Options) -> Diagnosis {
    let mut found = Diagnosis::default();
    match options.load() {
        Ok(config) => examine(&config, options, &mut found).await,
        Err(error) => found.add(Severity::Failure, "configuration", format!("{error:#}")),
    }
    found.promise = match found.worst() {
        Severity::Ok | Severity::Note => {
            "Each job's SQL, Redis writes and follow-ups happen exactly once."
        }
        Severity::Warning => {
            "Each job's effects happen exactly once however runners fail, except as the warnings say. \
             A job's transaction never commits twice."
        }
        Severity::Failure => "This set-up does not work until its failures are mended.",
    };
    found
}

async fn examine(config: &Config, options: &Options, found: &mut Diagnosis) {
    let detail = match Config::file(options.config.as_deref()) {
        Some(file) => format!("{} is valid", file.display()),
        None => "there is no duly.toml here and no --config, so these are the defaults".into(),
    };
    found.add(Severity::Ok, "configuration", detail);
    match config.redis.as_ref().map(|url| Address::parse(url.expose())) {
        Some(Ok(address)) => examine_redis(Redis::new(address), config, found).await,
        Some(Err(error)) => found.add(Severity::Failure, "Redis", format!("{error:#}")),
        None => match Embedded::program() {
            Ok(program) => found.add(
                Severity::Ok,
                "Redis",
                format!("a private {program}, with every write fsynced"),
            ),
            Err(error) => found.add(Severity::Failure, "Redis", error),
        },
    }
    for (name, tenant) in &config.tenants {
        let subject = format!("tenant {name}");
        if let Err(error) = Tenant::check(name, tenant) {
            found.add(Severity::Failure, &subject, format!("{error:#}"));
        } else if tenant.database == Some(Config::embedded_database(name, options.data_dir.path()))
        {
            found.add(Severity::Ok, &subject, "SQLite, in the data folder");
        } else {
            examine_database(name, tenant, &subject, found).await;
        }
    }
}

async fn examine_redis(redis: Arc<Redis>, config: &Config, found: &mut Diagnosis) {
    let shards = match redis.shards().await {
        Ok(shards) => shards,
        Err(error) => return found.add(Severity::Failure, "Redis", redis.explain(&error)),
    };
    for shard in shards {
        match Profile::read(&shard).await {
            Ok(profile) => examine_shard(&shard, profile, found).await,
            Err(error) => found.add(Severity::Failure, "Redis", shard.explain(&error)),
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
            // Its first script shows whether the account may run any.
            let store = registry.visit(name, &tenant.key_prefix(name)).await?;
            store.queue(name).counts().await?;
        }
        anyhow::Ok(())
    };
    if let Err(error) = admitted.await {
        found.add(Severity::Failure, "Redis", error);
    }
}

async fn examine_shard(redis: &Redis, profile: Profile, found: &mut Diagnosis) {
    let (version, replicas, place) =
        (&profile.version, profile.replication.replicas, redis.place());
    match profile.check() {
        Err(error) => return found.add(Severity::Failure, "Redis", error),
        Ok(()) if !profile.replication.is_primary => {
            let detail = format!("{place} is a replica: name its primary, or its Sentinels");
            return found.add(Severity::Failure, "Redis", detail);
        }
        Ok(()) => found.add(Severity::Ok, "Redis", format!("version {version} at {place}")),
    }
    if replicas > 0 {
        let detail = format!("claims and enqueues wait for a replica, of which it has {replicas}");
        found.add(Severity::Ok, "Redis", detail);
    }
    if redis.is_cluster()
        && redis.setting("cluster-require-full-coverage").await.is_some_and(|it| it == "yes")
    {
        let detail =
            "a shard that is down stops all: `cluster-require-full-coverage no` prevents that";
        found.add(Severity::Note, "Redis", detail);
    }
    profile.forgets().inspect(|warning| found.add(Severity::Warning, "Redis", warning));
    if let Err(error) = sources::check_notifications(redis).await {
        found.add(Severity::Note, "Redis", format!("for expiry sources only: {error}"));
    }
}

async fn examine_database(
    name: &Name,
    tenant: &TenantConfig,
    subject: &str,
    found: &mut Diagnosis,
) {
    let Some(Ok(database)) =
        tenant.database.as_ref().map(|url| Database::new(name.clone(), url, tenant))
    else {
        return found.add(Severity::Note, subject, "its handlers can run no SQL: set `database`");
    };
    let Examination { version, receipts, non_transactional } = match database.examine().await {
        Ok(examination) => examination,
        Err(error) => {
            return found.add(
                Severity::Failure,
                subject,
                format!("{error}. Start it, or mend `database`"),
            );
        }
    };
    found.add(Severity::Ok, subject, version);
    if let Err(error) = receipts {
        found.add(Severity::Failure, subject, error);
    }
    for table in non_transactional {
        let (severity, effect) = match tenant.non_transactional_tables.contains(&table) {
            true => (Severity::Warning, "can happen more than once"),
            false => (Severity::Note, "are refused"),
        };
        let detail = format!(
            "{table} cannot roll back, so writes to it {effect}: ALTER TABLE {table} ENGINE=InnoDB"
        );
        found.add(severity, subject, detail);
    }
}
