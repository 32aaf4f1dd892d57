//! How each command changes a release.

use anyhow::{Context, Result, ensure};

use crate::store::{Release, Setting, Version};

const MAX_SETTINGS: usize = 256 * 1024;

pub(super) trait History {
    /// Numbers the version and activates it, unless the active one is the same. Gives the versions
    /// that are no longer needed.
    fn add(&mut self, version: Version, keep: usize) -> Vec<Version>;
    fn roll_back(&mut self) -> Result<()>;
    /// A rollback undoes this.
    fn deactivate(&mut self) -> Result<()>;
    fn configure(&mut self, key: &str, setting: Option<Setting>) -> Result<()>;
}

impl History for Release {
    fn add(&mut self, mut version: Version, keep: usize) -> Vec<Version> {
        let same = |active: &Version| {
            (&active.digest, &active.manifest) == (&version.digest, &version.manifest)
        };
        if self.active().is_some_and(same) {
            return vec![version];
        }
        version.number = self.versions.last().map_or(1, |last| last.number + 1);
        self.earlier.extend(self.active.replace(version.number));
        self.versions.push(version);

        // The oldest go first, but never the one that a rollback would return to.
        let mut dropped = Vec::new();
        while self.versions.len() > keep {
            let oldest = usize::from(self.earlier.last() == Some(&self.versions[0].number));
            let version = self.versions.remove(oldest);
            self.earlier.retain(|&number| number != version.number);
            dropped.push(version);
        }
        dropped
    }

    fn roll_back(&mut self) -> Result<()> {
        self.active = Some(self.earlier.pop().context("there is no earlier version to return to")?);
        Ok(())
    }

    fn deactivate(&mut self) -> Result<()> {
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
        ensure!(size <= MAX_SETTINGS, "a handler's settings hold at most {MAX_SETTINGS} bytes");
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
            usage: String::new(),
            deployed_at: Default::default(),
            manifest: Manifest::named("a".parse().unwrap()),
        }
    }

    #[test]
    fn a_rollback_skips_versions_that_were_rolled_back() {
        let mut release = Release::default();
        release.add(version("good"), 2);
        for bad in ["bad", "worse", "worst"] {
            release.add(version(bad), 2);
            release.roll_back().unwrap();
            assert_eq!(release.active().unwrap().digest, "good");
        }
        assert_eq!(release.versions.iter().map(|v| v.number).collect::<Vec<_>>(), [1, 4]);
        assert!(release.roll_back().is_err());
    }

    #[test]
    fn deploying_what_is_active_changes_nothing() {
        let mut release = Release::default();
        release.add(version("a"), 2);
        let before = release.clone();
        assert_eq!(release.add(version("a"), 2).len(), 1);
        assert_eq!(release, before);
    }
}
