//! The heartbeat that makes running guests yield, so that they can be timed out and take turns.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Ticker {
    guests: AtomicUsize,
    thread: OnceLock<Thread>,
}

impl Ticker {
    /// An OS thread, because guests may occupy every thread of the runtime. It lives as long as
    /// the process, and sleeps while there are no guests.
    pub fn start(engine: Engine) -> std::io::Result<Arc<Self>> {
        let ticker = Arc::new(Self::default());
        let shared = ticker.clone();
        let thread = thread::Builder::new().name("epoch".into()).spawn(move || {
            loop {
                thread::sleep(TICK);
                engine.increment_epoch();
                if shared.guests.load(Relaxed) == 0 {
                    thread::park();
                }
            }
        })?;
        ticker.thread.get_or_init(|| thread.thread().clone());
        Ok(ticker)
    }

    /// Keeps it ticking until the guard is dropped.
    pub fn enter(&self) -> Ticking<'_> {
        if self.guests.fetch_add(1, Relaxed) == 0 {
            self.thread.wait().unpark();
        }
        Ticking(self)
    }
}

pub(super) struct Ticking<'a>(&'a Ticker);

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.guests.fetch_sub(1, Relaxed);
    }
}
