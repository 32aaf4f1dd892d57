//! What a handler did, or would have done, under `duly try`.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::model::{Due, Effect, command::Command};

/// A loan with a trace is a rehearsal: steps, mail and requests are noted and not carried out.
#[derive(Clone, Default)]
pub struct Trace(Arc<Mutex<Events>>);

#[derive(Default, Serialize, Deserialize)]
pub struct Events {
    pub sql: Vec<Statement>,
    pub writes: Vec<Vec<String>>,
    pub steps: Vec<Step>,
    pub follow_ups: Vec<FollowUp>,
    /// Each is a queue and a key.
    pub cancels: Vec<(String, String)>,
    pub mail: Vec<Mail>,
    /// Each is a method and a URL.
    pub http: Vec<String>,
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

impl Trace {
    pub fn take(&self) -> Events {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub(super) fn note(&self, note: impl FnOnce(&mut Events)) {
        note(&mut self.0.lock().unwrap());
    }

    pub(super) fn staged(&self, effect: &Effect) {
        self.note(|events| match effect {
            Effect::Write(command) => events.writes.push(words(command)),
            Effect::Cancel { queue, key } => events.cancels.push((queue.to_string(), key.clone())),
            Effect::Enqueue { queue, job, .. } => events.follow_ups.push(FollowUp {
                queue: queue.to_string(),
                payload: String::from_utf8_lossy(&job.body.payload).into(),
                after_ms: if let Due::AfterMs(ms) = job.due { Some(ms) } else { None },
                at_ms: if let Due::AtMs(ms) = job.due { Some(ms) } else { None },
                key: job.key.clone(),
                lane: job.lane.clone(),
            }),
            Effect::Result(_) => {}
        });
    }
}

pub(super) fn words(command: &Command) -> Vec<String> {
    command.words().map(|word| String::from_utf8_lossy(word).into()).collect()
}
