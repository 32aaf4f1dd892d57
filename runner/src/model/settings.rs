use std::{collections::BTreeMap, sync::Arc};

use super::Secrets;

/// What a handler's `config` import gives, and what its log must not show.
#[derive(Default)]
pub struct Settings {
    pub values: BTreeMap<String, String>,
    pub secrets: Arc<Secrets>,
}
