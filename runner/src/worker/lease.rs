//! A claimed batch's lease, renewed for as long as anything holds it.

use std::{
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::backoff::Backoff;
use crate::{
    model::{Fence, JobId, Nonce},
    store::{self, Batch, Queue},
};

/// Renewals also bring the news of a cancel, so they are frequent even under a long lease.
const LONGEST_TICK: Duration = Duration::from_millis(500);

/// The runner's right to a batch's jobs. If the last holder drops it with a job unacked, it runs out,
/// and that job is in doubt.
pub(super) struct Lease {
    /// Its name in Redis.
    pub token: Nonce,
    pub fence: Fence,
    /// The time of the claim: by Redis's clock, and by this machine's monotonic and wall clocks.
    pub claimed_redis_ms: u64,
    pub claimed_instant: Instant,
    pub claimed_wall: SystemTime,
    unacked: AtomicUsize,
    /// The jobs that were still owned and not cancelled at the last renewal.
    live: watch::Sender<Option<Vec<JobId>>>,
}

impl Lease {
    pub fn new(token: Nonce, batch: &Batch) -> Self {
        Self {
            token,
            fence: batch.fence,
            claimed_redis_ms: batch.now_ms,
            claimed_instant: batch.answered,
            claimed_wall: SystemTime::now(),
            unacked: AtomicUsize::new(batch.jobs.len()),
            live: watch::Sender::new(None),
        }
    }

    /// Counts one job as acked, and says whether it was the last.
    pub fn ack(&self) -> bool {
        self.unacked.fetch_sub(1, Relaxed) == 1
    }

    /// Returns when the job has been cancelled, or has a new owner.
    pub async fn revoked(&self, id: JobId) {
        let mut live = self.live.subscribe();
        let _ = live.wait_for(|live| live.as_ref().is_some_and(|live| !live.contains(&id))).await;
    }
}

/// One queue's leases on this runner.
#[derive(Default)]
pub(super) struct Leases {
    held: Mutex<Vec<Weak<Lease>>>,
    added: Notify,
}

impl Leases {
    /// Renews the lease until it is dropped.
    pub fn keep_renewed(&self, lease: Lease) -> Arc<Lease> {
        let lease = Arc::new(lease);
        self.held.lock().unwrap().push(Arc::downgrade(&lease));
        self.added.notify_one();
        lease
    }

    /// Renews for ever.
    pub async fn renew(&self, queue: &Queue, length: Duration) {
        let tick = (length / 4).min(LONGEST_TICK);
        loop {
            if self.held.lock().unwrap().is_empty() {
                self.added.notified().await;
            }
            sleep(tick).await;
            let mut backoff = Backoff::default();
            while self.renew_once(queue, length).await.is_err() {
                backoff.wait().await;
            }
        }
    }

    async fn renew_once(&self, queue: &Queue, length: Duration) -> redis::RedisResult<()> {
        let leases: Vec<_> = {
            let mut held = self.held.lock().unwrap();
            held.retain(|lease| lease.strong_count() > 0);
            held.iter().filter_map(Weak::upgrade).collect()
        };
        if !leases.is_empty() {
            let tokens: Vec<_> = leases.iter().map(|lease| lease.token).collect();
            for (lease, live) in
                leases.iter().zip(store::claim::renew(queue, &tokens, length).await?)
            {
                lease.live.send_replace(Some(live));
            }
        }
        Ok(())
    }
}
