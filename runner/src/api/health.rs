//! The liveness and readiness checks, for a supervisor or a load balancer.

use std::{sync::Arc, time::Duration};

use axum::{extract::State, http::StatusCode};
use tokio::time::timeout;

use super::{
    Api,
    error::{ApiError, Result},
};

const READY_WITHIN: Duration = Duration::from_secs(1);

pub async fn alive() -> &'static str {
    "ok\n"
}

pub async fn ready(State(api): State<Arc<Api>>) -> Result<&'static str> {
    let unready = |why: &str| Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why));
    if api.draining.is_cancelled() {
        return unready("the runner is stopping");
    }
    match timeout(READY_WITHIN, api.redis.check()).await {
        Ok(Ok(true)) => Ok("ready\n"),
        Ok(Ok(false)) => unready("no replica of Redis confirms its writes"),
        Ok(Err(error)) if error.code() == Some("LOADING") => unready("Redis is loading its data"),
        // The cause is only logged, because it names servers and this route needs no token.
        _ => unready("Redis is unreachable, or is no primary"),
    }
}
