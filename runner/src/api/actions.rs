//! Retrying, skipping, cancelling and purging jobs.

use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    access::{InQueue, InTenant},
    error::{ApiError, Result},
    jobs::{JobPath, locate, missing},
    views,
};
use crate::{
    model::{JobId, State},
    store::{
        self, Action, ActionOutcome, Condition, Queue,
        dead_letters::{self, Order},
    },
};

#[derive(Deserialize, JsonSchema)]
pub struct ActionPath {
    action: Action,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    state: Option<State>,
    key: Option<String>,
    /// The id of an error group.
    error: Option<String>,
    /// Of dead or blocked jobs, only this many, the oldest.
    limit: Option<usize>,
    /// Of dead or blocked jobs, only those from before this time, such as the `as_of` of a count.
    #[schemars(with = "Option<String>")]
    before: Option<Timestamp>,
}

/// The job as the caller saw it. If it has changed since, nothing is done.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Seen {
    state: Option<State>,
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
}

pub async fn on_one(
    InTenant(tenant): InTenant,
    Path(JobPath { id }): Path<JobPath>,
    Path(ActionPath { action }): Path<ActionPath>,
    Query(Seen { state, since }): Query<Seen>,
) -> Result<Json<views::Acted>> {
    let (queue, _) = locate(&tenant, id).await?;
    let since_ms = since.map(unix_ms).map_or(Condition::ANY.since_ms, |ms| ms..=ms);
    let status = act(&queue, action, id, Condition { state, since_ms }).await?;
    Ok(Json(views::Acted { id, status }))
}

pub async fn on_many(
    target: InQueue,
    Path(ActionPath { action }): Path<ActionPath>,
    Query(selection): Query<Selection>,
) -> Result<Json<views::Count>> {
    let (tenant, queue) = (target.0.clone(), target.existing().await?);
    let Selection { state, key, error, limit, before } = selection;
    let (most, before_ms) = (limit.unwrap_or(usize::MAX), before.map(unix_ms));
    let count = match (state, key, error) {
        (Some(state), None, None) if !action.states().contains(&state) => {
            return Err(ApiError::invalid(format!("{}, not {state} ones", scope(action))));
        }
        (
            None | Some(State::Waiting | State::Running | State::Done | State::Cancelled),
            _,
            None,
        ) if limit.is_some() || before.is_some() => {
            let message = "`limit` and `before` go with `state=dead`, `state=blocked` or `error`";
            return Err(ApiError::invalid(message));
        }
        (Some(state), None, None) => {
            store::operate::on_all(&queue, action, state, before_ms, most).await?
        }
        (None, Some(key), None) => {
            let _turn = tenant.scanning.lock().await;
            let jobs = store::search::for_action(&queue, &key, action).await?;
            if jobs.is_empty() {
                let scope = match action {
                    Action::Purge => "purge by key takes waiting and dead jobs",
                    _ => scope(action),
                };
                let queue = queue.name();
                return Err(ApiError::not_found(format!(
                    "{scope}, and none in {queue} has the key {key:?}"
                )));
            }
            for &(id, state) in &jobs {
                // A cancel also reaches a job that has started since it was found.
                let state = Some(state).filter(|_| action != Action::Cancel);
                act(&queue, action, id, Condition { state, ..Condition::ANY }).await?;
            }
            jobs.len() as u64
        }
        (None | Some(State::Dead), None, Some(group)) if action.states().contains(&State::Dead) => {
            let _turn = tenant.scanning.lock().await;
            let ids = dead_letters::ids_in(&queue, &group, Order::OldestFirst, usize::MAX).await?;
            if ids.is_empty() {
                let queue = queue.name();
                return Err(ApiError::not_found(format!("{queue} has no error group {group:?}")));
            }
            store::operate::on_each(
                &queue,
                action,
                &ids,
                &Condition::in_state(State::Dead, before_ms),
                most,
            )
            .await?
        }
        _ => {
            return Err(ApiError::invalid(
                "give one of `state`, `key` and, for dead jobs, `error`",
            ));
        }
    };
    Ok(Json(views::Count { count }))
}

async fn act(
    queue: &Queue,
    action: Action,
    id: JobId,
    condition: Condition,
) -> Result<ActionOutcome> {
    let state = match store::operate::on_job(queue, action, id, condition).await? {
        ActionOutcome::Waiting => "is waiting",
        ActionOutcome::Running => "is running",
        ActionOutcome::Dead => "is dead",
        ActionOutcome::Finished => "has finished",
        ActionOutcome::Blocked => "is blocked",
        ActionOutcome::Committed => {
            let message = format!(
                "job {id} has committed already and waits to apply its Redis writes, so nothing was done"
            );
            return Err(ApiError::new(StatusCode::CONFLICT, message));
        }
        ActionOutcome::Changed => {
            let message = format!("job {id} has changed meanwhile, so nothing was done");
            return Err(ApiError::new(StatusCode::CONFLICT, message));
        }
        ActionOutcome::Missing => return Err(missing(id)),
        success => return Ok(success),
    };
    Err(ApiError::new(StatusCode::CONFLICT, format!("job {id} {state}: {}", scope(action))))
}

fn unix_ms(time: Timestamp) -> u64 {
    time.as_millisecond().try_into().unwrap_or(0)
}

fn scope(action: Action) -> &'static str {
    match action {
        Action::Retry => "retry takes dead jobs and blocked ones",
        Action::Skip => "skip takes blocked jobs",
        Action::Cancel => "cancel takes waiting and running jobs",
        Action::Purge => "purge takes waiting, dead, blocked, done and cancelled jobs",
    }
}
