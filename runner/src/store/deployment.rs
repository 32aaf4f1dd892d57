//! A handler's deployment: its stored versions, which of them is active, and its settings.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use futures_util::future::try_join_all;
use redis::{Cmd, RedisResult};
use schemars::Schema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Queue, Store, VersionStats, scripts};
use crate::{
    config::{Manifest, Source},
    model::{DecodeError, Name},
};

const FORMAT: u8 = 1;
/// The field of a decoded version that holds its manifest's unknown keys. `encode` moves them back.
const UNKNOWN_IN_MANIFEST: &str = "unknown-in-manifest";

/// Fields that a later release of duly has stored and this one does not know. They are written back
/// unchanged.
pub type Unknown = Map<String, Value>;

/// A handler's versions and settings. It is stored as one JSON document, and replaced whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    /// Oldest first.
    pub versions: Vec<Version>,
    /// The versions that a rollback returns to, the next one last.
    pub earlier: Vec<u32>,
    pub active: Option<u32>,
    pub canary: Option<Canary>,
    /// The values from `duly config set`. They belong to no version, so a rollback leaves them alone.
    pub settings: BTreeMap<String, Setting>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// A version that gets a share of the attempts beside the active one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub version: u32,
    pub percent: u8,
    /// The active version's statistics when the canary began, so that both are compared over the
    /// same time.
    pub baseline: VersionStats,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub value: String,
    #[serde(default)]
    pub secret: bool,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub number: u32,
    /// The component's SHA-256.
    pub digest: String,
    pub size: usize,
    /// The unique name under which this version is recorded as a user of its component.
    pub usage: String,
    pub deployed_at: jiff::Timestamp,
    pub manifest: Manifest,
    /// Why it was withdrawn as a canary, if it was.
    pub withdrawn: Option<String>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Deployment {
    pub fn version(&self, number: u32) -> Option<&Version> {
        self.versions.iter().find(|version| version.number == number)
    }

    pub fn active(&self) -> Option<&Version> {
        self.version(self.active?)
    }

    pub fn canary(&self) -> Option<&Version> {
        self.version(self.canary.as_ref()?.version)
    }

    /// The active version's sources. Empty if the handler is undeployed.
    pub fn sources(&self) -> &[Source] {
        self.active().map_or(&[], |version| &version.manifest.sources)
    }
}

/// Identifies one state of a deployment, for compare-and-swap. It is random, so no two states share
/// one, even if Redis was emptied between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision(pub(super) String);

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u8,
    /// Stored data spells a deployment `release`, both in this key and in the field of `meta`.
    #[serde(rename = "release")]
    deployment: Value,
}

/// The deployment of each queue in a tenant's catalog.
pub type Deployments = BTreeMap<Name, (Revision, Deployment)>;

pub async fn read_all(store: &Arc<Store>) -> RedisResult<Deployments> {
    let read = async |name: Name| RedisResult::Ok((name.clone(), read(&store.queue(&name)).await?));
    let deployments = try_join_all(store.catalog().await?.into_keys().map(read)).await?;
    Ok(deployments.into_iter().collect())
}

pub async fn read(queue: &Queue) -> RedisResult<(Revision, Deployment)> {
    let read = Cmd::hmget(&queue.keys.meta, &["revision", "release"]);
    let (revision, json): (Option<String>, Option<String>) =
        queue.redis().jobs.query(&read).await?;
    let deployment = json.as_deref().map(decode).transpose()?;
    Ok((Revision(revision.unwrap_or_default()), deployment.unwrap_or_default()))
}

/// Replaces the deployment. Returns `false`, and changes nothing, if it is no longer at revision
/// `read_at` or if any of the tenant's deployments differs from `checked_against`.
pub async fn publish(
    queue: &Queue,
    read_at: &Revision,
    deployment: &Deployment,
    checked_against: Option<&Deployments>,
) -> RedisResult<bool> {
    let (metas, revisions): (Vec<_>, Vec<_>) = (checked_against.into_iter().flatten())
        .map(|(name, (revision, _))| (queue.store.keys.queue(name).meta, &revision.0))
        .unzip();
    let keys = queue.keys.all().into_iter().chain([&*queue.store.keys.catalog]);
    scripts::PUBLISH
        .call(keys.chain(metas.iter().map(String::as_str)))
        .arg((&*queue.name, &read_at.0, hex::encode(rand::random::<[u8; 8]>())))
        .arg((encode(deployment), deployment.active.is_some()))
        .arg((checked_against.is_some(), revisions))
        .write(&queue.redis().jobs)
        .await
}

/// Sets unknown manifest keys aside before parsing. `Manifest` refuses them, to catch an author's
/// typos, but in a stored manifest they may come from a newer duly.
fn decode(json: &str) -> Result<Deployment, DecodeError> {
    static KNOWN: LazyLock<Schema> = LazyLock::new(|| schemars::schema_for!(Manifest));
    let is_known = |key: &str| KNOWN.as_value()["properties"].get(key).is_some();

    let Stored { format, mut deployment } =
        serde_json::from_str(json).map_err(|_| DecodeError::Malformed)?;
    DecodeError::check_format(format, FORMAT)?;
    for version in versions(&mut deployment) {
        let Some(Value::Object(manifest)) = version.remove("manifest") else { continue };
        let (known, unknown): (Unknown, Unknown) =
            manifest.into_iter().partition(|(key, _)| is_known(key));
        version.insert("manifest".into(), known.into());
        version.insert(UNKNOWN_IN_MANIFEST.into(), unknown.into());
    }
    serde_json::from_value(deployment).map_err(|_| DecodeError::Malformed)
}

fn encode(deployment: &Deployment) -> String {
    let mut deployment = serde_json::to_value(deployment).expect("a deployment is plain data");
    for version in versions(&mut deployment) {
        if let Some(Value::Object(unknown)) = version.remove(UNKNOWN_IN_MANIFEST)
            && let Some(Value::Object(manifest)) = version.get_mut("manifest")
        {
            manifest.extend(unknown);
        }
    }
    serde_json::json!(Stored { format: FORMAT, deployment }).to_string()
}

fn versions(deployment: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    let versions = deployment.get_mut("versions").and_then(Value::as_array_mut);
    versions.into_iter().flatten().filter_map(Value::as_object_mut)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_later_release_has_added_is_kept() {
        let mut manifest = json!(Manifest::named("a".parse().unwrap()));
        manifest["later-key"] = 1.into();
        let version = json!({
            "number": 1, "digest": "", "size": 0, "usage": "", "deployed_at": "2027-01-01T00:00:00Z",
            "manifest": manifest, "withdrawn": null, "later": 2,
        });
        let deployment = json!({
            "versions": [version], "earlier": [], "active": 1, "later": 3,
            "settings": { "a": { "value": "", "secret": false, "later": 4 } },
            "canary": { "version": 1, "percent": 1, "baseline": VersionStats::default(), "later": 5 },
        });
        let stored = json!({ "format": 1, "release": deployment });

        let read = decode(&stored.to_string()).unwrap();

        assert_eq!(&*read.active().unwrap().manifest.name, "a");
        assert_eq!(encode(&read).parse::<Value>().unwrap(), stored);
    }
}
