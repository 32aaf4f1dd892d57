use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    deploy::Share,
    model::Name,
    store::{DueCounts, QueueStatus, Recent, SourceStatus},
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Statuses {
    pub tenants: Vec<Status>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub tenant: Name,
    pub queues: Vec<Queue>,
    /// Why this runner cannot use the tenant's database, while it cannot.
    pub database_error: Option<String>,
    /// Why this runner cannot use the tenant's mail relay, while it cannot.
    pub relay_error: Option<String>,
    /// In a list of tenants, why this one's queues could not be read.
    pub redis_error: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    pub name: Name,
    /// Missing if the handler is undeployed.
    pub version: Option<u32>,
    pub canary: Option<Share>,
    /// The newest version, if it withdrew itself as a canary.
    pub withdrawn: Option<Withdrawn>,
    #[serde(flatten)]
    pub counts: QueueStatus,
    #[serde(flatten)]
    pub due_counts: DueCounts,
    pub sources: Vec<SourceStatus>,
    pub recent: Recent,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Paused {
    pub name: Name,
    pub paused: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Withdrawn {
    pub version: u32,
    pub why: String,
}

/// Throughput, backlog and latency over time, for all runners together.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "History")]
pub struct Charts {
    /// When the first step began, in Unix milliseconds.
    pub start_ms: u64,
    pub step_ms: u64,
    pub total: Series,
    pub queues: BTreeMap<Name, Series>,
}

/// One value for each step, the oldest first.
#[derive(Default, Serialize, JsonSchema)]
pub struct Series {
    /// Attempts a second.
    pub done: Vec<f32>,
    /// Attempts a second.
    pub failed: Vec<f32>,
    /// The most jobs that were seen to be due.
    pub backlog: Vec<u64>,
    /// The mean, if any job ran.
    pub lateness_ms: Vec<Option<f32>>,
    /// The mean, if any job ran.
    pub run_ms: Vec<Option<f32>>,
}
