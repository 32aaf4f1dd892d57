//! The JSON types of the API's requests and responses. The CLI uses the same types.

mod handlers;
mod jobs;
mod queues;
mod tenants;

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{handlers::*, jobs::*, queues::*, tenants::*};
use crate::model::JobId;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub error: String,
    /// The job that died, for a producer that waited on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<JobId>,
}

/// Bytes: a plain string if they are UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub count: u64,
}
