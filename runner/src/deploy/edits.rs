//! How each command changes a deployment. Nothing here does I/O.

use anyhow::{Context, Result, ensure};

use crate::store::{Canary, Deployment, Setting, Version};

const MAX_SETTINGS: usize = 200;
const MAX_SETTINGS_BYTES: usize = 128 * 1024;

pub(super) trait Edits {
    /// The active version, or else the one that was undeployed.
    fn last_active(&self) -> Option<&Version>;
    /// Numbers the version, and makes it the canary if `canary` is given and otherwise the active
    /// one. A version identical to the active one or the canary keeps that number. Returns the
    /// versions that are no longer needed.
    fn add(&mut self, version: Version, canary: Option<Canary>, keep: usize) -> Vec<Version>;
    fn promote(&mut self) -> Result<()>;
    /// Ends the canary and records why. Returns `false` if that version is no longer the canary.
    fn withdraw(&mut self, canary: u32, why: &str) -> bool;
    /// Ends the canary if there is one, and otherwise reactivates the previous version.
    fn roll_back(&mut self) -> Result<()>;
    /// Undeploys the handler. A rollback undoes this.
    fn deactivate(&mut self) -> Result<()>;
    fn configure(&mut self, key: &str, setting: Option<Setting>) -> Result<()>;
}

impl Edits for Deployment {
    fn last_active(&self) -> Option<&Version> {
        self.version(self.active.or(self.earlier.last().copied())?)
    }

    fn add(&mut self, mut version: Version, canary: Option<Canary>, keep: usize) -> Vec<Version> {
        let same = |other: &&Version| {
            (&other.digest, &other.manifest) == (&version.digest, &version.manifest)
        };
        if self.active().filter(same).is_some() {
            return vec![version];
        }
        let mut unused = Vec::new();
        let number = match self.canary().filter(same).map(|known| known.number) {
            Some(known) => {
                unused.push(version);
                known
            }
            None => {
                version.number = self.versions.last().map_or(1, |last| last.number + 1);
                self.canary = None;
                self.versions.push_mut(version).number
            }
        };
        // A canary whose share changes keeps its baseline.
        let earlier = self.canary.take();
        match canary.filter(|_| self.active.is_some()) {
            Some(canary) => {
                self.canary = Some(Canary {
                    version: number,
                    percent: canary.percent,
                    ..earlier.unwrap_or(canary)
                })
            }
            None => self.earlier.extend(self.active.replace(number)),
        }

        // The oldest versions are dropped first, but never the active one, the canary or a
        // rollback's target.
        let needed = [self.active, Some(number), self.earlier.last().copied()];
        let excess = self.versions.len().saturating_sub(keep);
        let spare = self.versions.extract_if(.., |version| !needed.contains(&Some(version.number)));
        unused.extend(spare.take(excess));
        self.earlier.retain(|number| self.versions.iter().any(|version| version.number == *number));
        unused
    }

    fn promote(&mut self) -> Result<()> {
        let canary = self.canary.take().context("there is no canary to promote")?;
        self.earlier.extend(self.active.replace(canary.version));
        Ok(())
    }

    fn withdraw(&mut self, canary: u32, why: &str) -> bool {
        let ended = self.canary.take_if(|it| it.version == canary).is_some();
        let version = self.versions.iter_mut().find(|version| ended && version.number == canary);
        version.map(|version| version.withdrawn = Some(why.into())).is_some()
    }

    fn roll_back(&mut self) -> Result<()> {
        if self.canary.take().is_none() {
            self.active =
                Some(self.earlier.pop().context("there is no earlier version to return to")?);
        }
        Ok(())
    }

    fn deactivate(&mut self) -> Result<()> {
        self.canary = None;
        self.earlier.push(self.active.take().context("it is not deployed")?);
        Ok(())
    }

    fn configure(&mut self, key: &str, setting: Option<Setting>) -> Result<()> {
        let earlier = self.settings.remove(key);
        let Some(mut setting) = setting else {
            return earlier
                .map(drop)
                .with_context(|| format!("{key:?} was not set with `config set`"));
        };
        // Whoever rotates a secret may forget to say again that it is one.
        setting.secret |= earlier.is_some_and(|earlier| earlier.secret);
        self.settings.insert(key.into(), setting);
        let size: usize =
            self.settings.iter().map(|(key, setting)| key.len() + setting.value.len()).sum();
        ensure!(
            size <= MAX_SETTINGS_BYTES && self.settings.len() <= MAX_SETTINGS,
            "a handler has at most {MAX_SETTINGS} settings, of {MAX_SETTINGS_BYTES} bytes in all"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Manifest;

    fn version(digest: &str) -> Version {
        Version {
            number: 0,
            digest: digest.into(),
            size: 0,
            withdrawn: None,
            unknown: Default::default(),
            usage: String::new(),
            deployed_at: Default::default(),
            manifest: Manifest::named("a".parse().unwrap()),
        }
    }

    #[test]
    fn a_rollback_skips_versions_that_were_rolled_back() {
        let mut deployment = Deployment::default();
        deployment.add(version("good"), None, 2);
        for bad in ["bad", "worse", "worst"] {
            deployment.add(version(bad), None, 2);
            deployment.roll_back().unwrap();
            assert_eq!(deployment.active().unwrap().digest, "good");
        }
        assert_eq!(deployment.versions.iter().map(|v| v.number).collect::<Vec<_>>(), [1, 4]);
        assert!(deployment.roll_back().is_err());
    }

    #[test]
    fn deploying_what_is_active_changes_nothing() {
        let mut deployment = Deployment::default();
        deployment.add(version("a"), None, 2);
        let before = deployment.clone();
        assert_eq!(deployment.add(version("a"), None, 2).len(), 1);
        assert_eq!(deployment, before);
    }
}
