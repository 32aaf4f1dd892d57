//! The HTTP API. `docs/api.md` lists the routes.

mod access;
mod enqueue;
mod error;
mod handlers;
mod jobs;
mod queues;
mod settings;
mod tenants;
pub mod views;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::{Body, Bytes, HttpBody},
    extract::State,
    http::StatusCode,
    middleware,
    routing::{delete, get, post, put},
};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::{
    access::OpenTo,
    error::{ApiError, Result},
};
use crate::{
    config::Secret,
    deploy::Deployer,
    model::ImportError,
    redis::Redis,
    store::{Registry, Scope},
    tenant::Tenants,
};

const READY_WITHIN: Duration = Duration::from_secs(1);

pub struct Api {
    pub admin_token: Secret,
    pub redis: Arc<Redis>,
    pub registry: Arc<Registry>,
    pub tenants: Arc<Tenants>,
    pub deployer: Deployer,
    /// The runner has stopped claiming.
    pub draining: CancellationToken,
    /// Its attempts have ended, and the API is next.
    pub closing: CancellationToken,
}

pub fn router(api: Api) -> Router {
    let open_to = |scopes| Extension(OpenTo(scopes));
    let enqueue = Router::new()
        .route("/queues/{queue}/jobs", post(enqueue::one))
        .route("/queues/{queue}/bulk", post(enqueue::bulk))
        .layer(open_to(&[Scope::Enqueue]));
    let read = Router::new()
        .route("/status", get(queues::status))
        .route("/queues/{queue}/jobs", get(jobs::list))
        .route("/jobs/{id}", get(jobs::show))
        .layer(open_to(&[Scope::Read]));
    let read_handlers = Router::new()
        .route("/handlers", get(handlers::list))
        .route("/handlers/{queue}/versions", get(handlers::versions))
        .route("/handlers/{queue}/config", get(settings::list))
        .layer(open_to(&[Scope::Read, Scope::Deploy]));
    let deploy = Router::new()
        .route("/handlers/{queue}", put(handlers::deploy).delete(handlers::undeploy))
        .route("/handlers/{queue}/promote", post(handlers::promote))
        .route("/handlers/{queue}/rollback", post(handlers::rollback))
        .route("/handlers/{queue}/config/{key}", put(settings::set).delete(settings::unset))
        .layer(open_to(&[Scope::Deploy]));
    let operate = Router::new()
        .route("/queues/{queue}/pause", post(queues::pause))
        .route("/queues/{queue}/resume", post(queues::resume))
        .route("/queues/{queue}/jobs/{action}", post(jobs::act_on_many))
        .route("/jobs/{id}/{action}", post(jobs::act_on_one));
    let admin = Router::new()
        .route("/", delete(tenants::purge))
        .route("/tokens", get(tenants::tokens).post(tenants::create_token))
        .route("/tokens/{id}", delete(tenants::revoke_token));
    let tenant =
        [read, read_handlers, deploy, operate, admin].into_iter().fold(enqueue, Router::merge);

    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/v1/status", get(tenants::status))
        .nest("/v1/tenants/{tenant}", tenant)
        .layer(middleware::map_response(error::as_json))
        .with_state(Arc::new(api))
}

async fn ready(State(api): State<Arc<Api>>) -> Result<&'static str> {
    let unready = |why: &str| Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why));
    if api.draining.is_cancelled() {
        return unready("the runner is stopping");
    }
    match timeout(READY_WITHIN, api.redis.control.ping()).await {
        Ok(Ok(())) => Ok("ready\n"),
        _ => unready("Redis is unreachable"),
    }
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
