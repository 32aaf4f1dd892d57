//! The JSON that the API takes and gives. The CLI reads and writes the same types.

use std::{collections::BTreeMap, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error, SeqAccess, Visitor},
};

use crate::{
    config::Manifest,
    model::{JobId, LogLine, Name, State, time::Span},
    store::{QueueStatus, Response, Scope, SourceStatus, Token},
};

#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub error: String,
    /// The job that died, for a producer that waited on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<JobId>,
}

/// Bytes: a plain string if they are UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Data {
    Text(String),
    Binary { base64: String },
}

impl Data {
    pub fn new(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, base64::DecodeError> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Binary { base64 } => BASE64_STANDARD.decode(base64),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub manifest: Manifest,
    /// In base64.
    pub component: String,
    /// The percentage of attempts to give it, beside the active version.
    pub canary: Option<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Handlers {
    pub handlers: Vec<Version>,
}

#[derive(Serialize, Deserialize)]
pub struct Versions {
    pub versions: Vec<Version>,
}

#[derive(Serialize, Deserialize)]
pub struct Version {
    pub name: Name,
    pub version: u32,
    pub active: bool,
    /// Its percentage of the attempts, while it is the canary.
    pub canary: Option<u8>,
    /// Why it was withdrawn as a canary, if it was.
    pub withdrawn: Option<String>,
    pub done: u64,
    /// Attempts.
    pub failed: u64,
    /// The mean run time of the jobs that are done.
    pub mean_ms: Option<f64>,
    pub digest: String,
    pub size: usize,
    pub deployed_at: Timestamp,
    pub manifest: Manifest,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub tenant: Name,
    pub queues: Vec<Queue>,
    /// Why this runner cannot use the tenant's database, while it cannot.
    pub database_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Queue {
    pub name: Name,
    /// Missing if the handler is undeployed.
    pub version: Option<u32>,
    #[serde(flatten)]
    pub counts: QueueStatus,
    pub sources: Vec<SourceStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct Paused {
    pub name: Name,
    pub paused: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bulk {
    #[serde(deserialize_with = "Bulk::bounded")]
    pub jobs: Vec<NewJob>,
}

impl Bulk {
    pub const MAX_JOBS: usize = 1000;

    /// Stops at the first job too many. A body of `{}`s takes fifty times its size once parsed.
    fn bounded<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<NewJob>, D::Error> {
        struct Bounded;

        impl<'de> Visitor<'de> for Bounded {
            type Value = Vec<NewJob>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "a list of at most {} jobs", Bulk::MAX_JOBS)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                let jobs = std::iter::from_fn(|| list.next_element().transpose());
                let jobs: Vec<_> = jobs.take(Bulk::MAX_JOBS + 1).collect::<Result<_, _>>()?;
                match jobs.len() {
                    ..=Bulk::MAX_JOBS => Ok(jobs),
                    too_many => Err(Error::invalid_length(too_many, &self)),
                }
            }
        }

        input.deserialize_seq(Bounded)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewJob {
    pub payload: Option<Data>,
    #[serde(rename = "in")]
    pub delay: Option<String>,
    pub at: Option<String>,
    pub key: Option<String>,
    #[serde(default)]
    pub replace: bool,
    pub lane: Option<String>,
    #[serde(default)]
    pub priority: i8,
}

#[derive(Serialize, Deserialize)]
pub struct Jobs<T> {
    pub jobs: Vec<T>,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub queue: String,
    pub state: State,
    /// Those that it has had, counting one that is running.
    pub attempts: u32,
    pub key: Option<String>,
    pub lane: Option<String>,
    pub priority: i8,
    /// When a waiting job is due, or when any other first was.
    pub due: Timestamp,
    /// When a running job was claimed, or when an ended one ended.
    pub since: Option<Timestamp>,
    /// The version that is running it or has done it.
    pub version: Option<u32>,
    /// Missing if it is large, and the job is in a list or has finished.
    pub payload: Option<Data>,
    pub metadata: BTreeMap<String, String>,
    /// The last attempt's.
    pub error: Option<String>,
    pub history: Vec<Attempt>,
    /// A done job's result, or its start if `result_size` is larger.
    pub result: Option<Data>,
    pub result_size: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub attempt: u32,
    pub version: u32,
    pub at: Timestamp,
    pub error: Option<String>,
    pub log: Vec<LogLine>,
}

#[derive(Serialize, Deserialize)]
pub struct Acted {
    pub id: JobId,
    pub status: Response,
}

#[derive(Serialize, Deserialize)]
pub struct Count {
    pub count: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Statuses {
    pub tenants: Vec<Status>,
}

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub settings: BTreeMap<String, Setting>,
}

#[derive(Serialize, Deserialize)]
pub struct Setting {
    /// Missing for a secret.
    pub value: Option<String>,
    pub secret: bool,
    /// It comes from `duly config set`, not from the manifest.
    pub overrides: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: Option<String>,
    pub scope: Option<Scope>,
    pub expires_in: Option<Span>,
}

#[derive(Serialize, Deserialize)]
pub struct Issued {
    pub token: String,
    pub tenant: Name,
    #[serde(flatten)]
    pub details: Token,
}

#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub tokens: Vec<Token>,
}
