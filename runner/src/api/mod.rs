//! The HTTP API and the dashboard. `routes.rs` lists the routes.

mod access;
mod actions;
mod body;
mod charts;
mod dashboard;
mod enqueue;
mod error;
mod handlers;
mod health;
mod jobs;
mod metrics;
mod openapi;
mod queues;
mod routes;
mod server;
mod settings;
mod spool;
mod tenants;
pub mod views;

use std::sync::Arc;

use axum::{Router, middleware};
use tokio_util::sync::CancellationToken;

use self::body::read_small;
pub use self::{server::serve, spool::Spool};
use crate::{
    config::Secret,
    deploy::Deployer,
    redis::Redis,
    store::{Fleet, Registry},
    tenant::Tenants,
    worker::Worker,
};

/// The state that all routes share.
pub struct Api {
    pub admin_token: Secret,
    pub redis: Arc<Redis>,
    pub registry: Arc<Registry>,
    pub fleet: Arc<Fleet>,
    pub worker: Arc<Worker>,
    pub tenants: Arc<Tenants>,
    pub deployer: Deployer,
    pub spool: Spool,
    /// Cancelled when the runner stops claiming.
    pub draining: CancellationToken,
    /// Cancelled when the runner's attempts have ended, to shut the API down.
    pub closing: CancellationToken,
}

pub fn router(api: Api) -> Router {
    Router::from(routes::all())
        .merge(dashboard::router())
        .layer(middleware::map_response(error::as_json))
        .layer(middleware::map_response(dashboard::add_security_headers))
        .with_state(Arc::new(api))
}

/// The OpenAPI document, made from the same table as the router.
pub fn document() -> aide::openapi::OpenApi {
    openapi::document(routes::all)
}
