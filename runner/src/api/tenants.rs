//! The admin's routes: tokens, and tenants as a whole.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{
    Api,
    access::{Admin, InTenant},
    error::{ApiError, Result},
    queues, views,
};
use crate::model::Name;

const STATUSES_AT_ONCE: usize = 16;

pub async fn status(_: Admin, State(api): State<Arc<Api>>) -> Result<Json<views::Statuses>> {
    let statuses =
        stream::iter(api.tenants.all()).map(queues::of_tenant).buffered(STATUSES_AT_ONCE);
    Ok(Json(views::Statuses { tenants: statuses.try_collect().await? }))
}

pub async fn purge(
    _: Admin,
    State(api): State<Arc<Api>>,
    Path(name): Path<Name>,
) -> Result<Json<views::Count>> {
    if api.tenants.get(&name).is_some() {
        let message = format!(
            "tenant {name} is still served: take it out of duly.toml on every runner, and send SIGHUP"
        );
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    let count = api.registry.purge(&name).await?;
    Ok(Json(views::Count {
        count: count
            .ok_or_else(|| ApiError::not_found(format!("there never was a tenant {name}")))?,
    }))
}

pub async fn create_token(
    _: Admin,
    InTenant(tenant): InTenant,
    body: bytes::Bytes,
) -> Result<(StatusCode, Json<views::Issued>)> {
    let views::NewToken { name, scope, expires_in } =
        serde_json::from_slice(&body).map_err(ApiError::invalid)?;
    let expires_at = expires_in
        .map(|span| Timestamp::now().checked_add(span.0))
        .transpose()
        .map_err(ApiError::invalid)?;
    let (token, details) = tenant.store.create_token(name, scope, expires_at).await?;
    Ok((StatusCode::CREATED, Json(views::Issued { token, tenant: tenant.name.clone(), details })))
}

pub async fn tokens(_: Admin, InTenant(tenant): InTenant) -> Result<Json<views::Tokens>> {
    Ok(Json(views::Tokens { tokens: tenant.store.tokens().await? }))
}

pub async fn revoke_token(
    _: Admin,
    InTenant(tenant): InTenant,
    Path((_, id)): Path<(String, String)>,
) -> Result<Json<views::Count>> {
    match tenant.store.revoke_token(&id).await? {
        true => Ok(Json(views::Count { count: 1 })),
        false => {
            Err(ApiError::not_found(format!("tenant {} has no token with that id", tenant.name)))
        }
    }
}
