use std::{
    ffi::OsString,
    io::{IsTerminal, Write},
};

use anyhow::{Context, Result, bail};
use serde_json::json;
use ureq::http::{Method, Response, StatusCode};

use super::{
    Global,
    client::Client,
    input,
    output::{self, progress},
};
use crate::{
    api::views::{self, Data},
    model::Name,
    store::{EnqueueStatus, Enqueued},
};

const BATCH_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Enqueue {
    /// The name of its handler
    queue: Name,
    /// The payload itself, @FILE, or - for standard input
    #[arg(allow_negative_numbers = true)]
    payload: OsString,
    /// Run it after this long, such as 90s or "1h 30m"
    #[arg(long = "in", value_name = "DURATION", conflicts_with = "at")]
    delay: Option<String>,
    /// Run it at this time: RFC 3339 or Unix seconds
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Drop it if a job with this key is waiting
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Replace the waiting job with this key instead
    #[arg(long, requires = "key")]
    replace: bool,
    /// Jobs that share a lane run one at a time, in order
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    lane: Option<String>,
    /// Among due jobs, higher runs first (-128 to 127)
    #[arg(long, default_value_t = 0, allow_negative_numbers = true, value_name = "N")]
    priority: i8,
    /// Wait for the job to end, and print its result
    #[arg(long)]
    wait: bool,
    /// Add one job for each line that is not blank
    #[arg(long, conflicts_with_all = ["wait", "key"])]
    lines: bool,
}

impl Enqueue {
    pub fn run(self, global: &Global) -> Result<()> {
        let client = Client::new(global)?;
        if self.lines { self.many(global, &client) } else { self.one(global, &client) }
    }

    fn one(self, global: &Global, client: &Client) -> Result<()> {
        let flag = |set: bool| set.then(|| "true".to_owned());
        let query = [
            ("in", self.delay),
            ("at", self.at),
            ("key", self.key),
            ("replace", flag(self.replace)),
            ("lane", self.lane),
            ("priority", Some(self.priority.to_string())),
            ("wait", flag(self.wait)),
            ("timeout", self.wait.then(|| "365d".into())),
        ];
        let path = format!("queues/{}/jobs", self.queue);
        let response = client.request(Method::POST, &path, &query, &input::bytes(self.payload)?)?;
        if response.status() != StatusCode::ACCEPTED {
            return print_result(global, &response);
        }
        let enqueued: Enqueued = serde_json::from_slice(response.body())?;
        let id = enqueued.id;
        if self.wait {
            bail!("job {id} is enqueued, but its result did not come: see `duly job {id}`");
        }
        // Standard output holds the id alone, for scripts.
        match enqueued.status {
            _ if global.json => {}
            EnqueueStatus::Queued => {}
            EnqueueStatus::Replaced => eprintln!("It replaced the waiting job with the same key."),
            EnqueueStatus::Duplicate => {
                eprintln!("Dropped as a duplicate: job {id} waits with this key.")
            }
        }
        global.output().show(&enqueued, |_| id.to_string())
    }

    fn many(self, global: &Global, client: &Client) -> Result<()> {
        let text = input::text(self.payload)?;
        let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
        let lines: Vec<(&str, usize)> = lines.filter(|(line, _)| !line.is_empty()).collect();
        let Self { queue, delay, at, lane, priority, .. } = self;
        let template = views::NewJob { delay, at, lane, priority, ..Default::default() };

        let bar = progress(format!("enqueueing to {queue}"), Some(lines.len()))?;
        let mut ids = Vec::with_capacity(lines.len());
        for batch in batches(&lines) {
            let job = |&(line, _): &(&str, _)| views::NewJob {
                payload: Some(Data::Text(line.into())),
                ..template.clone()
            };
            let bulk = views::Bulk { jobs: batch.iter().map(job).collect() };
            let sent = client.send(Method::POST, &format!("queues/{queue}/bulk"), &bulk);
            let views::Jobs::<Enqueued> { jobs } =
                sent.inspect_err(|_| bar.abandon()).with_context(|| {
                    format!(
                        "stopped at line {}, after enqueueing the {} jobs before it",
                        batch[0].1,
                        ids.len()
                    )
                })?;
            bar.inc(jobs.len() as u64);
            ids.extend(jobs.iter().map(|job| job.id));
        }
        bar.finish_and_clear();
        let count = ids.len();
        global.output().show(&json!({ "count": count, "ids": ids }), |_| {
            output::jobs(count as u64, "enqueued")
        })
    }
}

/// Splits lines into bulk requests. An oversized line gets a request of its own, so that its
/// refusal names that line.
fn batches<'a>(lines: &'a [(&'a str, usize)]) -> impl Iterator<Item = &'a [(&'a str, usize)]> {
    let (mut jobs, mut bytes) = (0, 0);
    lines.chunk_by(move |(line, _), (next, _)| {
        (jobs, bytes) = (jobs + 1, bytes + line.len());
        let fits = jobs < views::Bulk::MAX_JOBS && bytes + next.len() <= BATCH_BYTES;
        if !fits {
            (jobs, bytes) = (0, 0);
        }
        fits
    })
}

/// Prints a job's result. Without `--json`, a pipe or a file gets its exact bytes.
fn print_result(global: &Global, response: &Response<Vec<u8>>) -> Result<()> {
    let mut stdout = std::io::stdout();
    if !global.json && !stdout.is_terminal() {
        stdout.write_all(response.body())?;
        return Ok(stdout.flush()?);
    }
    let id = response.headers().get("duly-job-id").and_then(|id| id.to_str().ok());
    let result = Data::new(response.body());
    global.output().show(&json!({ "id": id, "result": result }), |_| output::data(&result))
}
