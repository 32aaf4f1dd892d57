use std::{collections::BTreeMap, sync::Arc};

use crate::store::{Release, Version};

/// Shorter secrets would match by chance all over a log.
const SHORTEST_REDACTED: usize = 4;

/// What a version's `config` import gives: its manifest's values under the operator's.
pub(super) struct Settings {
    pub values: Arc<BTreeMap<String, String>>,
    secrets: Vec<String>,
}

impl Settings {
    pub fn new(release: &Release, version: &Version) -> Self {
        let mut values = version.manifest.config.clone();
        values.extend(
            release.settings.iter().map(|(key, setting)| (key.clone(), setting.value.clone())),
        );
        let secrets =
            release.settings.values().filter(|it| it.secret && it.value.len() >= SHORTEST_REDACTED);
        Self {
            values: Arc::new(values),
            secrets: secrets.map(|setting| setting.value.clone()).collect(),
        }
    }

    /// Takes the secrets out of a handler's log line or error.
    pub fn redact(&self, text: &mut String) {
        for secret in &self.secrets {
            *text = text.replace(secret, "(secret)");
        }
    }
}
