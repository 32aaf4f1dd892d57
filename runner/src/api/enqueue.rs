//! The routes that add one job, optionally waiting for its result, or many at once.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes},
    extract::{Query, State as With},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{
    Api,
    access::InQueue,
    body::Incoming,
    error::{ApiError, Result},
    views,
};
use crate::{
    model::{
        Due, HostError, JobId, NewJob, State, TraceContext,
        time::{self, Span},
    },
    store::{self, Enqueued, Queue, Waiter},
    tenant::Tenant,
};

const WAIT: Span = Span::from_secs(30);
const MAX_BULK_BYTES: u64 = 16 << 20;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Run it after this long, such as `90s`.
    #[serde(rename = "in", deserialize_with = "optional")]
    delay: Option<String>,
    /// Run it at this time: RFC 3339 or Unix seconds.
    #[serde(deserialize_with = "optional")]
    at: Option<String>,
    /// Drop it if a job with this key is waiting.
    #[serde(deserialize_with = "optional")]
    key: Option<String>,
    /// Replace the waiting job with this key instead.
    #[serde(deserialize_with = "flag")]
    replace: bool,
    /// Jobs that share a lane run one at a time, in order.
    #[serde(deserialize_with = "optional")]
    lane: Option<String>,
    /// Among due jobs, higher runs first.
    #[serde(deserialize_with = "optional")]
    priority: Option<i8>,
    /// Answer with the job's result.
    #[serde(deserialize_with = "flag")]
    wait: bool,
    /// How long to wait.
    #[serde(deserialize_with = "optional")]
    timeout: Option<Span>,
}

/// Treats an empty parameter as a missing one.
fn optional<'de, D, T>(input: D) -> std::result::Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    let text = String::deserialize(input)?;
    (!text.is_empty()).then(|| text.parse().map_err(D::Error::custom)).transpose()
}

/// Parses a boolean. 1 and 0 are accepted because PHP's `http_build_query` writes them.
fn flag<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<bool, D::Error> {
    match String::deserialize(input)?.to_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" | "" => Ok(false),
        _ => Err(D::Error::custom("it is true or false")),
    }
}

pub async fn one(
    With(api): With<Arc<Api>>,
    InQueue(tenant, queue): InQueue,
    Query(options): Query<Options>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let limit = tenant.config.max_payload;
    let too_large = HostError::limit("the payload", "max-payload", limit);
    let (payload, reserved) =
        api.spool.read(Incoming::new(body, limit.as_u64(), too_large)?, &tenant).await?;
    let Options { delay, at, key, replace, lane, priority, wait, timeout: wait_for } = options;
    let priority = priority.unwrap_or(0);
    let described = views::NewJob { payload: None, delay, at, key, replace, lane, priority };
    let job = checked(described, payload, &trace_context(&headers), &tenant)?;

    let waiter = if wait { Some(store::enqueue::waiter(&queue).await?) } else { None };
    let enqueued =
        store::enqueue::add(&queue, &[job], waiter.as_ref(), tenant.config.max_waiting).await?[0];
    drop(reserved);
    if let Some(waiter) = waiter {
        let outcome = timeout(wait_for.unwrap_or(WAIT).0, outcome(&queue, enqueued.id, waiter));
        if let Some(Ok(Some(response))) = api.closing.run_until_cancelled(outcome).await {
            return Ok(([("duly-job-id", enqueued.id.to_string())], response).into_response());
        }
    }
    Ok((StatusCode::ACCEPTED, Json(enqueued)).into_response())
}

/// Adds all of the jobs or none.
pub async fn bulk(
    With(api): With<Arc<Api>>,
    InQueue(tenant, queue): InQueue,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<views::Jobs<Enqueued>>)> {
    let limit = MAX_BULK_BYTES.max(6 * tenant.config.max_payload.as_u64());
    let too_large = HostError::invalid(format!("a bulk request is at most {limit} bytes"));
    let (body, _reserved) = api.spool.read(Incoming::new(body, limit, too_large)?, &tenant).await?;
    let parsed =
        spawn_blocking(move || serde_json::from_slice(&body)).await.map_err(ApiError::invalid)?;
    let views::Bulk { jobs } = parsed.map_err(ApiError::invalid)?;
    let trace = trace_context(&headers);
    let check = |mut job: views::NewJob| {
        let payload = job.payload.take().ok_or_else(|| ApiError::invalid("it has no payload"))?;
        checked(job, payload.into_bytes().map_err(ApiError::invalid)?.into(), &trace, &tenant)
    };
    let jobs: Vec<_> = (jobs.into_iter().zip(1..))
        .map(|(job, number)| check(job).map_err(|error| error.about(format!("job {number}"))))
        .collect::<Result<_>>()?;
    Ok((
        StatusCode::ACCEPTED,
        Json(views::Jobs {
            jobs: store::enqueue::add(&queue, &jobs, None, tenant.config.max_waiting).await?,
        }),
    ))
}

fn trace_context(headers: &HeaderMap) -> TraceContext {
    TraceContext::read(|name| headers.get(name)?.to_str().ok())
}

fn checked(
    described: views::NewJob,
    payload: Bytes,
    trace: &TraceContext,
    tenant: &Tenant,
) -> Result<NewJob> {
    let views::NewJob { delay, at, key, replace, lane, priority, .. } = described;
    let due = match (delay, at) {
        (Some(_), Some(_)) => Err("give `in` or `at`, not both".into()),
        (Some(delay), None) => delay.parse().map(|Span(delay)| Due::AfterMs(time::millis(delay))),
        (None, Some(at)) => time::parse_instant(&at).map(Due::AtMs),
        (None, None) => Ok(Due::NOW),
    };
    if replace && key.is_none() {
        return Err(ApiError::invalid("`replace` needs a `key`"));
    }
    let mut job = NewJob {
        due: due.map_err(ApiError::invalid)?,
        key,
        replace,
        lane,
        priority,
        ..NewJob::new(payload)
    };
    trace.pass_to(&mut job.body.metadata);
    job.check(tenant.config.max_payload)?;
    Ok(job)
}

/// Waits for the job to end. Returns `None` if it has ended but its whole result is no longer stored.
async fn outcome(queue: &Queue, id: JobId, mut waiter: Waiter) -> Option<Response> {
    // Also poll: the published result is missed if the connection breaks, and a duplicate's never
    // reaches this waiter.
    let look = async {
        for pause in (1..).map(|tries| Duration::from_millis(250) * u32::min(tries, 20)) {
            sleep(pause).await;
            let Ok(found) = store::find::by_id(queue, id).await else { continue };
            match found.map(|job| (job.state, job.result))? {
                (State::Waiting | State::Running, _) => {}
                (state, Some((start, size))) => {
                    return (start.len() == size).then_some((state, start));
                }
                (state, None) => return Some((state, Bytes::new())),
            }
        }
        None
    };
    let error = match tokio::select! { biased; result = waiter.result() => result, seen = look => seen }?
    {
        (State::Done, result) => return Some(result.into_response()),
        (State::Cancelled, _) => Some("the job was cancelled".into()),
        _ => store::find::by_id(queue, id)
            .await
            .ok()
            .flatten()
            .and_then(|mut job| job.history.pop()?.error),
    };
    let problem =
        views::Problem { error: error.unwrap_or_else(|| "the job died".into()), id: Some(id) };
    Some((StatusCode::UNPROCESSABLE_ENTITY, Json(problem)).into_response())
}
