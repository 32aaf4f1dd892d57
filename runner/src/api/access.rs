//! Who is asking, and about what. A route reaches a tenant only through these extractors.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use subtle::ConstantTimeEq;

use super::{
    Api,
    error::{ApiError, Result},
};
use crate::{
    model::Name,
    store::{NoSuchQueue, Queue},
    tenant::Tenant,
};

/// The tenant in the path.
pub struct InTenant(pub Arc<Tenant>);

/// The tenant and the queue in the path.
pub struct InQueue(pub Arc<Tenant>, pub Queue);

impl FromRequestParts<Arc<Api>> for InTenant {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let token = bearer(parts).unwrap_or_default();
        if !bool::from(token.as_bytes().ct_eq(api.admin_token.expose().as_bytes())) {
            let message = "the token is missing or wrong: send `Authorization: Bearer TOKEN`";
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
        }
        let name = name_in_path(parts, "tenant").await?;
        let tenant = api.tenants.get(&name).ok_or_else(|| {
            ApiError::not_found(format!(
                "there is no tenant {name}: add [tenants.{name}] to duly.toml"
            ))
        })?;
        Ok(Self(tenant))
    }
}

impl FromRequestParts<Arc<Api>> for InQueue {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let InTenant(tenant) = InTenant::from_request_parts(parts, api).await?;
        let queue = tenant.store.queue(&name_in_path(parts, "queue").await?);
        Ok(Self(tenant, queue))
    }
}

impl InQueue {
    /// The queue, if it has or has had a handler. A mistyped name must not look like an empty queue.
    pub async fn existing(self) -> Result<Queue> {
        let Self(tenant, queue) = self;
        let catalog = tenant.store.catalog().await?;
        if !catalog.contains_key(queue.name()) {
            return Err(NoSuchQueue::new(queue.name(), &catalog).into());
        }
        Ok(queue)
    }
}

fn bearer(parts: &Parts) -> Option<&str> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

async fn name_in_path(parts: &mut Parts, which: &str) -> Result<Name> {
    let params = RawPathParams::from_request_parts(parts, &()).await.map_err(ApiError::invalid)?;
    let (_, name) = params.iter().find(|(key, _)| *key == which).unwrap_or_default();
    name.parse().map_err(ApiError::invalid)
}
