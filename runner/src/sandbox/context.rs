//! The host's state for one attempt, and what is left of it when the handler has returned.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use tokio::time::timeout;

use super::backend::{Backend, RelayContact};
use crate::{
    gate::Gate,
    model::{
        Effect, Effects, ErrorKind, Failure, Fault, FaultKind, HostError, LogLine, Server,
        Settings, TraceContext,
    },
    sql::Transaction,
    store::{CommandError, Cost, FencedId},
    tenant::Tenant,
};

/// A Redis that leaves a call unanswered, and then a ping for this long, counts as down.
const PING_WITHIN: Duration = Duration::from_millis(100);

/// All that a handler's host calls can reach.
pub struct AttemptContext {
    pub backend: Arc<dyn Backend>,
    /// For its limits and its key space.
    pub tenant: Arc<Tenant>,
    pub job: FencedId,
    /// Passed before each call whose result depends on the job before this one, or that outlasts a
    /// rollback.
    pub gate: Gate,
    pub settings: Arc<Settings>,
    /// Redis's clock at the claim, and this machine's just after.
    pub claimed: (u64, Instant),
    /// The job's own, which is passed on to its follow-ups and requests.
    pub trace_context: TraceContext,
    pub transaction: Transaction,
    /// Set by the first mail or HTTP request, which a later attempt would repeat.
    pub called_out: Arc<AtomicBool>,
    pub calls: CallState,
}

/// What the handler has done so far.
#[derive(Default)]
pub struct CallState {
    pub effects: Effects,
    /// The keys that staged writes name, and what those writes will cost Redis.
    pub(super) written: HashSet<Vec<u8>>,
    pub(super) cost: Cost,
    pub(super) mails: usize,
    pub(super) redis: RedisContact,
    pub(super) relay: RelayContact,
}

/// One run of a handler, which is yet to be committed or rolled back.
pub struct Execution {
    pub outcome: Result<(), Failure>,
    pub log: Vec<LogLine>,
    pub transaction: Transaction,
    pub calls: CallState,
}

impl AttemptContext {
    /// Adds to what the ack will apply, within the tenant's limits.
    pub fn stage(&mut self, effect: &Effect) -> Result<(), HostError> {
        self.calls.effects.stage(effect, &self.tenant.config.staging_limits())?;
        self.backend.on_staged(effect);
        Ok(())
    }

    /// Ends the run, with the handler's result or failure. The context is of no use afterwards.
    pub fn finish(&mut self, returned: Result<Vec<u8>, Failure>, log: Vec<LogLine>) -> Execution {
        let outcome = returned.and_then(|result| match self.calls.redis {
            // The handler may have caught Redis's error, and its result would rest on that.
            RedisContact::Failed => Err(Failure::Interrupted),
            _ if result.is_empty() => Ok(()),
            _ => {
                self.stage(&Effect::Result(result.into())).map_err(|it| Failure::retry(it.message))
            }
        });
        let (transaction, calls) = (self.transaction.take(), std::mem::take(&mut self.calls));
        Execution { outcome, log, transaction, calls }
    }
}

impl Execution {
    /// Rolls a failed run back, and returns what went wrong with its servers.
    pub async fn abandon(self, tenant: &Tenant) -> Vec<Fault> {
        let CallState { redis, relay, .. } = self.calls;
        let mut faults = Vec::new();
        match redis {
            RedisContact::Fine => {}
            RedisContact::Failed => {
                faults.push(Fault::new(Server::Redis, FaultKind::RequestFailed))
            }
            RedisContact::Unanswered => {
                let ping = timeout(PING_WITHIN, tenant.store.redis().guests.ping()).await;
                if !matches!(ping, Ok(Ok(()))) {
                    faults.push(Fault::new(Server::Redis, FaultKind::Down));
                }
            }
        }
        if relay.may_be_out && !relay.has_answered {
            faults.push(Fault::new(Server::Relay, FaultKind::Ambiguous));
        }
        faults.extend(self.transaction.abandon().await);
        faults
    }
}

/// How a handler's calls to Redis have gone.
#[derive(Clone, Copy, Default)]
pub(super) enum RedisContact {
    #[default]
    Fine,
    /// A call is under way, or was when the handler was stopped.
    Unanswered,
    /// Redis was away or full, or the job has a new owner.
    Failed,
}

impl RedisContact {
    /// Awaits a call to Redis, and notes how it went.
    pub async fn track<T>(
        &mut self,
        call: impl Future<Output = Result<T, CommandError>>,
    ) -> Result<T, HostError> {
        let before = std::mem::replace(self, Self::Unanswered);
        let answer = call.await;
        *self = before;
        answer.map_err(|error| match error {
            CommandError::Refused(error) => error,
            CommandError::Interrupted => {
                *self = Self::Failed;
                HostError::new(ErrorKind::Transient, error.to_string())
            }
        })
    }
}
