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
    /// When the last renewal was sent, and the jobs that it found to be still owned and not cancelled.
    live: watch::Sender<(Instant, Vec<JobId>)>,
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
            live: watch::Sender::new((batch.answered, Vec::new())),
        }
    }

    /// Counts one more job, before the ack that hands over to it.
    pub fn add_job(&self) {
        self.unacked.fetch_add(1, Relaxed);
    }

    /// Redis's clock, as far as this machine can tell.
    pub fn redis_now_ms(&self) -> u64 {
        self.claimed_redis_ms + self.claimed_instant.elapsed().as_millis() as u64
    }

    /// Counts one job as acked, and says whether it was the last.
    pub fn ack(&self) -> bool {
        self.unacked.fetch_sub(1, Relaxed) == 1
    }

    /// Returns when nothing holds the lease any more.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let mut live = self.live.subscribe();
        async move { while live.changed().await.is_ok() {} }
    }

    /// Returns when a job that has been running `since` that time is cancelled, or has a new owner.
    pub async fn revoked(&self, id: JobId, since: Instant) {
        let mut live = self.live.subscribe();
        let _ = live.wait_for(|(asked, live)| *asked > since && !live.contains(&id)).await;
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
            let asked = Instant::now();
            let tokens: Vec<_> = leases.iter().map(|lease| lease.token).collect();
            for (lease, live) in
                leases.iter().zip(store::claim::renew(queue, &tokens, length).await?)
            {
                lease.live.send_replace((asked, live));
            }
        }
        Ok(())
    }
}
