//! Retrying, cancelling and purging jobs.

use axum::{
    Json,
    extract::{Path, Query},
    http::StatusCode,
};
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
    store::{Action, Queue, Response},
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
    /// Of dead letters, only this many, the oldest: those that were counted.
    limit: Option<usize>,
}

pub async fn on_one(
    InTenant(tenant): InTenant,
    Path(JobPath { id }): Path<JobPath>,
    Path(ActionPath { action }): Path<ActionPath>,
) -> Result<Json<views::Acted>> {
    let (queue, _) = locate(&tenant, id).await?;
    Ok(Json(views::Acted { id, status: act(&queue, action, id).await? }))
}

pub async fn on_many(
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
