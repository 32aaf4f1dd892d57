//! A version that is ready to run.

use std::{collections::BTreeMap, sync::Arc};

use super::spares::Shelf;
use crate::{
    config::{Instances, Manifest, TenantConfig},
    model::{Secrets, Settings},
    sandbox::{Handler, Venue},
    store::Setting,
};

pub(super) struct Loaded {
    pub number: u32,
    pub manifest: Manifest,
    pub handler: Arc<Handler>,
    /// What the `config` import gives: the manifest's values under the operator's.
    pub settings: Arc<Settings>,
    /// Its idle instances, if it reuses them.
    pub spares: Option<Shelf>,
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
            spares: None,
        }
    }

    pub fn reuses(&self) -> bool {
        self.manifest.instance == Instances::Reuse
    }

    pub fn venue(&self, tenant: &TenantConfig) -> Venue {
        match self.spares.as_ref().and_then(Shelf::take) {
            Some(instance) => Venue::Reused(instance),
            None => {
                Venue::Fresh { memory: self.manifest.memory(tenant), keep: self.spares.is_some() }
            }
        }
    }

    /// Takes the secrets out of a failure's text. Call it before the text is clipped.
    pub fn redact_text(&self, text: &mut String) {
        self.settings.secrets.redact(text);
    }
}
