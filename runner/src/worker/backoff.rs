//! Pauses between tries at a server that is away.

use std::time::Duration;

use redis::RedisError;
use tokio::time::sleep;

use super::context::QueueContext;
use crate::redis::is_outage;

/// The pauses stay short, because after an outage a runner has only half a lease to renew its leases.
#[derive(Default)]
pub(super) struct Backoff {
    tries: u32,
}

impl Backoff {
    pub async fn wait(&mut self) {
        self.tries += 1;
        sleep(Duration::from_millis(10) * self.tries.min(20)).await;
    }

    /// Waits, and logs the first of a run of errors. An outage is logged where it is detected.
    pub async fn after(&mut self, error: &RedisError, context: &QueueContext, doing: &str) {
        if self.tries == 0 && !is_outage(error) {
            let (tenant, queue) = context.names();
            tracing::error!(%tenant, %queue, %error, "cannot {doing}; trying again");
        }
        self.wait().await;
    }
}
