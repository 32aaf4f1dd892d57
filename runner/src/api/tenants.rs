//! Tokens, and tenants and runners as a whole.

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::{Path, State},
    http::StatusCode,
};
use jiff::Timestamp;

use super::{
    Api,
    access::{Admin, Caller, InTenant},
    error::{ApiError, Result},
    read_small, views,
};
use crate::{model::Name, store};

pub async fn list(_: Admin, State(api): State<Arc<Api>>) -> Json<views::Tenants> {
    Json(views::Tenants { tenants: api.tenants.all().iter().map(|it| it.name.clone()).collect() })
}

pub async fn runners(_: Admin, State(api): State<Arc<Api>>) -> Result<Json<views::Runners>> {
    Ok(Json(views::Runners { runners: api.fleet.runners().await? }))
}

pub async fn whoami(Caller(tenant, token): Caller) -> Json<views::Caller> {
    let (admin, scope) = (token.is_none(), token.and_then(|token| token.scope));
    Json(views::Caller { tenant: tenant.name.clone(), admin, scope })
}

pub async fn purge(
    _: Admin,
    State(api): State<Arc<Api>>,
    Path(name): Path<Name>,
) -> Result<Json<views::Count>> {
    let still_served = |by: &dyn std::fmt::Display| {
        let message = format!(
            "tenant {name} is still served, by {by}: take it out of duly.toml on every runner, and \
             send SIGHUP"
        );
        ApiError::new(StatusCode::CONFLICT, message)
    };
    if api.tenants.get(&name).is_some() {
        return Err(still_served(&"this runner"));
    }
    let store = api.registry.find(&name).await?;
    let store =
        store.ok_or_else(|| ApiError::not_found(format!("there never was a tenant {name}")))?;
    let (registered, runners) =
        tokio::try_join!(store::registrations::all(&store), api.fleet.runners())?;
    if let Some(runner) = runners.iter().find(|runner| registered.contains_key(&runner.id)) {
        return Err(still_served(runner));
    }
    // An older runner does not say which tenants it serves.
    if let Some(needs_upgrade) = api.fleet.needs_upgrade("purging a tenant").await? {
        return Err(ApiError::new(StatusCode::CONFLICT, needs_upgrade));
    }
    if !api.fleet.is_complete() {
        let message = "Redis has just come back, and not every runner has been heard: try again";
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    Ok(Json(views::Count { count: api.registry.purge(&name, &store).await? }))
}

pub async fn create_token(
    _: Admin,
    InTenant(tenant): InTenant,
    body: Body,
) -> Result<(StatusCode, Json<views::Issued>)> {
    let views::NewToken { name, scope, expires_in } =
        serde_json::from_slice(&read_small(body).await?).map_err(ApiError::invalid)?;
    let expires_at = expires_in
        .map(|span| Timestamp::now().checked_add(span.0))
        .transpose()
        .map_err(ApiError::invalid)?;
    let (token, details) = store::tokens::create(&tenant.store, name, scope, expires_at).await?;
    Ok((StatusCode::CREATED, Json(views::Issued { token, tenant: tenant.name.clone(), details })))
}

pub async fn tokens(_: Admin, InTenant(tenant): InTenant) -> Result<Json<views::Tokens>> {
    Ok(Json(views::Tokens { tokens: store::tokens::list(&tenant.store).await? }))
}

pub async fn revoke_token(
    _: Admin,
    InTenant(tenant): InTenant,
    Path((_, id)): Path<(String, String)>,
) -> Result<Json<views::Count>> {
    match store::tokens::revoke(&tenant.store, &id).await? {
        true => Ok(Json(views::Count { count: 1 })),
        false => {
            Err(ApiError::not_found(format!("tenant {} has no token with that id", tenant.name)))
        }
    }
}
