//! `duly doctor`: tries what a runner would do with a configuration, and leaves nothing behind.

mod redis;
mod tenant;

use serde::Serialize;

use super::Options;
use crate::{
    config::Config,
    redis::{Address, Embedded, Redis},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// A feature is not available.
    Note,
    /// The exactly-once guarantee is weakened.
    Warning,
    /// The set-up does not work.
    Failure,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub subject: String,
    /// What was found and, unless all is well, the fix.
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
        Severity::Failure => "This set-up does not work until its failures are fixed.",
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
        Some(Ok(address)) => redis::examine(Redis::new(address), config, found).await,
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
        tenant::examine(name, tenant, options.data_dir.path(), found).await;
    }
}
