//! A handler's versions, and which of them is active.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::try_join_all;
use redis::{Cmd, RedisResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Queue, Store, Tally, scripts};
use crate::{
    config::{Manifest, Source},
    model::{Damaged, Name},
};

const FORMAT: u8 = 1;

/// Stored as one JSON document, and replaced whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Release {
    /// Oldest first.
    pub versions: Vec<Version>,
    /// The versions that a rollback returns to, the next one last.
    pub earlier: Vec<u32>,
    pub active: Option<u32>,
    pub canary: Option<Canary>,
    /// Those of `duly config set`. They are beside the versions, so a rollback leaves them alone.
    pub settings: BTreeMap<String, Setting>,
}

/// A version that gets a share of the attempts beside the active one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub version: u32,
    pub percent: u8,
    /// The active version's figures when it began.
    pub baseline: Tally,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    pub value: String,
    #[serde(default)]
    pub secret: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub number: u32,
    /// The component's SHA-256.
    pub digest: String,
    pub size: usize,
    /// Names this version among the component's users.
    pub usage: String,
    pub deployed_at: jiff::Timestamp,
    pub manifest: Manifest,
    /// Why it was withdrawn as a canary, if it was.
    pub withdrawn: Option<String>,
}

impl Release {
    pub fn version(&self, number: u32) -> Option<&Version> {
        self.versions.iter().find(|version| version.number == number)
    }

    pub fn active(&self) -> Option<&Version> {
        self.version(self.active?)
    }

    pub fn canary(&self) -> Option<&Version> {
        self.version(self.canary.as_ref()?.version)
    }

    /// The active version's.
    pub fn sources(&self) -> &[Source] {
        self.active().map_or(&[], |version| &version.manifest.sources)
    }
}

/// Changes with every change to a release. It is random, so no two releases share one, even if
/// Redis was emptied between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision(pub(super) String);

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u8,
    release: T,
}

/// The release of each queue in a tenant's catalog.
pub type Releases = BTreeMap<Name, (Revision, Release)>;

impl Store {
    pub async fn releases(self: &Arc<Self>) -> RedisResult<Releases> {
        let read =
            async |name: Name| RedisResult::Ok((name.clone(), self.queue(&name).release().await?));
        let releases = try_join_all(self.catalog().await?.into_keys().map(read)).await?;
        Ok(releases.into_iter().collect())
    }
}

impl Queue {
    pub async fn release(&self) -> RedisResult<(Revision, Release)> {
        let read = Cmd::hmget(&self.keys.meta, &["revision", "release"]);
        let (revision, json): (Option<String>, Option<String>) =
            self.redis().jobs.query(&read).await?;
        let release = json.as_deref().map(decode).transpose()?;
        Ok((Revision(revision.unwrap_or_default()), release.unwrap_or_default()))
    }

    /// Replaces the release. `false` if it is no longer at the revision that was read, or if any
    /// of the tenant's releases differs from `checked_against`.
    pub async fn publish(
        &self,
        read_at: &Revision,
        release: &Release,
        checked_against: Option<&Releases>,
    ) -> RedisResult<bool> {
        let (metas, revisions): (Vec<_>, Vec<_>) = (checked_against.into_iter().flatten())
            .map(|(name, (revision, _))| (self.store.keys.queue(name).meta, &revision.0))
            .unzip();
        let json = serde_json::to_string(&Stored { format: FORMAT, release });
        let keys = self.keys.all().into_iter().chain([&*self.store.keys.catalog]);
        scripts::PUBLISH
            .call(keys.chain(metas.iter().map(String::as_str)))
            .arg((&*self.name, &read_at.0, hex::encode(rand::random::<[u8; 8]>())))
            .arg((json.expect("a release is plain data"), release.active.is_some()))
            .arg((checked_against.is_some(), revisions))
            .write(&self.redis().jobs)
            .await
    }
}

fn decode(json: &str) -> Result<Release, Damaged> {
    let stored: Stored<serde_json::Value> =
        serde_json::from_str(json).map_err(|_| Damaged::Malformed)?;
    Damaged::check_format(stored.format, FORMAT)?;
    serde_json::from_value(stored.release).map_err(|_| Damaged::Malformed)
}
