//! Shares the guests' threads by measured time: among tenants by weight, and evenly among each one's queues.
//!
//! tokio would run ready tasks in turn, which favours whoever has the most of them. So attempts wait
//! by queue. A free thread picks the tenant that has had the least time, then that tenant's queue that
//! has had the least, and polls its first attempt.
//! A guest yields at every epoch tick, which bounds how long one poll can be.

use std::{
    cell::Cell,
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_task::Runnable;
use tokio::{runtime::Handle, sync::Semaphore, task::coop};

/// How long a busy thread goes without looking for I/O and timers.
const IO_EVERY: Duration = Duration::from_micros(500);
/// A guest yields only if it runs for long, so a task that runs many short ones yields after this.
const LONGEST_TURN: Duration = Duration::from_millis(1);

thread_local! {
    static TURN_BEGAN: Cell<Instant> = Cell::new(Instant::now());
}

/// Lets other attempts have the thread, if the calling task has held it for long.
pub(super) async fn yield_if_due() {
    if TURN_BEGAN.get().elapsed() > LONGEST_TURN {
        tokio::task::yield_now().await;
    }
}

pub(super) struct Scheduler {
    state: Mutex<State>,
    /// A permit for each idle thread that has been called back to work.
    wake_ups: Semaphore,
}

#[derive(Default)]
struct State {
    /// The queues that have an attempt ready, by id.
    ready: BTreeMap<u64, (Arc<RunQueue>, VecDeque<Ready>)>,
    /// The least that a busy tenant has used. A tenant that wakes starts here, so idling earns nothing.
    floor: u64,
    idle_threads: usize,
    next_id: u64,
}

/// An attempt that can go on, and since when.
type Ready = (Runnable<Arc<ThreadWait>>, Instant);

/// How long an attempt has been ready but without a thread.
#[derive(Default)]
pub(super) struct ThreadWait(AtomicU64);

impl ThreadWait {
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }
}

/// One tenant's share of the threads.
pub(super) struct TenantShare {
    scheduler: Arc<Scheduler>,
    weight: u64,
    /// Its attempts' time on a thread, in nanoseconds, divided by the weight.
    used: AtomicU64,
    /// The least that one of its busy queues has used. A queue that wakes starts from here.
    floor: AtomicU64,
}

/// One queue's attempts, as the scheduler sees them.
pub(super) struct RunQueue {
    share: Arc<TenantShare>,
    id: u64,
    /// Its attempts' time on a thread, in nanoseconds.
    used: AtomicU64,
}

impl Scheduler {
    pub fn start(runtime: &Handle) -> Arc<Self> {
        let scheduler = Arc::new(Self { state: Mutex::default(), wake_ups: Semaphore::new(0) });
        for _ in 0..runtime.metrics().num_workers() {
            runtime.spawn(scheduler.clone().run());
        }
        scheduler
    }

    pub fn share(self: &Arc<Self>, weight: u32) -> Arc<TenantShare> {
        let (used, floor) = Default::default();
        Arc::new(TenantShare { scheduler: self.clone(), weight: weight.into(), used, floor })
    }

    async fn run(self: Arc<Self>) {
        let mut busy = Duration::ZERO;
        loop {
            let Some((queue, (attempt, since))) = self.next() else {
                self.wake_ups.acquire().await.expect("never closed").forget();
                busy = Duration::ZERO;
                continue;
            };
            let start = Instant::now();
            attempt.metadata().0.fetch_add((start - since).as_nanos() as u64, Relaxed);
            TURN_BEGAN.set(start);
            attempt.run();
            let took = start.elapsed();
            queue.used.fetch_add(took.as_nanos() as u64, Relaxed);
            queue.share.used.fetch_add(took.as_nanos() as u64 / queue.share.weight, Relaxed);
            busy += took;
            if busy > IO_EVERY || !coop::has_budget_remaining() {
                busy = Duration::ZERO;
                tokio::task::yield_now().await;
            }
        }
    }

    fn next(&self) -> Option<(Arc<RunQueue>, Ready)> {
        let state = &mut *self.state.lock().unwrap();
        let used = |queue: &RunQueue| (queue.share.used.load(Relaxed), queue.used.load(Relaxed));
        let least = state.ready.values_mut().min_by_key(|(queue, _)| used(queue));
        let Some((queue, attempts)) = least else {
            state.idle_threads += 1;
            return None;
        };
        let (queue, attempt) = (queue.clone(), attempts.pop_front()?);
        if attempts.is_empty() {
            state.ready.remove(&queue.id);
        }
        let (of_tenant, of_queue) = used(&queue);
        state.floor = state.floor.max(of_tenant);
        queue.share.floor.fetch_max(of_queue, Relaxed);
        Some((queue, attempt))
    }
}

impl TenantShare {
    pub fn run_queue(self: &Arc<Self>) -> Arc<RunQueue> {
        let mut state = self.scheduler.state.lock().unwrap();
        state.next_id += 1;
        Arc::new(RunQueue { share: self.clone(), id: state.next_id, used: AtomicU64::new(0) })
    }
}

impl RunQueue {
    pub fn spawn(
        self: &Arc<Self>,
        thread_wait: Arc<ThreadWait>,
        attempt: impl Future<Output = ()> + Send + 'static,
    ) {
        let queue = self.clone();
        let builder = async_task::Builder::new().metadata(thread_wait).propagate_panic(true);
        let (runnable, task) = builder.spawn(|_| attempt, move |runnable| queue.schedule(runnable));
        task.detach();
        runnable.schedule();
    }

    /// Returns when this many of the attempts that are ready now have had their turn, or all of
    /// them have. With none ready, it returns at once.
    pub async fn after_turns(&self, count: usize) {
        let marker = {
            let mut state = self.share.scheduler.state.lock().unwrap();
            let Some((_, attempts)) = state.ready.get_mut(&self.id) else { return };
            let builder = async_task::Builder::new().metadata(Arc::default());
            let (runnable, marker) = builder.spawn(|_| async {}, drop);
            attempts.insert(count.min(attempts.len()), (runnable, Instant::now()));
            marker
        };
        marker.fallible().await;
    }

    fn schedule(self: &Arc<Self>, attempt: Runnable<Arc<ThreadWait>>) {
        let TenantShare { scheduler, used, floor, .. } = &*self.share;
        let mut state = scheduler.state.lock().unwrap();
        used.fetch_max(state.floor, Relaxed);
        self.used.fetch_max(floor.load(Relaxed), Relaxed);
        let (_, attempts) =
            state.ready.entry(self.id).or_insert_with(|| (self.clone(), VecDeque::new()));
        attempts.push_back((attempt, Instant::now()));
        if state.idle_threads > 0 {
            state.idle_threads -= 1;
            drop(state);
            scheduler.wake_ups.add_permits(1);
        }
    }
}
