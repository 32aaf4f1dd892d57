//! The backend of `duly try`, and so all that sets a dry run apart from a real attempt. Reads and SQL
//! statements are real. Whatever could not be rolled back is only recorded.

mod recording;

use std::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use async_trait::async_trait;
use http_body_util::BodyExt;
use hyper::{Request, Response};
use wasmtime_wasi_http::{RequestOptions, WasiBody};

pub use self::recording::Recording;
use self::recording::{FollowUp, Mail, Statement};
use super::{
    backend::{Backend, HttpResult, RelayContact},
    console::Console,
    live::{Live, http, mail},
    wit::mail::Message,
};
use crate::{
    model::{Due, Effect, HostError, Name, Server, command::Command},
    sql::{Commit, KeepRows, QueryResult, Receipt, SqlError, Transaction, Value},
    store::{self, CommandError, Cost, FencedId, Reply, Step, Verdict},
};

/// Rows of each query that are recorded.
const SAMPLE_ROWS: usize = 10;

pub struct DryRun {
    live: Live,
    recording: Mutex<Recording>,
}

impl DryRun {
    pub fn new(live: Live) -> Self {
        Self { live, recording: Mutex::default() }
    }

    pub fn recording(&self) -> MutexGuard<'_, Recording> {
        self.recording.lock().unwrap()
    }
}

#[async_trait]
impl Backend for DryRun {
    async fn run_sql(
        &self,
        transaction: &mut Transaction,
        statement: &str,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult, SqlError> {
        let start = Instant::now();
        let result = self.live.run_sql(transaction, statement, params, keep).await;
        let json = |values: &[Value]| values.iter().map(Into::into).collect();
        let (rows, affected) =
            result.as_ref().map_or((&[][..], 0), |it| (&it.rows, it.rows_affected));
        self.recording().sql.push(Statement {
            statement: statement.into(),
            params: json(params),
            rows: affected.max(rows.len() as u64),
            sample: rows.iter().take(SAMPLE_ROWS).map(|row| json(row)).collect(),
            ms: start.elapsed().as_secs_f64() * 1000.0,
            error: result.as_ref().err().map(ToString::to_string),
        });
        result
    }

    async fn read_redis(&self, command: &Command) -> Result<Reply, CommandError> {
        self.live.read_redis(command).await
    }

    /// Makes the checks, and none of the writes.
    async fn run_step(&self, _: FencedId, step: &Step) -> Result<Verdict, CommandError> {
        let verdict =
            store::commands::write_now(&self.live.queue, None, step, self.live.limits()).await?;
        self.recording().steps.push(recording::Step {
            name: step.name.clone(),
            writes: step.writes.iter().map(words).collect(),
            refused: if let Verdict::CheckFailed(check) = verdict { Some(check) } else { None },
        });
        Ok(verdict)
    }

    async fn check_write(&self, write: &Command, cost: &mut Cost) -> Result<(), CommandError> {
        self.live.check_write(write, cost).await
    }

    /// Only warns, since a handler is often tried before those of its follow-ups are deployed.
    async fn check_deployed(&self, queue: &Name) -> Result<(), CommandError> {
        match self.live.check_deployed(queue).await {
            Err(CommandError::Refused(error)) => {
                self.recording().warnings.push(format!("a real attempt would fail: {error}"));
                Ok(())
            }
            checked => checked,
        }
    }

    async fn check_max_waiting(&self, staged: usize) -> Result<(), CommandError> {
        self.live.check_max_waiting(staged).await
    }

    fn on_staged(&self, effect: &Effect) {
        let mut recording = self.recording();
        match effect {
            Effect::Write(command) => recording.writes.push(words(command)),
            Effect::Cancel { queue, key } => {
                recording.cancels.push((queue.to_string(), key.clone()))
            }
            Effect::Enqueue { queue, job, .. } => recording.follow_ups.push(FollowUp {
                queue: queue.to_string(),
                payload: String::from_utf8_lossy(&job.body.payload).into(),
                after_ms: if let Due::AfterMs(ms) = job.due { Some(ms) } else { None },
                at_ms: if let Due::AtMs(ms) = job.due { Some(ms) } else { None },
                key: job.key.clone(),
                lane: job.lane.clone(),
            }),
            Effect::Result(result) => recording.result = String::from_utf8_lossy(result).into(),
        }
    }

    /// Composes the mail to find its mistakes, and needs no relay.
    async fn send_mail(
        &self,
        message: Message,
        id: &str,
        _: &mut RelayContact,
    ) -> Result<(), HostError> {
        let (to, subject, text) =
            (message.to.clone(), message.subject.clone(), message.text.clone());
        mail::compose(message, id, &mail::mailbox("try@localhost")?)?;
        self.recording().mail.push(Mail { to, subject, text });
        Ok(())
    }

    /// Answers with an empty 200. A host that is not allowed is only logged, so that a handler can
    /// be tried with no configuration.
    async fn send_http(
        &self,
        mut request: Request<WasiBody>,
        _: &RequestOptions,
        console: &Console,
    ) -> HttpResult<Response<WasiBody>> {
        let _ = http::allowed_origin(&self.live.tenant, request.uri(), console);
        self.recording().http.push(format!("{} {}", request.method(), request.uri()));
        while let Some(Ok(_)) = request.body_mut().frame().await {}
        Ok(Response::default())
    }

    /// Rolls back, and says how the commit would have gone.
    async fn commit(&self, mut transaction: Transaction, _: Receipt<'_>) -> Commit {
        let failure = transaction.failure().cloned();
        let _ = transaction.rollback().await;
        failure.map_or(Commit::Done, Commit::Failed)
    }

    /// A real probe writes a receipt, whose table may not exist. No job waits for this answer.
    async fn is_up_since(&self, _: Server, _: Instant) -> bool {
        true
    }
}

fn words(command: &Command) -> Vec<String> {
    command.words().map(|word| String::from_utf8_lossy(word).into()).collect()
}
