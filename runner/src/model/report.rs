//! An attempt's report and log, as they are kept in its job's history.

use std::{mem::take, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Secrets;

/// One attempt in a job's history, which is stored as a JSON line for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: u32,
    /// The handler's version.
    pub version: u32,
    /// When the attempt was claimed, in Unix milliseconds.
    pub at_ms: u64,
    pub error: Option<String>,
    #[serde(default)]
    pub log: Vec<LogLine>,
}

impl Report {
    const MAX_ERROR: usize = 4096;

    pub fn encode(mut self) -> Vec<u8> {
        if let Some(error) = &mut self.error {
            clip(error, Self::MAX_ERROR);
        }
        let mut line = serde_json::to_vec(&self).expect("a report is plain data");
        line.push(b'\n');
        line
    }

    /// Reads a history. A line that was cut when the history was trimmed is left out.
    pub fn decode_all(history: &[u8]) -> Vec<Self> {
        let lines = history.split(|&byte| byte == b'\n');
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    pub level: Level,
    pub message: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// An attempt's log lines, within a budget of bytes. Over the budget the oldest lines are dropped,
/// because the last ones say why the attempt failed. Secrets are redacted before any line is returned.
pub struct Log {
    lines: std::collections::VecDeque<LogLine>,
    size: usize,
    budget: usize,
    dropped: u64,
    secrets: Arc<Secrets>,
}

impl Log {
    /// What a line costs beside its text, so that empty lines are bounded too.
    const LINE_COST: usize = 32;

    pub fn new(budget: usize, secrets: Arc<Secrets>) -> Self {
        Self { lines: Default::default(), size: 0, budget, dropped: 0, secrets }
    }

    pub fn push(&mut self, level: Level, mut message: String) {
        if message.len() > self.max_line() {
            self.secrets.redact_up_to(&mut message, self.max_line());
            clip(&mut message, self.max_line());
        }
        self.size += message.len() + Self::LINE_COST;
        self.lines.push_back(LogLine { level, message });
        while self.size > self.budget
            && let Some(oldest) = self.lines.pop_front()
        {
            self.size -= oldest.message.len() + Self::LINE_COST;
            self.dropped += 1;
        }
    }

    /// The longest line that is kept whole.
    pub fn max_line(&self) -> usize {
        self.budget / 2
    }

    /// Returns the redacted lines, and empties the log.
    pub fn drain(&mut self) -> Vec<LogLine> {
        let (mut lines, dropped) = (take(&mut self.lines), take(&mut self.dropped));
        self.size = 0;
        for line in &mut lines {
            self.secrets.redact_up_to(&mut line.message, self.budget);
        }
        if dropped > 0 {
            let message = format!("{dropped} earlier lines are over the tenant's `max-log`");
            lines.push_front(LogLine { level: Level::Info, message });
        }
        lines.into()
    }
}

fn clip(text: &mut String, max: usize) {
    if text.len() > max {
        *text = format!("{}…", &text[..text.floor_char_boundary(max)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_keeps_its_last_lines_and_says_so() {
        let mut log = Log::new(100, Arc::default());
        (0..10).for_each(|n| log.push(Level::Info, n.to_string()));
        let lines: Vec<_> = log.drain().into_iter().map(|line| line.message).collect();
        assert_eq!(lines, ["7 earlier lines are over the tenant's `max-log`", "7", "8", "9"]);
    }

    #[test]
    fn a_trimmed_history_still_reads() {
        let error = Some("two\nlines".to_string());
        let report = Report { attempt: 2, version: 1, at_ms: 5, error, log: vec![] };
        let line = report.clone().encode();
        assert_eq!(Report::decode_all(&[&line[9..], &line].concat()), [report]);
    }
}
