//! One run of a handler.

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use wasmtime::{Store, Trap, WasmBacktrace};

pub use super::wit::common::Job;
use super::{
    console::Console,
    context::{AttemptContext, Execution},
    epoch::Ticker,
    guest::{Guest, MAX_HANDLES},
    limiter::Limiter,
    wit::{self, common},
};
use crate::model::{Body, Failure, Level, Log, LogLine, Name, Record, RetryPolicy};

/// What one call may copy out of a guest, beyond what the tenant may stage.
const CALL_HEADROOM: ByteSize = ByteSize::mib(16);
/// How many of the log's last lines may make up the error of an abort.
const MAX_ABORT_LINES: usize = 30;

/// A compiled and linked component.
pub struct Handler {
    linked: wit::HandlerPre<Guest>,
    ticker: Arc<Ticker>,
}

/// An instance whose last job succeeded.
pub struct Instance {
    store: Store<Guest>,
    exports: wit::Handler,
    pub jobs: u32,
}

/// Which instance a job runs in.
pub enum Instantiation {
    /// A new one with this much memory. With `keep`, it may be reused afterwards.
    Fresh {
        memory: ByteSize,
        keep: bool,
    },
    Reused(Instance),
}

impl Handler {
    pub(super) fn new(linked: wit::HandlerPre<Guest>, ticker: Arc<Ticker>) -> Self {
        Self { linked, ticker }
    }

    /// Whether it imports this interface of `wit/handler.wit`.
    pub fn imports(&self, interface: &str) -> bool {
        let (component, prefix) =
            (self.linked.instance_pre().component(), format!("duly:handler/{interface}@"));
        let kind = component.component_type();
        kind.imports(self.linked.engine()).any(|(name, _)| name.starts_with(&prefix))
    }

    /// Runs the job until it ends or `stop` does, whether the guest is computing or waiting. Also
    /// returns the instance, if it may be reused.
    pub async fn run(
        &self,
        job: Job,
        context: AttemptContext,
        instantiation: Instantiation,
        stop: impl Future<Output = Failure>,
    ) -> (Execution, Option<Instance>) {
        let _ticking = self.ticker.enter();
        let (mut store, mut exports, jobs, keep) = match instantiation {
            Instantiation::Fresh { memory, keep } => (self.store(context, memory), None, 1, keep),
            Instantiation::Reused(Instance { mut store, exports, jobs }) => {
                store.data_mut().set_context(context);
                (store, Some(exports), jobs + 1, true)
            }
        };
        // A whole tick at least, so that a short job is never preempted.
        store.set_epoch_deadline(2);
        let call = async {
            let exports = match &mut exports {
                Some(exports) => exports,
                fresh => fresh.insert(self.linked.instantiate_async(&mut store).await?),
            };
            exports.call_handle(&mut store, &job).await
        };
        let returned = tokio::select! {
            biased;
            returned = call => returned.map(|returned| returned.map_err(Failure::from)),
            failure = stop => Ok(Err(failure)),
        };

        let Guest { context, console, .. } = store.data_mut();
        let log = console.drain();
        let returned = returned.unwrap_or_else(|trap| Err(Failure::retry(explain(&trap, &log))));
        let execution = context.finish(returned, log);
        let keep = keep && execution.outcome.is_ok() && store.data().is_reusable();
        (execution, exports.filter(|_| keep).map(|exports| Instance { store, exports, jobs }))
    }

    fn store(&self, context: AttemptContext, memory: ByteSize) -> Store<Guest> {
        let config = &context.tenant.config;
        let console = Console::new(Log::new(
            config.max_log.as_u64() as usize,
            context.settings.secrets.clone(),
        ));
        let per_call = config.max_staged + CALL_HEADROOM;
        let mut store =
            Store::new(self.linked.engine(), Guest::new(context, console, Limiter::new(memory)));
        store.limiter(|guest| &mut guest.limiter);
        store.set_hostcall_fuel(per_call.as_u64() as usize);
        store.set_max_component_handles(MAX_HANDLES);
        store.epoch_deadline_async_yield_and_update(1);
        store
    }
}

impl Job {
    pub fn new(
        record: &Record,
        queue: &Name,
        body: Body,
        policy: RetryPolicy,
        now_ms: u64,
    ) -> Self {
        Self {
            id: record.id.into(),
            queue: queue.to_string(),
            payload: body.payload.into(),
            key: record.key.clone(),
            lane: record.lane.clone(),
            metadata: body.metadata,
            attempt: record.attempt(),
            max_attempts: policy.attempts.into(),
            due_ms: record.id.due_ms(),
            now_ms,
        }
    }
}

impl From<common::Failure> for Failure {
    fn from(failure: common::Failure) -> Self {
        let after = |ms: Option<u64>| ms.map(Duration::from_millis);
        match failure {
            common::Failure::Retry(it) => {
                Self::Retry { error: it.reason, after: after(it.after_ms) }
            }
            common::Failure::Snooze(it) => {
                Self::Snooze { reason: it.reason, after: after(it.after_ms) }
            }
            common::Failure::Fatal(error) => Self::Fatal(error),
        }
    }
}

/// Says why a guest was stopped. A panic or an uncaught exception prints its message and then
/// aborts, so the last lines of the log explain an abort.
fn explain(error: &wasmtime::Error, log: &[LogLine]) -> String {
    let cause = error.root_cause().to_string();
    let warnings =
        log.iter().rev().take(MAX_ABORT_LINES).take_while(|line| line.level >= Level::Warn);
    let message = &log[log.len() - warnings.count()..];
    match error.downcast_ref::<Trap>() {
        Some(Trap::UnreachableCodeReached) if !message.is_empty() => {
            message.iter().map(|line| line.message.as_str()).collect::<Vec<_>>().join("\n")
        }
        Some(Trap::StackOverflow) => format!("{cause}: the runner's `max-stack` is used up"),
        Some(_) => {
            let frames = error.downcast_ref::<WasmBacktrace>().map(WasmBacktrace::frames);
            match frames.into_iter().flatten().find_map(|frame| frame.func_name()) {
                Some(function) => format!("{cause}, in {function}"),
                None => cause,
            }
        }
        None => cause,
    }
}
