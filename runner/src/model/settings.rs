use std::{collections::BTreeMap, sync::Arc};

use super::Secrets;

/// The values that a handler's `config` import returns, and the secrets to redact from its log.
#[derive(Default)]
pub struct Settings {
    pub values: BTreeMap<String, String>,
    pub secrets: Arc<Secrets>,
}
