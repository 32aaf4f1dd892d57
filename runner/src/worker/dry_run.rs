//! `duly try`: a real attempt at a made-up job, on the dry run's backend.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{Attempt, AttemptError},
    context::QueueContext,
    lease::Lease,
    scheduler::ThreadWait,
    version::LoadedVersion,
};
use crate::{
    config::Manifest,
    gate::Gate,
    model::{Body, Failure, Fence, Flags, JobId, LogLine, Record, Secrets, time},
    sandbox::{DryRun, Handler, HttpClient, Live, Recording},
    store::{self, Batch, ClaimedJob},
    tenant::Tenant,
};

#[derive(Serialize, Deserialize)]
pub struct DryRunReport {
    /// `done`, `retry`, `snooze` or `fatal`.
    pub outcome: String,
    pub result: Option<String>,
    pub error: Option<String>,
    /// The delay that a retry or a snooze has named.
    pub after_ms: Option<u64>,
    pub ms: f64,
    #[serde(flatten)]
    pub recording: Recording,
    pub log: Vec<LogLine>,
}

/// With a `stored` job, the handler sees its id, key, lane and attempt.
pub async fn dry_run(
    tenant: Arc<Tenant>,
    manifest: Manifest,
    handler: Arc<Handler>,
    body: Body,
    stored: Option<Record>,
) -> Result<DryRunReport> {
    let queue = Arc::new(tenant.store.queue(&manifest.name));
    let (settings, secrets) = (store::deployment::read(&queue).await?.1.settings, Arc::default());
    let version =
        LoadedVersion::component((0, &manifest), handler, None, &tenant.config, &settings, secrets);
    let (now_ms, start) = (tenant.store.redis().jobs.now_ms().await?, Instant::now());
    let record = stored.unwrap_or_else(|| Record::new(JobId::random(now_ms, 0)));
    let record = Record { flags: Flags::default(), body: body.encode().into(), ..record };
    let jobs = vec![ClaimedJob { version: 0, record, due_ms: now_ms, prefetched: Vec::new() }];
    let batch = Batch { fence: Fence(0), now_ms, answered: start, wait: None, jobs, hold: None };

    let http = HttpClient::new(tenant.clone());
    let backend =
        Arc::new(DryRun::new(Live { tenant: tenant.clone(), queue: queue.clone(), http }));
    let stop = CancellationToken::new();
    let attempt = Attempt {
        context: &QueueContext { tenant, queue, backend: backend.clone(), stop },
        job: &batch.jobs[0],
        version: Some(&version),
        policy: manifest.retry_policy(),
        lease: &Arc::new(Lease::new(Default::default(), &batch)),
        now_ms,
        gate: &Gate::default(),
        thread_wait: &ThreadWait::default(),
        called_out: Arc::default(),
    };
    let mut log = Vec::new();
    let failed = attempt.run(&mut log).await.err();
    let ms = start.elapsed().as_secs_f64() * 1000.0;

    let recording = std::mem::take(&mut *backend.recording());
    let (outcome, mut error, after_ms) = failed.map_or(("done", None, None), describe);
    let mut result = (outcome == "done").then(|| recording.result.clone());
    let secrets = &version.settings.secrets;
    result.iter_mut().chain(&mut error).for_each(|text| secrets.redact(text));
    let mut recording = serde_json::to_value(recording)?;
    redact(&mut recording, secrets);
    let recording = serde_json::from_value(recording)?;
    Ok(DryRunReport { outcome: outcome.into(), result, error, after_ms, ms, recording, log })
}

/// The outcome's name, the error, and the delay that the handler has named.
fn describe(error: AttemptError) -> (&'static str, Option<String>, Option<u64>) {
    let (AttemptError::Failed(evidence) | AttemptError::InDoubt(evidence)) = error;
    let (name, after) = match evidence.failure {
        Failure::Snooze { after, .. } => ("snooze", after),
        Failure::Fatal(_) => ("fatal", None),
        Failure::Retry { after, .. } => ("retry", after),
        Failure::Lost | Failure::Interrupted => ("retry", None),
    };
    let fault = evidence.deciding_fault().map(|fault| fault.message.clone());
    (name, evidence.failure.describe().or(fault), after.map(time::millis))
}

fn redact(json: &mut Value, secrets: &Secrets) {
    match json {
        Value::String(text) => secrets.redact(text),
        Value::Object(fields) => fields.values_mut().for_each(|field| redact(field, secrets)),
        Value::Array(items) => {
            for item in items {
                redact(item, secrets);
                // A number in a list is an SQL value, which may be a secret such as a PIN.
                if let Value::Number(number) = item {
                    let mut digits = number.to_string();
                    secrets.redact(&mut digits);
                    if digits != number.to_string() {
                        *item = digits.into();
                    }
                }
            }
        }
        _ => {}
    }
}
