use crate::sandbox::{guest::Guest, wit::config};

impl config::Host for Guest {
    fn get(&mut self, name: String) -> Option<String> {
        self.context.settings.values.get(&name).cloned()
    }
}
