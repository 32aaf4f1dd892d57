//! What a queue's loops and attempts share.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::{model::Name, sandbox::Backend, store::Queue, tenant::Tenant};

pub(super) struct QueueContext {
    pub tenant: Arc<Tenant>,
    pub queue: Arc<Queue>,
    pub backend: Arc<dyn Backend>,
    /// Cancelled when the runner stops, or stops serving this tenant.
    pub stop: CancellationToken,
}

impl QueueContext {
    /// The tenant's and the queue's, for the log.
    pub fn names(&self) -> (&Name, &Name) {
        (&self.tenant.name, self.queue.name())
    }
}
