use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error, SeqAccess, Visitor},
};

use super::Data;
use crate::{
    model::{JobId, LogLine, State},
    store::ActionOutcome,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bulk {
    #[serde(deserialize_with = "Bulk::bounded")]
    pub jobs: Vec<NewJob>,
}

impl Bulk {
    pub const MAX_JOBS: usize = 1000;

    /// Stops parsing at the first job over the limit, because a body of `{}`s grows fifty-fold when
    /// parsed.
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

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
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

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct Jobs<T> {
    pub jobs: Vec<T>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub id: JobId,
    pub queue: String,
    pub state: State,
    /// The job's attempts so far, counting one that is running.
    pub attempts: u32,
    pub key: Option<String>,
    pub lane: Option<String>,
    pub priority: i8,
    /// When a waiting job is due. For any other, when it was first due.
    #[schemars(with = "String")]
    pub due: Timestamp,
    /// When the job entered its state. Missing for a waiting job.
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// The version that is running it or has done it.
    pub version: Option<u32>,
    /// A large payload is left out of lists, and is not kept once the job has finished.
    pub payload: Option<Data>,
    pub metadata: BTreeMap<String, String>,
    /// The last attempt's error, unless the job is done.
    pub error: Option<String>,
    pub history: Vec<Attempt>,
    /// A done job's result, or its start if `result_size` is larger.
    pub result: Option<Data>,
    pub result_size: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub attempt: u32,
    pub version: u32,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub error: Option<String>,
    pub log: Vec<LogLine>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Acted {
    pub id: JobId,
    pub status: ActionOutcome,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Errors {
    /// The groups, the largest first.
    pub errors: Vec<ErrorGroup>,
    /// How many groups there are, on all pages.
    pub total: usize,
    /// Every dead letter from before this time is counted.
    #[schemars(with = "String")]
    pub as_of: Timestamp,
}

/// Dead letters whose errors differ only in ids, numbers and addresses.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ErrorGroup {
    pub id: String,
    pub pattern: String,
    /// The start of the latest job's error.
    pub example: String,
    pub count: usize,
    #[schemars(with = "String")]
    pub first: Timestamp,
    #[schemars(with = "String")]
    pub last: Timestamp,
    /// The group's latest job.
    pub job: JobId,
}
