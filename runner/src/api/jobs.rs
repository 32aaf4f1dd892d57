//! The routes that list, search and show jobs, and group dead letters.

use axum::{
    Json,
    extract::{Path, Query},
};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    access::{InQueue, InTenant},
    error::{ApiError, Result},
    views::{self, Data},
};
use crate::{
    model::{Body, JobId, Name, Report, State, time::instant},
    store::{
        self, JobInfo, Queue,
        dead_letters::{self, Order},
    },
    tenant::Tenant,
};

const LISTED: usize = 50;
const MAX_LISTED: usize = 1000;
const GROUPS: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub struct JobPath {
    pub id: JobId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    state: Option<State>,
    /// Only the dead letters of the error group with this id.
    error: Option<String>,
    /// The most to list of each state.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    key: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Page {
    /// How many of the largest groups to leave out.
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

fn checked(limit: usize) -> Result<usize> {
    let too_many = || ApiError::invalid(format!("`limit` is at most {MAX_LISTED}"));
    Some(limit).filter(|&limit| limit <= MAX_LISTED).ok_or_else(too_many)
}

/// Up to `limit` jobs of each state.
pub async fn list(
    target: InQueue,
    Query(listing): Query<Listing>,
) -> Result<Json<views::Jobs<views::Job>>> {
    let limit = checked(listing.limit.unwrap_or(LISTED))?;
    let (tenant, queue) = (target.0.clone(), target.existing().await?);
    let mut jobs = Vec::new();
    for state in
        State::ALL.into_iter().filter(|&state| listing.state.is_none_or(|only| only == state))
    {
        let found = match &listing.error {
            None => store::find::list(&queue, state, limit).await?,
            Some(group) if state == State::Dead => {
                let _turn = tenant.scanning.lock().await;
                let latest = dead_letters::ids_in(&queue, group, Order::NewestFirst, limit).await?;
                store::find::summaries(&queue, &latest).await?
            }
            Some(_) => Vec::new(),
        };
        jobs.extend(found.into_iter().map(|job| summary(&queue, job)));
    }
    Ok(Json(views::Jobs { jobs }))
}

pub async fn search(
    InTenant(tenant): InTenant,
    Query(Search { key }): Query<Search>,
) -> Result<Json<views::Jobs<views::Job>>> {
    let (_turn, mut jobs) = (tenant.scanning.lock().await, Vec::new());
    for name in tenant.store.catalog().await?.keys() {
        let queue = tenant.store.queue(name);
        jobs.extend(
            store::search::by_key(&queue, &key, LISTED)
                .await?
                .into_iter()
                .map(|job| summary(&queue, job)),
        );
    }
    Ok(Json(views::Jobs { jobs }))
}

pub async fn errors(target: InQueue, Query(page): Query<Page>) -> Result<Json<views::Errors>> {
    let limit = checked(page.limit.unwrap_or(GROUPS))?;
    let (tenant, queue) = (target.0.clone(), target.existing().await?);
    let _turn = tenant.scanning.lock().await;
    let as_of = instant(tenant.store.redis().jobs.now_ms().await?);
    let (groups, total) = dead_letters::groups(&queue, page.offset, limit).await?;
    let errors = groups.into_iter().map(|group| views::ErrorGroup {
        id: group.pattern.id(),
        pattern: group.pattern.pattern().into(),
        example: group.example,
        count: group.count,
        first: instant(group.first.died_ms),
        last: instant(group.last.died_ms),
        job: group.last.id,
    });
    Ok(Json(views::Errors { errors: errors.collect(), total, as_of }))
}

pub async fn show(
    InTenant(tenant): InTenant,
    Path(JobPath { id }): Path<JobPath>,
) -> Result<Json<views::Job>> {
    let (queue, job) = locate(&tenant, id).await?;
    Ok(Json(view(queue.name(), store::claim::body(&queue, &job.record).await?, job)))
}

pub fn missing(id: JobId) -> ApiError {
    ApiError::not_found(format!(
        "there is no job {id}; of finished jobs, each queue keeps its last 1000"
    ))
}

pub async fn locate(tenant: &Tenant, id: JobId) -> Result<(Queue, JobInfo)> {
    store::find::in_any_queue(&tenant.store, id).await?.ok_or_else(|| missing(id))
}

fn summary(queue: &Queue, job: JobInfo) -> views::Job {
    view(queue.name(), job.record.body.clone(), job)
}

fn view(queue: &Name, body: Bytes, job: JobInfo) -> views::Job {
    let JobInfo { state, record, time_ms, version, history, result } = job;
    let attempt = |Report { attempt, version, at_ms, error, log }| views::Attempt {
        attempt,
        version,
        at: instant(at_ms),
        error,
        log,
    };
    // A damaged body is shown as it is.
    let body = (!body.is_empty())
        .then(|| Body::decode(body.clone()).unwrap_or(Body { payload: body, ..Body::default() }));
    let waiting = state == State::Waiting;
    views::Job {
        id: record.id,
        queue: queue.to_string(),
        state,
        attempts: u32::from(record.attempts)
            + u32::from(matches!(state, State::Running | State::Done)),
        key: record.key,
        lane: record.lane,
        priority: record.id.priority(),
        due: instant(if waiting { time_ms } else { record.id.due_ms() }),
        since: (!waiting).then(|| instant(time_ms)),
        version,
        payload: body.as_ref().map(|body| Data::new(&body.payload)),
        metadata: body.into_iter().flat_map(|body| body.metadata).collect(),
        error: history.last().and_then(|last| last.error.clone()).filter(|_| state != State::Done),
        history: history.into_iter().map(attempt).collect(),
        result_size: result.as_ref().map(|&(_, size)| size),
        result: result.map(|(start, _)| Data::new(&start)),
    }
}
