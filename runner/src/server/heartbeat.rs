//! Keeps this runner on the list of those that are alive.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    store::{Fleet, Runner},
    worker::Worker,
};

const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Heartbeat {
    fleet: Arc<Fleet>,
    id: String,
    task: AbortOnDropHandle<()>,
}

impl Heartbeat {
    pub fn start(fleet: Arc<Fleet>, worker: Arc<Worker>, draining: CancellationToken) -> Self {
        let id = hex::encode(rand::random::<[u8; 6]>());
        let task = tokio::spawn(beat(fleet.clone(), id.clone(), worker, draining));
        Self { fleet, id, task: AbortOnDropHandle::new(task) }
    }

    pub async fn stop(self) {
        drop(self.task);
        let _ = timeout(FAREWELL, self.fleet.remove(&self.id)).await;
    }
}

async fn beat(fleet: Arc<Fleet>, id: String, worker: Arc<Worker>, draining: CancellationToken) {
    let started_at = Timestamp::now();
    // Clears away killed runners, or a list that nobody reads would grow with each restart.
    let _ = fleet.runners().await;
    loop {
        let (running, concurrency) = worker.load();
        let runner = Runner {
            id: id.clone(),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at,
            seen_at: started_at,
            running,
            concurrency,
            draining: draining.is_cancelled(),
        };
        // An outage is logged where it is detected.
        let _ = fleet.announce(runner).await;
        sleep(Fleet::HEARTBEAT).await;
    }
}
