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

/// Idle instances that a runner keeps for `instance = "reuse"`, and that one version may.
pub const SPARE_INSTANCES: usize = 128;
const SPARES_PER_VERSION: usize = 32;
/// Whatever an instance leaks goes with it after this many jobs.
const JOBS_PER_INSTANCE: u32 = 1000;
/// Shorter secrets would match by chance all over a log.
const SHORTEST_REDACTED: usize = 4;

pub(super) struct Loaded {
    pub number: u32,
    pub manifest: Manifest,
    pub handler: Arc<Handler>,
    /// What the `config` import gives: the manifest's values under the operator's.
    pub settings: Arc<BTreeMap<String, String>>,
    secrets: Vec<String>,
    spares: Mutex<Vec<(Instance, OwnedSemaphorePermit)>>,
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

    /// Keeps an instance for a later job, if there is room.
    pub fn keep(&self, instance: Instance, room: &Arc<Semaphore>) {
        let mut spares = self.spares.lock().unwrap();
        if instance.jobs < JOBS_PER_INSTANCE
            && spares.len() < SPARES_PER_VERSION
            && let Ok(permit) = room.clone().try_acquire_owned()
        {
            spares.push((instance, permit));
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

    pub fn redact_text(&self, text: &mut String) {
        self.secrets.iter().for_each(|secret| *text = text.replace(secret, "(secret)"));
    }
}
