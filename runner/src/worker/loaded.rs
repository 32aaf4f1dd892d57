//! A version that is ready to run.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    config::{Instances, Manifest, TenantConfig},
    model::{Secrets, Settings},
    sandbox::{Handler, Instance, Venue},
    store::Setting,
};

/// Idle instances that a runner keeps for `instance = "reuse"`.
pub const SPARE_INSTANCES: usize = 128;
/// Whatever an instance leaks goes with it after this many jobs.
const JOBS_PER_INSTANCE: u32 = 1000;

pub(super) struct Loaded {
    pub number: u32,
    pub manifest: Manifest,
    pub handler: Arc<Handler>,
    /// What the `config` import gives: the manifest's values under the operator's.
    pub settings: Arc<Settings>,
    spares: Mutex<Vec<(Instance, [OwnedSemaphorePermit; 2])>>,
}

impl Loaded {
    pub fn new(
        number: u32,
        manifest: Manifest,
        handler: Arc<Handler>,
        set: &BTreeMap<String, Setting>,
        secrets: Arc<Secrets>,
    ) -> Self {
        let mut settings = manifest.config.clone();
        settings.extend(set.iter().map(|(key, setting)| (key.clone(), setting.value.clone())));
        secrets.learn(set.values().filter(|it| it.secret).map(|it| it.value.clone()).collect());
        Self {
            number,
            manifest,
            handler,
            settings: Arc::new(Settings { values: settings, secrets }),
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

    /// Takes the secrets out of a failure's text. Call it before the text is clipped.
    pub fn redact_text(&self, text: &mut String) {
        self.settings.secrets.redact(text);
    }
}
