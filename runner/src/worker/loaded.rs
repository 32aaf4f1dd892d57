//! A version that is ready to run.

use std::{collections::BTreeMap, sync::Arc};

use super::spares::Shelf;
use crate::{
    config::{Instances, Manifest, TenantConfig},
    model::Failure,
    sandbox::{Handler, Ran, Venue},
    store::Setting,
};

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
    /// Its idle instances, if it reuses them.
    pub spares: Option<Shelf>,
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
        Self { number, manifest, handler, settings: Arc::new(settings), secrets, spares: None }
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
