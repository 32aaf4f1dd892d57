use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use super::Trace;
use crate::{
    model::{Effects, Settings, TraceContext},
    sql::Transaction,
    store::{Cost, FencedId, Queue},
    tenant::Tenant,
};

/// All that a handler can reach. The worker lends it for one attempt, and gets it back to commit.
pub struct Loan {
    pub tenant: Arc<Tenant>,
    pub queue: Arc<Queue>,
    pub fenced_id: FencedId,
    pub settings: Arc<Settings>,
    /// Redis's clock at the claim, and this machine's just after.
    pub claimed: (u64, Instant),
    /// The job's, for its follow-ups and requests.
    pub trace_context: TraceContext,
    pub transaction: Transaction,
    pub effects: Effects,
    /// The keys that staged writes name.
    pub written: HashSet<Vec<u8>>,
    pub cost: Cost,
    pub mails: usize,
    /// The last mail failed, or was cut short, in a way that suggests that the relay is out.
    pub relay_failed: bool,
    /// A mail got further. A later failure is then no outage, or a relay that limits its rate would
    /// have the job send that mail again without end.
    pub relay_answered: bool,
    /// It has sent mail or an HTTP request, which a later attempt would repeat.
    pub called_out: Arc<AtomicBool>,
    pub redis: Contact,
    pub trace: Option<Trace>,
}

impl Loan {
    pub fn new(
        tenant: Arc<Tenant>,
        queue: Arc<Queue>,
        fenced_id: FencedId,
        settings: Arc<Settings>,
        claimed: (u64, Instant),
        timeout: Duration,
    ) -> Self {
        Self {
            transaction: Transaction::new(tenant.database.clone(), queue.name().clone(), timeout),
            trace_context: TraceContext::default(),
            effects: Effects::default(),
            written: HashSet::new(),
            cost: Cost::default(),
            mails: 0,
            relay_failed: false,
            relay_answered: false,
            called_out: Arc::default(),
            redis: Contact::Fine,
            trace: None,
            tenant,
            queue,
            fenced_id,
            settings,
            claimed,
        }
    }
}

/// How a handler's calls to Redis have gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contact {
    Fine,
    /// One has not been answered yet.
    Awaited,
    /// Redis failed the handler, so whatever it made of that does not count.
    Failed,
}
