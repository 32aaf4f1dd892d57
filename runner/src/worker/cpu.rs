//! Shares the guests' threads by measured time: among tenants by weight, and evenly among each one's queues.
//!
//! tokio would run ready tasks in turn, which favours whoever has the most of them. So attempts wait
//! by queue, and each thread polls one from the queue that has had the least in the tenant that has.
//! A guest yields at every epoch tick, which bounds how long one poll can be.

use std::{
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

pub(super) struct Cpu {
    state: Mutex<State>,
    /// A permit for each idle thread that has been called back to work.
    calls: Semaphore,
}

#[derive(Default)]
struct State {
    /// The queues that have an attempt ready, by their accounts' ids.
    ready: BTreeMap<u64, (Arc<Account>, VecDeque<Ready>)>,
    /// The least that a busy tenant has used. One that wakes starts from here: idling earns nothing.
    floor: u64,
    idle_threads: usize,
    accounts: u64,
}

/// An attempt that can go on, and since when.
type Ready = (Runnable<Arc<Stalls>>, Instant);

/// How long an attempt has been ready but without a thread.
#[derive(Default)]
pub(super) struct Stalls(AtomicU64);

impl Stalls {
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }
}

/// One tenant's.
pub(super) struct Share {
    cpu: Arc<Cpu>,
    weight: u64,
    /// Nanoseconds, divided by the weight.
    used: AtomicU64,
    /// The least that a busy queue of its has used.
    floor: AtomicU64,
}

/// One queue's.
pub(super) struct Account {
    share: Arc<Share>,
    id: u64,
    /// Nanoseconds.
    used: AtomicU64,
}

impl Cpu {
    pub fn start(runtime: &Handle) -> Arc<Self> {
        let cpu = Arc::new(Self { state: Mutex::default(), calls: Semaphore::new(0) });
        for _ in 0..runtime.metrics().num_workers() {
            runtime.spawn(cpu.clone().run());
        }
        cpu
    }

    pub fn share(self: &Arc<Self>, weight: u32) -> Arc<Share> {
        let (used, floor) = Default::default();
        Arc::new(Share { cpu: self.clone(), weight: weight.into(), used, floor })
    }

    async fn run(self: Arc<Self>) {
        let mut busy = Duration::ZERO;
        loop {
            let Some((account, (attempt, since))) = self.next() else {
                self.calls.acquire().await.expect("never closed").forget();
                busy = Duration::ZERO;
                continue;
            };
            let start = Instant::now();
            attempt.metadata().0.fetch_add((start - since).as_nanos() as u64, Relaxed);
            attempt.run();
            let took = start.elapsed();
            account.used.fetch_add(took.as_nanos() as u64, Relaxed);
            account.share.used.fetch_add(took.as_nanos() as u64 / account.share.weight, Relaxed);
            busy += took;
            if busy > IO_EVERY || !coop::has_budget_remaining() {
                busy = Duration::ZERO;
                tokio::task::yield_now().await;
            }
        }
    }

    fn next(&self) -> Option<(Arc<Account>, Ready)> {
        let state = &mut *self.state.lock().unwrap();
        let used =
            |account: &Account| (account.share.used.load(Relaxed), account.used.load(Relaxed));
        let least = state.ready.values_mut().min_by_key(|(account, _)| used(account));
        let Some((account, attempts)) = least else {
            state.idle_threads += 1;
            return None;
        };
        let (account, attempt) = (account.clone(), attempts.pop_front()?);
        if attempts.is_empty() {
            state.ready.remove(&account.id);
        }
        let (of_tenant, of_queue) = used(&account);
        state.floor = state.floor.max(of_tenant);
        account.share.floor.fetch_max(of_queue, Relaxed);
        Some((account, attempt))
    }
}

impl Share {
    pub fn account(self: &Arc<Self>) -> Arc<Account> {
        let mut state = self.cpu.state.lock().unwrap();
        state.accounts += 1;
        Arc::new(Account { share: self.clone(), id: state.accounts, used: AtomicU64::new(0) })
    }
}

impl Account {
    pub fn spawn(
        self: &Arc<Self>,
        stalls: Arc<Stalls>,
        attempt: impl Future<Output = ()> + Send + 'static,
    ) {
        let account = self.clone();
        let builder = async_task::Builder::new().metadata(stalls).propagate_panic(true);
        let (runnable, task) =
            builder.spawn(|_| attempt, move |runnable| account.schedule(runnable));
        task.detach();
        runnable.schedule();
    }

    /// Returns when this many of the attempts that are ready now have had their turn, or all of
    /// them have. With none ready, it returns at once.
    pub async fn after_turns(&self, count: usize) {
        let marker = {
            let mut state = self.share.cpu.state.lock().unwrap();
            let Some((_, attempts)) = state.ready.get_mut(&self.id) else { return };
            let builder = async_task::Builder::new().metadata(Arc::default());
            let (runnable, marker) = builder.spawn(|_| async {}, drop);
            attempts.insert(count.min(attempts.len()), (runnable, Instant::now()));
            marker
        };
        marker.fallible().await;
    }

    fn schedule(self: &Arc<Self>, attempt: Runnable<Arc<Stalls>>) {
        let Share { cpu, used, floor, .. } = &*self.share;
        let mut state = cpu.state.lock().unwrap();
        used.fetch_max(state.floor, Relaxed);
        self.used.fetch_max(floor.load(Relaxed), Relaxed);
        let (_, attempts) =
            state.ready.entry(self.id).or_insert_with(|| (self.clone(), VecDeque::new()));
        attempts.push_back((attempt, Instant::now()));
        if state.idle_threads > 0 {
            state.idle_threads -= 1;
            drop(state);
            cpu.calls.add_permits(1);
        }
    }
}
