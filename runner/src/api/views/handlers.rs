use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Value, value::RawValue};

use crate::{config::Manifest, model::Name, store::VersionStats};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// The manifest, as JSON or as a string that holds a `handler.toml`. Its name must be the
    /// handler's. If it is missing, the manifest of the last active version is kept.
    #[serde(default, deserialize_with = "Upload::manifest")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub manifest: Option<Manifest>,
    /// The WebAssembly component, in base64.
    pub component: String,
    /// Deploy it as a canary that gets this percentage of the attempts.
    pub canary: Option<u8>,
}

impl Upload {
    /// The most bytes of a manifest in a request. It allows for comments and white space.
    pub const MAX_MANIFEST: usize = 1 << 20;

    /// Parses an upload. Only a syntax error keeps its line and column. Any other error is about a
    /// value, whose position in the request means nothing to the manifest's author.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(json).map_err(|error| {
            let (message, line, column) = (error.to_string(), error.line(), error.column());
            let bare = message.strip_suffix(&format!(" at line {line} column {column}"));
            bare.filter(|_| error.is_data()).unwrap_or(&message).into()
        })
    }

    fn manifest<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Manifest>, D::Error> {
        let json = <&RawValue>::deserialize(input)?.get();
        if json.len() > Self::MAX_MANIFEST {
            return Err(Error::custom(format!(
                "a manifest is at most {} bytes",
                Manifest::MAX_SIZE
            )));
        }
        match serde_json::from_str(json).map_err(Error::custom)? {
            Value::Null => Ok(None),
            Value::String(toml) => Manifest::from_toml(&toml).map(Some).map_err(Error::custom),
            json => Manifest::from_json(json).map(Some).map_err(Error::custom),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Handlers {
    /// The active version of each deployed handler.
    pub handlers: Vec<Version>,
    /// The newest version of each undeployed handler.
    #[serde(default)]
    pub undeployed: Vec<Version>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Versions {
    pub versions: Vec<Version>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub name: Name,
    pub version: u32,
    pub active: bool,
    /// A rollback of the active version would return to it.
    pub previous: bool,
    /// Its percentage of the attempts, while it is the canary.
    pub canary: Option<u8>,
    /// Why it was withdrawn as a canary, if it was.
    pub withdrawn: Option<String>,
    pub done: u64,
    /// Failed attempts.
    pub failed: u64,
    /// The mean run time of the jobs that are done.
    pub mean_ms: Option<f64>,
    /// While there is a canary, its figures and the active version's since the canary began.
    pub trial: Option<Trial>,
    pub digest: String,
    pub size: usize,
    #[schemars(with = "String")]
    pub deployed_at: Timestamp,
    pub manifest: Manifest,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    pub done: u64,
    /// Failed attempts.
    pub failed: u64,
    /// The mean run time of the jobs that are done.
    pub mean_ms: Option<f64>,
}

impl From<VersionStats> for Trial {
    fn from(version_stats: VersionStats) -> Self {
        Self {
            done: version_stats.done,
            failed: version_stats.failed,
            mean_ms: version_stats.mean_ms(),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Setting")]
pub struct NewSetting {
    pub value: String,
    #[serde(default)]
    pub secret: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub settings: BTreeMap<String, Setting>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ShownSetting")]
pub struct Setting {
    /// Missing for a secret.
    pub value: Option<String>,
    pub secret: bool,
    /// It comes from `duly config set`, not from the manifest.
    pub overrides: bool,
}
