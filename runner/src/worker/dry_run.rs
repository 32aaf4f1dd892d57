//! Runs a handler as an attempt would, and commits nothing.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::sleep;

use super::loaded::Loaded;
use crate::{
    config::Manifest,
    model::{Body, Failure, Fence, JobId, LogLine, Record},
    sandbox::{Events, Handler, Job, Loan, Trace},
    store::FencedId,
    tenant::Tenant,
};

#[derive(Serialize, Deserialize)]
pub struct DryRunReport {
    /// `done`, `retry`, `snooze` or `fatal`.
    pub outcome: String,
    pub result: Option<String>,
    pub error: Option<String>,
    pub ms: f64,
    #[serde(flatten)]
    pub events: Events,
    pub log: Vec<LogLine>,
}

/// With a `stored` job, the handler sees its id, key and lane.
pub async fn dry_run(
    tenant: Arc<Tenant>,
    manifest: Manifest,
    handler: Arc<Handler>,
    body: Body,
    stored: Option<Record>,
) -> Result<DryRunReport> {
    let queue = Arc::new(tenant.store.queue(&manifest.name));
    let loaded =
        Loaded::new(0, manifest, handler, &queue.deployment().await?.1.settings, Arc::default());
    let (now_ms, start) = (tenant.store.redis().jobs.now_ms().await?, Instant::now());
    let record = stored.unwrap_or_else(|| Record::new(JobId::random(now_ms, 0)));
    let job = Job::new(&record, queue.name(), body, loaded.manifest.retry_policy(), now_ms);
    let (fenced_id, timeout) =
        (FencedId { id: record.id, fence: Fence(0) }, loaded.manifest.timeout(&tenant.config));
    let trace = Trace::default();
    let loan = Loan::new(
        tenant.clone(),
        queue,
        fenced_id,
        loaded.settings.clone(),
        (now_ms, start),
        timeout.0,
    );
    let stop = async {
        sleep(timeout.0).await;
        Failure::timed_out(timeout)
    };

    let loan = Loan { trace: Some(trace.clone()), ..loan };
    let mut ran = loaded.handler.run(job, loan, loaded.venue(&tenant.config), stop).await;
    let ms = start.elapsed().as_secs_f64() * 1000.0;
    if let (Ok(_), Some(error)) = (&ran.outcome, ran.transaction.failure()) {
        ran.outcome = Err(Failure::retry(format!("the job's SQL would not commit: {error}")));
    }
    let _ = ran.transaction.rollback().await;

    let outcome = match &ran.outcome {
        Ok(_) => "done",
        Err(Failure::Snooze { .. }) => "snooze",
        Err(Failure::Fatal(_)) => "fatal",
        Err(_) => "retry",
    };
    let mut result = ran.outcome.as_ref().ok().map(|result| String::from_utf8_lossy(result).into());
    let mut error = ran.outcome.err().and_then(|failure| failure.describe());
    result.iter_mut().chain(&mut error).for_each(|text| loaded.redact_text(text));
    let mut events = serde_json::to_value(trace.take())?;
    redact(&mut events, &loaded);
    let events = serde_json::from_value(events)?;
    Ok(DryRunReport { outcome: outcome.into(), result, error, ms, events, log: ran.log })
}

fn redact(json: &mut Value, loaded: &Loaded) {
    match json {
        Value::String(text) => loaded.redact_text(text),
        Value::Object(fields) => fields.values_mut().for_each(|field| redact(field, loaded)),
        Value::Array(items) => {
            for item in items {
                redact(item, loaded);
                // A number in a list is an SQL value, which may be a secret such as a PIN.
                if let Value::Number(number) = item {
                    let mut digits = number.to_string();
                    loaded.redact_text(&mut digits);
                    if digits != number.to_string() {
                        *item = digits.into();
                    }
                }
            }
        }
        _ => {}
    }
}
