//! Reads a request's body, enforcing a maximum size and a minimum speed.

use std::time::Duration;

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::error::{ApiError, Result};
use crate::model::HostError;

const SMALL_BODY: u64 = 1 << 20;
/// The longest pause, and the furthest that a sender may fall behind `SLOWEST`.
const GRACE_PERIOD: Duration = Duration::from_secs(15);
/// The minimum speed of a body, in bytes a second.
const SLOWEST: f64 = 500.0;

/// A body as it arrives.
pub struct Incoming {
    body: Body,
    /// How many more bytes the body may have before it is too large.
    remaining: u64,
    too_large: HostError,
    deadline: Instant,
}

impl Incoming {
    /// A body that declares more than `limit` bytes is refused without being read.
    pub fn new(body: Body, limit: u64, too_large: HostError) -> Result<Self> {
        if body.size_hint().lower() > limit {
            return Err(too_large.into());
        }
        Ok(Self { body, remaining: limit, too_large, deadline: Instant::now() + GRACE_PERIOD })
    }

    /// The next bytes, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let Ok(frame) = timeout_at(self.deadline, self.body.frame()).await else {
            let message = format!(
                "the request's body stalled, or came at under {SLOWEST} bytes a second, \
                 so nothing was done"
            );
            return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        let unreadable = |error| ApiError::invalid(format!("cannot read the request: {error}"));
        let Some(frame) = frame.transpose().map_err(unreadable)? else { return Ok(None) };
        let bytes = frame.into_data().unwrap_or_default();
        self.remaining =
            self.remaining.checked_sub(bytes.len() as u64).ok_or_else(|| self.too_large.clone())?;
        let earned = Duration::from_secs_f64(bytes.len() as f64 / SLOWEST);
        self.deadline = (self.deadline + earned).min(Instant::now() + GRACE_PERIOD);
        Ok(Some(bytes))
    }
}

/// Reads a small body, such as a setting or a new token. Larger bodies go through the [`super::Spool`].
pub async fn read_small(body: Body) -> Result<Bytes> {
    let too_large = HostError::invalid(format!("this request is at most {SMALL_BODY} bytes"));
    let (mut incoming, mut whole) = (Incoming::new(body, SMALL_BODY, too_large)?, Vec::new());
    while let Some(bytes) = incoming.next().await? {
        whole.extend_from_slice(&bytes);
    }
    Ok(whole.into())
}
