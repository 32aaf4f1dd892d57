//! What is known of an attempt that did not commit. `judge.rs` decides what follows from it.

use std::time::Duration;

use super::time::Span;

/// How an attempt ended, if not in success.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The handler failed, trapped or timed out, or its SQL did not commit.
    Retry { error: String, after: Option<Duration> },
    /// The handler asked to run later.
    Snooze { reason: String, after: Option<Duration> },
    /// No attempt can succeed.
    Fatal(String),
    /// The runner died or froze, so its lease on the job ran out.
    Lost,
    /// The runner ended the attempt for a reason of its own, such as a shutdown or a cancel.
    Interrupted,
}

impl Failure {
    pub fn retry(error: impl Into<String>) -> Self {
        Self::Retry { error: error.into(), after: None }
    }

    pub fn timed_out(timeout: Span) -> Self {
        Self::retry(format!("the handler ran past its `timeout` of {timeout}"))
    }

    /// The text for the job's history. An interruption has none, since it says nothing of the job.
    pub fn describe(&self) -> Option<String> {
        match self {
            Self::Retry { error, .. } | Self::Fatal(error) => Some(error.clone()),
            Self::Snooze { reason, .. } => Some(format!("snoozed: {reason}")),
            Self::Lost => Some("the runner was lost: its lease on the job ran out".into()),
            Self::Interrupted => None,
        }
    }
}

/// A server that attempts depend on. If several fail during one attempt, the one listed first here
/// counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Server {
    Redis,
    Database,
    Relay,
}

/// Something that went wrong between an attempt and a server.
#[derive(Clone, Debug)]
pub struct Fault {
    pub server: Server,
    pub kind: FaultKind,
    pub message: String,
}

/// The kinds of fault, from the most severe to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    /// The server is known to be down: it cannot be reached, or has failed a probe.
    Down,
    /// The connection broke. The job itself may have caused that.
    Disconnected,
    /// The server failed a request through no fault of the handler, such as the receipt's INSERT.
    RequestFailed,
    /// Other clients got in the way, as in a deadlock or at a limit on connections.
    Contended,
    /// The server refused the handler's request with an error that can also mean an outage, such as
    /// a missing grant or a full disk.
    Ambiguous,
}

impl Fault {
    pub fn new(server: Server, kind: FaultKind) -> Self {
        let name = match server {
            Server::Redis => "Redis",
            Server::Database => "the database",
            Server::Relay => "the relay",
        };
        Self { server, kind, message: format!("{name} could not serve the attempt") }
    }
}
