//! Keeps this runner on the list of those that are alive, and raises the layout when it can.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use redis::RedisResult;
use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::DataDir;
use crate::{
    store::{Fleet, LAYOUT, Runner},
    worker::Worker,
};

const DEREGISTER_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Heartbeat {
    fleet: Arc<Fleet>,
    task: AbortOnDropHandle<()>,
}

struct Reporter {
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
        folder: &DataDir,
    ) -> anyhow::Result<Self> {
        let reporter =
            Reporter { fleet: fleet.clone(), worker, draining, started_at: Timestamp::now() };
        // If this data folder's last runner was killed, remove it now instead of waiting for it to
        // time out.
        let predecessor = folder.replace_runner(&fleet.id)?;
        let is_predecessor = |it: &Runner| Some(&it.id) == predecessor.as_ref() && has_exited(it);
        if let Some(killed) = fleet.runners().await?.into_iter().find(is_predecessor) {
            fleet.remove(&killed.id).await?;
        }
        reporter.beat().await?;
        Ok(Self { fleet, task: AbortOnDropHandle::new(tokio::spawn(reporter.keep_beating())) })
    }

    pub async fn stop(self) {
        drop(self.task);
        let _ = timeout(DEREGISTER_WITHIN, self.fleet.remove(&self.fleet.id)).await;
    }
}

impl Reporter {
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
            host: host(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            layout: LAYOUT,
            started_at: self.started_at,
            seen_at: self.started_at,
            running,
            concurrency,
            draining: self.draining.is_cancelled(),
        };
        self.fleet.heartbeat(runner).await?;
        self.fleet.raise_layout().await.map(drop)
    }
}

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Whether the runner's process is known to be gone. Holding its data folder is no proof, because
/// the folder may be a copy. Our own pid does count, because pids repeat in a container.
fn has_exited(runner: &Runner) -> bool {
    let is_gone = |pid| test_kill_process(pid) == Err(Errno::SRCH);
    runner.host == host()
        && (runner.pid == std::process::id()
            || Pid::from_raw(runner.pid.cast_signed()).is_some_and(is_gone))
}
