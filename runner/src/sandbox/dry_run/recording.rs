//! What a handler did, or would have done, in a dry run. `duly try --json` prints these fields.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Recording {
    pub sql: Vec<Statement>,
    pub writes: Vec<Vec<String>>,
    pub steps: Vec<Step>,
    pub follow_ups: Vec<FollowUp>,
    /// Each is a queue and a key.
    pub cancels: Vec<(String, String)>,
    pub mail: Vec<Mail>,
    /// Each is a method and a URL.
    pub http: Vec<String>,
    /// What the dry run let pass, and a real attempt would not.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub result: String,
}

#[derive(Serialize, Deserialize)]
pub struct Statement {
    pub statement: String,
    pub params: Vec<serde_json::Value>,
    /// How many rows it returned or matched.
    pub rows: u64,
    /// The first of those that it returned.
    pub sample: Vec<Vec<serde_json::Value>>,
    pub ms: f64,
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub writes: Vec<Vec<String>>,
    /// The check that did not hold.
    pub refused: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct FollowUp {
    pub queue: String,
    pub payload: String,
    pub after_ms: Option<u64>,
    pub at_ms: Option<u64>,
    pub key: Option<String>,
    pub lane: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Mail {
    pub to: Vec<String>,
    pub subject: String,
    pub text: String,
}
