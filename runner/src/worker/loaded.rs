//! A version that is ready to run.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    config::{Instances, Manifest, TenantConfig},
    model::Failure,
    sandbox::{Handler, Instance, Ran, Venue},
    store::Setting,
};

/// Idle instances that a runner keeps for `instance = "reuse"`.
pub const SPARE_INSTANCES: usize = 128;
/// Whatever an instance leaks goes with it after this many jobs.
const JOBS_PER_INSTANCE: u32 = 1000;
/// Shorter secrets would match by chance all over a log.
const SHORTEST_REDACTED: usize = 4;
/// Far more than is kept of any line or error.
const LONGEST_REDACTED: usize = 256 * 1024;

pub(super) struct Loaded {
    pub number: u32,
    pub manifest: Manifest,
    pub handler: Arc<Handler>,
    /// What the `config` import gives: the manifest's values under the operator's.
    pub settings: Arc<BTreeMap<String, String>>,
    secrets: Vec<String>,
    spares: Mutex<Vec<(Instance, [OwnedSemaphorePermit; 2])>>,
}

impl Loaded {
    pub fn new(
        number: u32,
        manifest: Manifest,
        handler: Arc<Handler>,
        set: &BTreeMap<String, Setting>,
    ) -> Self {
        let mut settings = manifest.config.clone();
        settings.extend(set.iter().map(|(key, setting)| (key.clone(), setting.value.clone())));
        let secrets = set.values().filter(|it| it.secret && it.value.len() >= SHORTEST_REDACTED);
        let secrets = secrets.map(|setting| setting.value.clone()).collect();
        Self {
            number,
            manifest,
            handler,
            settings: Arc::new(settings),
            secrets,
            spares: Mutex::default(),
        }
    }

    pub fn reuses(&self) -> bool {
        self.manifest.instance == Instances::Reuse
    }

    pub fn venue(&self, tenant: &TenantConfig) -> Venue {
        match self.reuses().then(|| self.spares.lock().unwrap().pop()).flatten() {
            Some((instance, _)) => Venue::Reused(instance),
            None => Venue::Fresh { memory: self.manifest.memory(tenant), keep: self.reuses() },
        }
    }

    /// Keeps an instance for a later job, if both its tenant and the runner have room.
    pub fn keep(&self, instance: Instance, rooms: [&Arc<Semaphore>; 2]) {
        if instance.jobs < JOBS_PER_INSTANCE
            && let [Ok(own), Ok(shared)] = rooms.map(|room| room.clone().try_acquire_owned())
        {
            self.spares.lock().unwrap().push((instance, [own, shared]));
        }
    }

    pub fn drop_spares(&self) {
        self.spares.lock().unwrap().clear();
    }

    /// Takes the secrets out of the handler's log and error.
    pub fn redact(&self, ran: &mut Ran) {
        let error = ran.outcome.as_mut().err().and_then(Failure::text_mut);
        for text in ran.log.iter_mut().map(|line| &mut line.message).chain(error) {
            self.redact_text(text);
        }
    }

    /// Finds them all before it replaces any, since they may overlap each other or their stand-in.
    pub fn redact_text(&self, text: &mut String) {
        if self.secrets.is_empty() {
            return;
        }
        text.truncate(text.floor_char_boundary(LONGEST_REDACTED));
        let found = self.secrets.iter().flat_map(|secret| text.match_indices(secret));
        let mut spans: Vec<_> =
            found.map(|(start, secret)| (start, start + secret.len())).collect();
        spans.sort_unstable();
        let (mut redacted, mut end) = (String::new(), 0);
        for span in spans {
            if span.0 >= end {
                redacted.extend([&text[end..span.0], "(secret)"]);
            }
            end = end.max(span.1);
        }
        *text = redacted + &text[end..];
    }
}
