//! `jobs`, `job`, `errors`, `retry`, `skip`, `cancel` and `purge`.

use anyhow::{Result, bail, ensure};
use clap::{ArgGroup, builder::PossibleValuesParser};

use super::{
    Global,
    client::Client,
    output::{self, brief, data, or_dash, short_time, table, time},
};
use crate::{
    api::views,
    model::{JobId, Name, State},
    store::{Action, ActionOutcome},
};

const GROUPS_AT_ONCE: usize = 1000;

fn states() -> PossibleValuesParser {
    PossibleValuesParser::new(State::ALL.map(|state| state.to_string()))
}

#[derive(clap::Args)]
pub struct List {
    queue: Name,
    /// Only jobs in this state
    #[arg(long, value_parser = states())]
    state: Option<String>,
    /// Only the dead letters of this group of `duly errors`
    #[arg(long, value_name = "GROUP")]
    error: Option<String>,
    /// The most to list of each state
    #[arg(long, default_value_t = 50, value_name = "N")]
    limit: usize,
}

impl List {
    pub fn run(self, global: &Global) -> Result<()> {
        let Self { queue, state, error, limit } = self;
        let query = [("state", state), ("error", error), ("limit", Some(limit.to_string()))];
        let jobs = Client::new(global)?.get(&format!("queues/{queue}/jobs"), &query)?;
        global.output().show(&jobs, |views::Jobs::<views::Job> { jobs }| {
            if jobs.is_empty() {
                return "No jobs.".into();
            }
            let row = |job: &views::Job| {
                vec![
                    job.id.to_string(),
                    job.state.to_string(),
                    job.attempts.to_string(),
                    short_time(job.since.unwrap_or(job.due)),
                    brief(&payload(job), 40),
                    brief(&or_dash(job.error.as_ref()), 80),
                ]
            };
            table(
                &["ID", "STATE", "ATTEMPTS", "DUE OR SINCE", "PAYLOAD", "ERROR"],
                jobs.iter().map(row),
            )
        })
    }
}

pub fn errors(global: &Global, queue: &Name) -> Result<()> {
    let row = |group: &views::ErrorGroup| {
        vec![
            group.id.clone(),
            group.count.to_string(),
            short_time(group.last),
            brief(&group.pattern, 100),
        ]
    };
    let client = Client::new(global)?;
    let page = |offset: usize| {
        let query =
            [("offset", Some(offset.to_string())), ("limit", Some(GROUPS_AT_ONCE.to_string()))];
        client.get::<views::Errors>(&format!("queues/{queue}/errors"), &query)
    };
    let mut all = page(0)?;
    for offset in (GROUPS_AT_ONCE..all.total).step_by(GROUPS_AT_ONCE) {
        all.errors.extend(page(offset)?.errors);
    }
    global.output().show(&all, |views::Errors { errors, .. }| match &errors[..] {
        [] => "No dead letters.".into(),
        groups => table(&["GROUP", "JOBS", "LATEST", "ERROR"], groups.iter().map(row)),
    })
}

fn payload(job: &views::Job) -> String {
    job.payload.as_ref().map_or("(large)".into(), data)
}

/// Shows the job with an id, or else the newest with a key, and names any others that have it.
pub fn show(global: &Global, id_or_key: &str) -> Result<()> {
    let client = Client::new(global)?;
    let by_id = |id: JobId| client.get::<views::Job>(&format!("jobs/{id}"), &[]);
    let no_such_id = match id_or_key.parse().map(by_id) {
        Ok(Ok(job)) => return global.output().show(&job, describe),
        Ok(Err(error)) => Some(error),
        Err(_) => None,
    };
    let views::Jobs::<views::Job> { mut jobs } =
        client.get("jobs", &[("key", Some(id_or_key.into()))])?;
    jobs.sort_by_key(|job| (!matches!(job.state, State::Done | State::Cancelled), job.id));
    let Some(newest) = jobs.pop() else {
        no_such_id.map_or(Ok(()), Err)?;
        bail!(
            "no job has the key {id_or_key:?}, and it is not a job id, which is 36 hexadecimal digits"
        );
    };
    global.output().show(&by_id(newest.id)?, |job| {
        let other = |job: &views::Job| format!("\n  {}  {}  {}", job.id, job.queue, job.state);
        let others: String = jobs.iter().rev().map(other).collect();
        let title = if jobs.is_empty() { "" } else { "\n\nOther jobs with this key:" };
        describe(job) + title + &others
    })
}

fn describe(job: &views::Job) -> String {
    let since = job.since.map(|since| format!(" since {}", time(since))).unwrap_or_default();
    let metadata: Vec<_> =
        job.metadata.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let fields = [
        ("id", Some(job.id.to_string())),
        ("queue", Some(job.queue.clone())),
        ("state", Some(format!("{}{since}", job.state))),
        ("due", Some(time(job.due))),
        ("attempts", Some(job.attempts.to_string())),
        ("version", job.version.map(|version| version.to_string())),
        ("key", job.key.clone()),
        ("lane", job.lane.clone()),
        ("priority", (job.priority != 0).then(|| job.priority.to_string())),
        ("metadata", (!metadata.is_empty()).then(|| metadata.join("\n"))),
        ("payload", Some(payload(job))),
        ("result", job.result.as_ref().map(data).filter(|result| !result.is_empty())),
    ];
    let field =
        |name: &str, value: &str| format!("{name:<10}{}", value.replace('\n', "\n          "));
    let mut lines: Vec<_> =
        fields.iter().filter_map(|(name, value)| Some(field(name, value.as_ref()?))).collect();
    for views::Attempt { attempt, version, at, error, log } in &job.history {
        // Version 0 marks a note of the runner's own, such as that a write was skipped.
        let (heading, label) = match version {
            0 => (String::new(), "  note"),
            _ => (format!("attempt {attempt}, version {version}, "), "  failed"),
        };
        lines.push(format!("\n{heading}{}", time(*at)));
        lines.extend(log.iter().map(|line| field(&format!("  {}", line.level), &line.message)));
        lines.extend(error.iter().map(|error| field(label, error)));
    }
    lines.join("\n")
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").required(true).args(["ids", "queue"]))]
#[command(group = ArgGroup::new("filter").args(["key", "state", "error"]).conflicts_with("ids"))]
pub struct Selection {
    /// The jobs, unless --queue chooses them
    #[arg(value_name = "ID")]
    ids: Vec<JobId>,
    /// Choose from this queue, by --key, --state or --error
    #[arg(long, requires = "filter")]
    queue: Option<Name>,
    /// The jobs with this key
    #[arg(long)]
    key: Option<String>,
    /// Every job in this state
    #[arg(long, value_parser = states())]
    state: Option<String>,
    /// A group of `duly errors`
    #[arg(long, value_name = "GROUP")]
    error: Option<String>,
}

impl Selection {
    pub fn run(self, global: &Global, action: Action) -> Result<()> {
        let client = Client::new(global)?;
        let done = match action {
            Action::Retry => "retried",
            Action::Skip => "resumed without the refused write",
            Action::Cancel => "cancelled",
            Action::Purge => "purged",
        };
        if let Some(queue) = self.queue {
            let query = [("key", self.key), ("state", self.state), ("error", self.error)];
            let count = client.post(&format!("queues/{queue}/jobs/{action}"), &query)?;
            return global
                .output()
                .show(&count, |&views::Count { count }| output::jobs(count, done));
        }

        // A refusal is printed, and the remaining jobs are still tried.
        let act = |id| client.post::<views::Acted>(&format!("jobs/{id}/{action}"), &[]);
        let jobs: Vec<_> = self
            .ids
            .iter()
            .filter_map(|id| act(id).inspect_err(output::print_error).ok())
            .collect();
        let refused = (self.ids.len() - jobs.len()) as u64;
        let line = |views::Acted { id, status }: &views::Acted| match status {
            ActionOutcome::Marked => {
                format!("{id} is running, and is cancelled unless it commits first")
            }
            _ => format!("{id} {done}"),
        };
        if !jobs.is_empty() {
            global.output().show(&views::Jobs { jobs }, |list| {
                list.jobs.iter().map(line).collect::<Vec<_>>().join("\n")
            })?;
        }
        ensure!(refused == 0, output::jobs(refused, &format!("not {done}")));
        Ok(())
    }
}
