//! Keeps this runner on the list of those that are alive, and raises the layout when it can.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use redis::RedisResult;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    store::{Fleet, LAYOUT, Runner},
    worker::Worker,
};

const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Heartbeat {
    fleet: Arc<Fleet>,
    task: AbortOnDropHandle<()>,
}

struct Subject {
    fleet: Arc<Fleet>,
    worker: Arc<Worker>,
    draining: CancellationToken,
    started_at: Timestamp,
}

impl Heartbeat {
    /// Returns after the first beat, so that others count this runner as alive before it serves.
    pub async fn start(
        fleet: Arc<Fleet>,
        worker: Arc<Worker>,
        draining: CancellationToken,
    ) -> RedisResult<Self> {
        let subject =
            Subject { fleet: fleet.clone(), worker, draining, started_at: Timestamp::now() };
        // Clears away killed runners, or a list that nobody reads would grow with each restart.
        fleet.runners().await?;
        subject.beat().await?;
        Ok(Self { fleet, task: AbortOnDropHandle::new(tokio::spawn(subject.keep_beating())) })
    }

    pub async fn stop(self) {
        drop(self.task);
        let _ = timeout(FAREWELL, self.fleet.remove(&self.fleet.id)).await;
    }
}

impl Subject {
    async fn keep_beating(self) {
        let mut layout = self.fleet.layout();
        loop {
            sleep(Fleet::HEARTBEAT).await;
            // An outage is logged where it is detected.
            let _ = self.beat().await;
            if layout.has_changed().unwrap_or(false) {
                match *layout.borrow_and_update() {
                    layout @ ..=LAYOUT => {
                        tracing::info!(layout, "no older runner is left; the layout is raised")
                    }
                    layout => tracing::error!(
                        layout,
                        "a newer duly has raised the layout: upgrade this runner"
                    ),
                }
            }
        }
    }

    async fn beat(&self) -> RedisResult<()> {
        let (running, concurrency) = self.worker.load();
        let runner = Runner {
            id: self.fleet.id.clone(),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            layout: LAYOUT,
            started_at: self.started_at,
            seen_at: self.started_at,
            running,
            concurrency,
            draining: self.draining.is_cancelled(),
        };
        self.fleet.announce(runner).await?;
        self.fleet.raise_layout().await.map(drop)
    }
}
