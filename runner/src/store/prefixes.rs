//! Which tenant owns which key prefix. A prefix is never forgotten, whatever Redis forgets, because
//! its keys would then pass to the tenant with the next shorter one.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::model::{KeySpace, Name};

/// The key prefixes that this runner knows of. Both maps go from a prefix to its tenant.
#[derive(Clone, Default)]
pub struct Prefixes {
    /// The prefixes that this process has seen in Redis.
    recorded: BTreeMap<String, String>,
    /// `recorded`, plus the prefixes known only from an earlier run. The latter keep other tenants
    /// out, but may be given to a new tenant, since that run may have used another Redis.
    known: BTreeMap<String, String>,
}

pub(super) fn check_owner(owner: &str, tenant: &Name, prefix: &str) -> Result<()> {
    ensure!(
        *owner == **tenant,
        "the `key-prefix` {prefix:?} of tenant {tenant} was recorded for tenant {owner}, \
         whose keys may still be in Redis: choose another"
    );
    Ok(())
}

impl Prefixes {
    /// Refuses a prefix that is another tenant's.
    pub fn check(&self, tenant: &Name, prefix: &str) -> Result<()> {
        self.recorded.get(prefix).map_or(Ok(()), |owner| check_owner(owner, tenant, prefix))
    }

    pub fn key_space(&self, tenant: &Name, prefix: &str) -> KeySpace {
        let within = self.known.range(prefix.to_owned()..);
        let within = within.take_while(|(other, _)| other.starts_with(prefix));
        KeySpace::new(
            prefix,
            within.filter(|(_, owner)| ***owner != **tenant).map(|(other, _)| &**other),
        )
    }

    /// The other tenants, each with its shorter prefix, that would lose keys if `prefix` were recorded.
    pub(super) fn losers(&self, tenant: &Name, prefix: &str) -> Vec<(Name, &str)> {
        let is_new = !self.recorded.contains_key(prefix);
        let loses = |(shorter, owner): &(&String, &String)| {
            is_new && prefix.starts_with(*shorter) && ***owner != **tenant
        };
        let losers = self.recorded.iter().filter(loses);
        losers.filter_map(|(shorter, owner)| Some((owner.parse().ok()?, &**shorter))).collect()
    }

    pub fn known(&self) -> &BTreeMap<String, String> {
        &self.known
    }

    pub(super) fn of(&self, tenant: &Name) -> impl Iterator<Item = &str> {
        self.recorded.iter().filter(|(_, owner)| ***owner == **tenant).map(|(prefix, _)| &**prefix)
    }

    pub(super) fn remember(&mut self, mut earlier: BTreeMap<String, String>) {
        earlier.append(&mut self.known);
        self.known = earlier;
    }

    /// Merges in the prefixes that Redis has now, and returns the recorded ones that Redis has lost.
    pub(super) fn update(&mut self, found: BTreeMap<String, String>) -> Vec<(String, String)> {
        let lost = self.recorded.clone().into_iter().filter(|(it, _)| !found.contains_key(it));
        let lost = lost.collect();
        self.known.extend(found.clone());
        self.recorded.extend(found);
        lost
    }
}
