use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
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
    store::{Action, Found, Queue, Response},
    tenant::Tenant,
};

const LISTED: usize = 50;
const MAX_LISTED: usize = 1000;
const MAX_GROUPS: usize = 100;

#[derive(Deserialize, JsonSchema)]
pub struct JobPath {
    id: JobId,
}

#[derive(Deserialize, JsonSchema)]
pub struct ActionPath {
    action: Action,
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
pub struct Selection {
    state: Option<State>,
    key: Option<String>,
    /// The id of an error group.
    error: Option<String>,
    /// Of dead letters, only this many, the oldest: those that were counted.
    limit: Option<usize>,
}

/// Up to `limit` jobs of each state.
pub async fn list(
    target: InQueue,
    Query(listing): Query<Listing>,
) -> Result<Json<views::Jobs<views::Job>>> {
    let limit = listing.limit.unwrap_or(LISTED);
    if limit > MAX_LISTED {
        return Err(ApiError::invalid(format!("`limit` is at most {MAX_LISTED}")));
    }
    let (tenant, queue) = (target.0.clone(), target.existing().await?);
    let mut jobs = Vec::new();
    for state in
        State::ALL.into_iter().filter(|&state| listing.state.is_none_or(|only| only == state))
    {
        let found = match &listing.error {
            None => queue.list(state, limit).await?,
            Some(group) if state == State::Dead => {
                let _turn = tenant.sifting.lock().await;
                let latest = queue.died_of(group).await?.into_iter().rev().take(limit);
                queue.summaries(&Vec::from_iter(latest)).await?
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
    let (_turn, mut jobs) = (tenant.sifting.lock().await, Vec::new());
    for name in tenant.store.catalog().await?.keys() {
        let queue = tenant.store.queue(name);
        jobs.extend(queue.search(&key, LISTED).await?.into_iter().map(|job| summary(&queue, job)));
    }
    Ok(Json(views::Jobs { jobs }))
}

pub async fn errors(target: InQueue) -> Result<Json<views::Errors>> {
    let (tenant, queue) = (target.0.clone(), target.existing().await?);
    let _turn = tenant.sifting.lock().await;
    let groups = queue.causes().await?.into_iter().take(MAX_GROUPS);
    let errors = groups.filter_map(|group| {
        let (&(_, first), &(job, last)) = group.jobs.first().zip(group.jobs.last())?;
        Some(views::ErrorGroup {
            id: group.cause.id(),
            pattern: group.cause.pattern().into(),
            example: group.example,
            count: group.jobs.len(),
            first: instant(first),
            last: instant(last),
            job,
        })
    });
    Ok(Json(views::Errors { errors: errors.collect() }))
}

pub async fn show(
    InTenant(tenant): InTenant,
    Path(JobPath { id }): Path<JobPath>,
) -> Result<Json<views::Job>> {
    let (queue, job) = locate(&tenant, id).await?;
    Ok(Json(view(queue.name(), queue.body(&job.record).await?, job)))
}

pub async fn act_on_one(
    InTenant(tenant): InTenant,
    Path(JobPath { id }): Path<JobPath>,
    Path(ActionPath { action }): Path<ActionPath>,
) -> Result<Json<views::Acted>> {
    let (queue, _) = locate(&tenant, id).await?;
    Ok(Json(views::Acted { id, status: act(&queue, action, id).await? }))
}

pub async fn act_on_many(
    target: InQueue,
    Path(ActionPath { action }): Path<ActionPath>,
    Query(selection): Query<Selection>,
) -> Result<Json<views::Count>> {
    let (tenant, queue) = (target.0.clone(), target.existing().await?);
    let Selection { state, key, error, limit } = selection;
    let most = limit.unwrap_or(usize::MAX);
    let count = match (state, key, error) {
        (Some(state), None, None) if !action.states().contains(&state) => {
            return Err(ApiError::invalid(format!("{}, not {state} ones", scope(action))));
        }
        (Some(State::Dead), None, None) => queue.act_on_dead(action, most).await?,
        (_, _, None) if limit.is_some() => {
            return Err(ApiError::invalid("`limit` goes with `state=dead` or with `error`"));
        }
        (Some(state), None, None) => queue.act_on_all(action, state).await?,
        (None, Some(key), None) => {
            let ids = queue.with_key(&key, action).await?;
            if ids.is_empty() {
                let (queue, scope) = (queue.name(), scope(action));
                return Err(ApiError::not_found(format!(
                    "{scope}, and none in {queue} has the key {key:?}"
                )));
            }
            for &id in &ids {
                act(&queue, action, id).await?;
            }
            ids.len() as u64
        }
        (None | Some(State::Dead), None, Some(group)) if action != Action::Cancel => {
            let _turn = tenant.sifting.lock().await;
            let ids = queue.died_of(&group).await?;
            if ids.is_empty() {
                let queue = queue.name();
                return Err(ApiError::not_found(format!("{queue} has no error group {group:?}")));
            }
            queue.act_on_each(action, &ids[..most.min(ids.len())]).await?
        }
        _ => {
            return Err(ApiError::invalid(
                "give one of `state`, `key` and, for dead jobs, `error`",
            ));
        }
    };
    Ok(Json(views::Count { count }))
}

async fn act(queue: &Queue, action: Action, id: JobId) -> Result<Response> {
    let state = match queue.act_on(action, id).await? {
        Response::Waiting => "is waiting",
        Response::Running => "is running",
        Response::Dead => "is dead",
        Response::Finished => "has finished",
        Response::Unfinished => "has committed already, and waits to apply its Redis writes",
        Response::Missing => return Err(missing(id)),
        success => return Ok(success),
    };
    Err(ApiError::new(StatusCode::CONFLICT, format!("job {id} {state}: {}", scope(action))))
}

fn scope(action: Action) -> &'static str {
    match action {
        Action::Retry => "retry takes dead jobs",
        Action::Cancel => "cancel takes waiting and running jobs",
        Action::Purge => "purge takes waiting, dead, done and cancelled jobs",
    }
}

fn missing(id: JobId) -> ApiError {
    ApiError::not_found(format!(
        "there is no job {id}; of finished jobs, each queue keeps its last 1000"
    ))
}

async fn locate(tenant: &Tenant, id: JobId) -> Result<(Queue, Found)> {
    tenant.store.locate(id).await?.ok_or_else(|| missing(id))
}

fn summary(queue: &Queue, job: Found) -> views::Job {
    view(queue.name(), job.record.body.clone(), job)
}

fn view(queue: &Name, body: Bytes, job: Found) -> views::Job {
    let Found { state, record, time_ms, version, history, result } = job;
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
