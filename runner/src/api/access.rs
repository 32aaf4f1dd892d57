//! Authentication and authorisation. A route reaches a tenant only through these extractors.

use std::sync::Arc;

use aide::OperationInput;
use axum::{
    extract::{FromRequestParts, OptionalFromRequestParts, RawPathParams},
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use subtle::ConstantTimeEq;

use super::{
    Api,
    error::{ApiError, Result},
};
use crate::{
    model::Name,
    store::{self, NoSuchQueue, Queue, Scope, Token},
    tenant::Tenant,
};

/// The token scopes that may use a route. A route without this extension refuses every scoped token.
#[derive(Clone, Copy)]
pub struct OpenTo(pub &'static [Scope]);

/// The caller has the admin token.
pub struct Admin;

/// The tenant in the path, and the caller's token unless it is the admin's.
pub struct Caller(pub Arc<Tenant>, pub Option<Token>);

/// The tenant in the path.
pub struct InTenant(pub Arc<Tenant>);

/// The tenant and the queue in the path.
pub struct InQueue(pub Arc<Tenant>, pub Queue);

impl OperationInput for Admin {}
impl OperationInput for Caller {}
impl OperationInput for InTenant {}
impl OperationInput for InQueue {}

impl FromRequestParts<Arc<Api>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let refused =
            || ApiError::new(StatusCode::UNAUTHORIZED, "this needs the runner's admin token");
        is_admin(parts, api).then_some(Self).ok_or_else(refused)
    }
}

impl OptionalFromRequestParts<Arc<Api>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Option<Self>> {
        Ok(is_admin(parts, api).then_some(Self))
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let name = name_in_path(parts, "tenant").await?;
        let tenant = api.tenants.get(&name);
        if is_admin(parts, api) {
            let missing =
                || format!("there is no tenant {name}: add [tenants.{name}] to duly.toml");
            return Ok(Self(tenant.ok_or_else(|| ApiError::not_found(missing()))?, None));
        }

        // Another tenant's token gets the same answer whether or not this tenant exists.
        let unknown = || {
            let message = "the token is missing, wrong, expired, or another tenant's";
            ApiError::new(StatusCode::UNAUTHORIZED, message)
        };
        let (tenant, secret) = tenant.zip(bearer(parts)).ok_or_else(unknown)?;
        let token = store::tokens::by_secret(&tenant.store, secret).await?.ok_or_else(unknown)?;
        let open_to = parts.extensions.get::<OpenTo>().map_or(&[][..], |open_to| open_to.0);
        match token.scope {
            Some(scope) if !open_to.contains(&scope) => {
                let message = format!("a token with the scope {scope} cannot do this");
                Err(ApiError::new(StatusCode::FORBIDDEN, message))
            }
            _ => Ok(Self(tenant, Some(token))),
        }
    }
}

impl FromRequestParts<Arc<Api>> for InTenant {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        Ok(Self(Caller::from_request_parts(parts, api).await?.0))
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

fn is_admin(parts: &Parts, api: &Api) -> bool {
    bearer(parts)
        .is_some_and(|token| token.as_bytes().ct_eq(api.admin_token.expose().as_bytes()).into())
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
