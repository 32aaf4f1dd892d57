//! Every failure is answered as `{"error": "the cause and the fix"}`.

use std::fmt::Display;

use axum::{
    Json,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use redis::RedisError;

use super::views::Problem;
use crate::{
    deploy::DeployError,
    model::{ErrorKind, HostError},
    redis::{is_at_client_limit, is_outage},
    store::{EnqueueError, NoSuchQueue},
};

pub type Result<T> = std::result::Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// Says which part of a request the error is about.
    pub fn about(self, part: impl Display) -> Self {
        Self { message: format!("{part}: {}", self.message), ..self }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(Problem { error: self.message, id: None })).into_response()
    }
}

impl aide::OperationOutput for ApiError {
    type Inner = Problem;
}

impl From<RedisError> for ApiError {
    fn from(error: RedisError) -> Self {
        if error.code() == Some("OOM") {
            let message =
                "Redis is full, so nothing was stored: raise its maxmemory, or purge jobs";
            Self::new(StatusCode::INSUFFICIENT_STORAGE, message)
        } else if error.code() == Some("NOREPLICAS") {
            let message = "Redis lacks the replicas that `min-replicas-to-write` demands, so nothing was stored";
            Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
        } else if is_at_client_limit(&error) {
            let message = "Redis has all the clients that it allows: raise its `maxclients`";
            Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
        } else if is_outage(&error) {
            let message =
                format!("Redis did not answer, so this may or may not have been done: {error}");
            Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
        } else {
            Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("Redis: {error}"))
        }
    }
}

impl From<HostError> for ApiError {
    fn from(error: HostError) -> Self {
        match error.kind {
            ErrorKind::Limit => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            _ => Self::invalid(error),
        }
    }
}

impl From<NoSuchQueue> for ApiError {
    fn from(error: NoSuchQueue) -> Self {
        Self::not_found(error)
    }
}

impl From<EnqueueError> for ApiError {
    fn from(error: EnqueueError) -> Self {
        match error {
            EnqueueError::NoSuchQueue(error) => error.into(),
            EnqueueError::Full(error) => Self::new(StatusCode::TOO_MANY_REQUESTS, error),
            EnqueueError::Redis(error) => error.into(),
        }
    }
}

impl From<DeployError> for ApiError {
    fn from(error: DeployError) -> Self {
        match error {
            DeployError::Redis(error) => error.into(),
            DeployError::Refused(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
        }
    }
}

/// Gives axum's own refusals, such as an unknown route or a malformed query, the same shape.
pub async fn as_json(response: Response) -> Response {
    let status = response.status();
    let is_json =
        response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !status.is_client_error() {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), 1 << 16).await.unwrap_or_default();
    match String::from_utf8_lossy(&text) {
        text if text.is_empty() => ApiError::new(status, status),
        text => ApiError::new(status, text),
    }
    .into_response()
}
