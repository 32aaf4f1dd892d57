//! The HTTP API and the dashboard. `routes.rs` lists the routes.

mod access;
mod actions;
mod dashboard;
mod enqueue;
mod error;
mod handlers;
mod health;
mod history;
mod jobs;
mod metrics;
mod openapi;
mod queues;
mod routes;
mod settings;
mod tenants;
pub mod views;

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    middleware,
};
use tokio_util::sync::CancellationToken;

use self::error::{ApiError, Result};
use crate::{
    config::Secret,
    deploy::Deployer,
    model::ImportError,
    redis::Redis,
    store::{Fleet, Registry},
    tenant::Tenants,
    worker::Worker,
};

const SMALL_BODY: u64 = 1 << 20;

pub struct Api {
    pub admin_token: Secret,
    pub redis: Arc<Redis>,
    pub registry: Arc<Registry>,
    pub fleet: Arc<Fleet>,
    pub worker: Arc<Worker>,
    pub tenants: Arc<Tenants>,
    pub deployer: Deployer,
    /// The runner has stopped claiming.
    pub draining: CancellationToken,
    /// Its attempts have ended, and the API is next.
    pub closing: CancellationToken,
}

pub fn router(api: Api) -> Router {
    Router::from(routes::all())
        .merge(dashboard::router())
        .layer(middleware::map_response(error::as_json))
        .layer(middleware::map_response(dashboard::confine))
        .with_state(Arc::new(api))
}

/// The OpenAPI document, made from the same table as the router.
pub fn document() -> aide::openapi::OpenApi {
    openapi::document(routes::all)
}

async fn read_small(body: Body) -> Result<Bytes> {
    let too_large = || ImportError::invalid(format!("this request is at most {SMALL_BODY} bytes"));
    read_body(body, SMALL_BODY, too_large).await
}

/// Reads a request's body. One that declares more than `limit` bytes is refused unread.
async fn read_body(body: Body, limit: u64, too_large: impl Fn() -> ImportError) -> Result<Bytes> {
    if body.size_hint().lower() > limit {
        return Err(too_large().into());
    }
    axum::body::to_bytes(body, limit as usize).await.map_err(|error| {
        match error.into_inner().downcast::<http_body_util::LengthLimitError>() {
            Ok(_) => too_large().into(),
            Err(error) => ApiError::invalid(format!("cannot read the request: {error}")),
        }
    })
}
