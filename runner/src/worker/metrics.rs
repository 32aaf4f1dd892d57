//! Counts this runner's attempts, for Prometheus and for the fleet's charts.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, Registry, histogram_opts, opts,
    proto::MetricFamily,
};
use tokio::{sync::Notify, time::sleep};

use crate::{
    model::{Charge, Name, Next},
    sources::table::DueRows,
    store::{self, Activity, Queue, Range, RedisSource},
};

/// In seconds.
const BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 3600.0];

pub struct Metrics {
    registry: Registry,
    attempts: IntCounterVec,
    run_time: HistogramVec,
    lateness: HistogramVec,
}

impl Metrics {
    pub(super) fn new() -> prometheus::Result<Self> {
        let histogram = |name: &str, help: &str| {
            HistogramVec::new(histogram_opts!(name, help, BUCKETS.into()), &["tenant", "queue"])
        };
        let attempts = opts!("duly_attempts_total", "Attempts that ended on this runner.");
        let metrics = Self {
            registry: Registry::new(),
            attempts: IntCounterVec::new(attempts, &["tenant", "queue", "outcome"])?,
            run_time: histogram("duly_run_seconds", "From an attempt's start to its outcome.")?,
            lateness: histogram("duly_lateness_seconds", "From due time to an attempt's start.")?,
        };
        metrics.registry.register(Box::new(metrics.attempts.clone()))?;
        metrics.registry.register(Box::new(metrics.run_time.clone()))?;
        metrics.registry.register(Box::new(metrics.lateness.clone()))?;
        Ok(metrics)
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }

    pub(super) fn of_queue(&self, tenant: &Name, queue: &Name) -> QueueMetrics {
        let (tenant, queue) = (&**tenant, &**queue);
        let attempts = |outcome| self.attempts.with_label_values(&[tenant, queue, outcome]);
        QueueMetrics {
            done: attempts("done"),
            failed: attempts("failed"),
            dead: attempts("dead"),
            deferred: attempts("deferred"),
            run_time: self.run_time.with_label_values(&[tenant, queue]),
            lateness: self.lateness.with_label_values(&[tenant, queue]),
            unreported: Mutex::default(),
            recorded: Notify::new(),
            died: Notify::new(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// Unknown for a job in doubt, and for one whose due time is no real time.
    pub late: Option<Duration>,
    pub took: Duration,
}

pub(super) struct QueueMetrics {
    done: IntCounter,
    failed: IntCounter,
    dead: IntCounter,
    deferred: IntCounter,
    run_time: Histogram,
    lateness: Histogram,
    unreported: Mutex<Activity>,
    recorded: Notify,
    /// Notified whenever a job has become a dead letter.
    pub died: Notify,
}

impl QueueMetrics {
    /// `next` is what follows the attempt, unless the job is done.
    pub fn record(&self, next: Option<Next>, Timing { late, took }: Timing) {
        let (outcome, done, failed) = match next {
            None => (&self.done, 1, 0),
            Some(Next::Dead) => {
                self.died.notify_one();
                (&self.dead, 0, 1)
            }
            Some(Next::Requeue { charge: Charge::Attempt | Charge::Canary, .. }) => {
                (&self.failed, 0, 1)
            }
            // Its times would only blur those of the attempt that counts.
            Some(Next::Requeue { .. }) => return self.deferred.inc(),
        };
        outcome.inc();
        self.run_time.observe(took.as_secs_f64());
        late.inspect(|late| self.lateness.observe(late.as_secs_f64()));
        let ms = |duration: Duration| duration.as_secs_f64() * 1000.0;
        let (timed, late_ms) = late.map_or((0, 0.0), |late| (1, ms(late)));
        *self.unreported.lock().unwrap() +=
            Activity { done, failed, run_ms: ms(took), timed, late_ms };
        self.recorded.notify_one();
    }

    /// Reports to the charts for ever, at the end of each step in which the queue changed.
    pub async fn report(&self, queue: &Queue, redis_sources: &[RedisSource], rows: DueRows<'_>) {
        let (watch, step) = (store::claim::watch(queue, redis_sources), Range::Minutes.step_ms());
        let mut due_rows = rows.count().await;
        loop {
            let activity = std::mem::take(&mut *self.unreported.lock().unwrap());
            // A report that fails is only a gap in a chart.
            let reported = store::chart::report(queue, activity, redis_sources, due_rows).await;
            let since = Instant::now();
            if reported.is_ok() {
                tokio::select! {
                    () = watch.changed(None) => {}
                    () = self.recorded.notified() => {}
                    () = rows.changed(due_rows, Duration::from_millis(step)) => {}
                }
            }
            let now_ms = reported.unwrap_or(0) + since.elapsed().as_millis() as u64;
            let step_over = sleep(Duration::from_millis(step - now_ms % step));
            (due_rows, ()) = tokio::join!(rows.count(), step_over);
        }
    }
}
