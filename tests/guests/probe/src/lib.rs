//! A handler for tests. Its payload is a JSON list of steps, and its result lists what each gave.
//! A payload that is no such list runs the steps in the setting `steps`. In any text, `$id` and
//! `$payload` stand for the job's.

mod json;
mod wasi;

use std::{
    hint::black_box,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use duly::{prelude::*, wit};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Step {
    Job,
    Config(String),
    Log(String),
    Query(String, Vec<Value>),
    Execute(String, Vec<Value>),
    Rollback,
    Read(Vec<String>),
    Write(Vec<String>),
    WriteNow(String, Vec<(Vec<String>, String, Value)>, Vec<Vec<String>>),
    Enqueue(json::NewJob),
    Cancel(String, String),
    /// Waits until a Redis key exists.
    Gate(String),
    /// Gives the step's error instead of failing.
    Try(Box<Step>),
    /// Runs the step only on this attempt.
    On(u32, Box<Step>),
    Times(u32, Box<Step>),
    Retry(String, Option<u64>),
    Snooze(String, Option<u64>),
    Fatal(String),
    Panic(String),
    Spin,
    Recurse,
    Allocate,
    /// A result of this many bytes.
    Fill(usize),
    /// Stages a write of this many bytes.
    WriteFill(usize),
    /// A POST to a URL.
    Http(String, String),
    /// A mail to an address, with a subject and headers.
    Mail(String, String, Vec<(String, String)>),
    /// A mail from a sender to some addresses, with one file's name, type and bytes.
    MailFile(String, Vec<String>, (String, String, Vec<u8>)),
    /// Counts the jobs that this instance has run.
    Count,
    Wasi(wasi::Step),
}

#[handler]
fn probe(job: Job) -> Result<Value> {
    let payload = String::from_utf8_lossy(&job.payload);
    let script = match payload.starts_with('[') {
        true => payload.to_string(),
        false => config::require("steps")?.replace("$payload", &payload),
    };
    let steps: Vec<Step> = serde_json::from_str(&script.replace("$id", &job.id)).map_err(fatal)?;
    steps.iter().map(|step| run(step, &job)).collect()
}

fn run(step: &Step, job: &Job) -> Result<Value> {
    let postponed = |error: Error, ms: &Option<u64>| match ms {
        Some(ms) => error.after(Duration::from_millis(*ms)),
        None => error,
    };
    Ok(match step {
        Step::Job => json::job(job),
        Step::Config(name) => json!(config::get(name)),
        Step::Log(line) => {
            log::info(line);
            Value::Null
        }
        Step::Query(statement, params) => {
            json::rows(wit::sql::query(statement, &json::params(params))?)
        }
        Step::Execute(statement, params) => {
            let changes = sql::execute(statement, json::params(params))?;
            json!({ "rows": changes.rows_affected, "id": changes.last_insert_id })
        }
        Step::Rollback => {
            sql::rollback();
            Value::Null
        }
        Step::Read(words) => json::reply(wit::redis::read(&json::command(words))?),
        Step::Write(words) => json!(wit::redis::write(&json::command(words))?),
        Step::WriteNow(name, checks, writes) => {
            let checks: Vec<_> = checks.iter().map(json::check).collect();
            let writes: Vec<_> = writes.iter().map(|words| json::command(words)).collect();
            match wit::redis::write_now(name, &checks, &writes)? {
                redis::Verdict::Applied(replies) => replies.into_iter().map(json::reply).collect(),
                redis::Verdict::Refused(check) => json!({ "refused": check }),
            }
        }
        Step::Enqueue(new) => json!(wit::jobs::enqueue(&new.to_wit())?),
        Step::Cancel(queue, key) => json!(jobs::cancel(queue, key)?),
        Step::Gate(key) => {
            while !redis::exists(key)? {
                wasi::sleep(5);
            }
            Value::Null
        }
        Step::Try(step) => run(step, job).unwrap_or_else(|error| json::error(&error)),
        Step::On(attempt, step) if *attempt == job.attempt => run(step, job)?,
        Step::On(..) => Value::Null,
        Step::Times(count, step) => (0..*count).try_fold(Value::Null, |_, _| run(step, job))?,
        Step::Retry(reason, ms) => return Err(postponed(retry(reason), ms)),
        Step::Snooze(reason, ms) => return Err(postponed(snooze(reason), ms)),
        Step::Fatal(reason) => return Err(fatal(reason)),
        Step::Panic(message) => panic!("{message}"),
        Step::Spin => loop {
            black_box(());
        },
        Step::Recurse => json!(recurse()),
        Step::Allocate => loop {
            black_box(vec![1u8; 1 << 20].leak());
        },
        Step::Fill(bytes) => json!("x".repeat(*bytes)),
        Step::WriteFill(bytes) => json!(redis::set("fill", vec![0; *bytes])?),
        Step::Http(url, body) => {
            let response = http::post(url, body).header("x-job", &job.id).send()?;
            json!([response.status, String::from_utf8_lossy(&response.body)])
        }
        Step::Mail(to, subject, headers) => {
            let file = mail::Attachment {
                name: "a.csv".into(),
                content_type: "text/csv".into(),
                body: b"1,2".into(),
            };
            let plain = mail::new(to, subject, ".\r\nText");
            json!(
                mail::Message {
                    headers: headers.clone(),
                    html: Some("<p>".into()),
                    attachments: vec![file],
                    ..plain
                }
                .send()?
            )
        }
        Step::MailFile(sender, to, file) => {
            let (name, content_type, body) = file.clone();
            let message = mail::Message {
                sender: Some(sender.clone()),
                to: to.clone(),
                attachments: vec![mail::Attachment { name, content_type, body }],
                ..mail::new("", "A file", "Here it is.")
            };
            json!(message.send()?)
        }
        Step::Count => {
            static JOBS: AtomicU32 = AtomicU32::new(1);
            json!(JOBS.fetch_add(1, Ordering::Relaxed))
        }
        Step::Wasi(step) => step.run()?,
    })
}

/// Keeps nothing in linear memory, so it is the machine's stack that runs out.
fn recurse() -> u32 {
    static NEXT: std::sync::OnceLock<fn() -> u32> = std::sync::OnceLock::new();
    NEXT.get_or_init(|| black_box(recurse))().rotate_left(1)
}
