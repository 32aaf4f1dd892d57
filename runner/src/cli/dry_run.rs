//! `try`: a dry run of a handler, which shows its effects and commits none.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, ensure};

use super::{
    Global, SetUp, handlers, input,
    output::{brief, progress},
};
use crate::{
    deploy::Wasm,
    model::{JobId, Name, time::Span},
    sandbox::Recording,
    server::{self, DryRunRequest, Input},
    worker::DryRunReport,
};

#[derive(clap::Args)]
pub struct Try {
    /// A folder with a handler.toml, or a .wasm file
    path: PathBuf,
    /// The payload itself, @FILE, or - for standard input [default: an empty one]
    #[arg(conflicts_with = "job", allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// Take the payload and metadata of this job, such as a dead letter
    #[arg(long, value_name = "ID")]
    job: Option<JobId>,
    /// The handler whose settings to use [default: the manifest's name]
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    set_up: SetUp,
}

impl Try {
    pub fn run(self, global: &Global) -> Result<()> {
        let (manifest, wasm) = handlers::read(&self.path, self.name)?;
        let input = match self.job {
            Some(id) => Input::Job(id),
            None => Input::Payload(input::bytes(self.payload.unwrap_or_default())?),
        };
        let bar = progress(format!("trying {}", manifest.name), None)?;
        let request =
            DryRunRequest { tenant: global.tenant.clone(), manifest, wasm: Wasm::new(wasm), input };
        let report =
            super::block_on(server::start_dry_run(&global.options(self.set_up)?, request))?;
        bar.finish_and_clear();

        let report = report?;
        global.output().show(&report, describe)?;
        ensure!(report.outcome == "done", "the handler did not succeed");
        Ok(())
    }
}

fn describe(report: &DryRunReport) -> String {
    let DryRunReport { outcome, result, error, after_ms, ms, recording, log } = report;
    let Recording { sql, writes, steps, follow_ups, cancels, mail, http, warnings, .. } = recording;
    let json =
        |values: &[serde_json::Value]| brief(&serde_json::Value::from(values).to_string(), 200);
    let statements = sql.iter().flat_map(|it| {
        let params =
            if it.params.is_empty() { String::new() } else { format!("  {}", json(&it.params)) };
        let how = it.error.clone().unwrap_or(format!(
            "{} row{}",
            it.rows,
            if it.rows == 1 { "" } else { "s" }
        ));
        let head = [format!("{}{params}", it.statement), format!("  {how}, {:.2} ms", it.ms)];
        head.into_iter().chain(it.sample.iter().map(|row| format!("  {}", json(row))))
    });
    let steps = steps.iter().map(|step| match step.refused {
        Some(check) => format!("{}: refused by check {check}", step.name),
        None => format!(
            "{}: {}",
            step.name,
            step.writes.iter().map(|words| words.join(" ")).collect::<Vec<_>>().join("; ")
        ),
    });
    let follow_ups = follow_ups.iter().map(|job| {
        let after = job
            .after_ms
            .filter(|&ms| ms > 0)
            .map(|ms| format!(" in {}", Span(std::time::Duration::from_millis(ms))));
        let when = after.or(job.at_ms.map(|ms| format!(" at {ms} ms"))).unwrap_or_default();
        let label = |name, value: &Option<String>| {
            value.iter().map(|it| format!(", {name} {it}")).collect::<String>()
        };
        let labels = label("key", &job.key) + &label("lane", &job.lane);
        format!("{}{when}{labels}: {}", job.queue, brief(&job.payload, 200))
    });
    let cancels = cancels.iter().map(|(queue, key)| format!("{queue}: cancel the key {key}"));
    let sections: [(&str, Vec<String>); 8] = [
        ("SQL, rolled back", statements.collect()),
        ("Redis steps, not applied", steps.collect()),
        (
            "Redis writes, not applied",
            writes.iter().map(|words| brief(&words.join(" "), 200)).collect(),
        ),
        ("Follow-ups, not enqueued", follow_ups.chain(cancels).collect()),
        (
            "Mail, not sent",
            mail.iter()
                .map(|mail| format!("to {}: {}", mail.to.join(", "), mail.subject))
                .collect(),
        ),
        ("HTTP, not sent but answered with an empty 200", http.clone()),
        (
            "Log",
            log.iter()
                .map(|line| format!("{:<5} {}", line.level.to_string(), line.message))
                .collect(),
        ),
        ("Warnings", warnings.clone()),
    ];
    let sections = sections.iter().filter(|(_, lines)| !lines.is_empty());
    let text: String =
        sections.map(|(title, lines)| format!("{title}\n  {}\n\n", lines.join("\n  "))).collect();
    let detail = result.as_ref().or(error.as_ref()).filter(|detail| !detail.is_empty());
    let delay =
        after_ms.map(|ms| format!(" (again in {})", Span(std::time::Duration::from_millis(ms))));
    let delay = delay.unwrap_or_default();
    format!(
        "{text}{outcome} in {ms:.1} ms{}{delay}",
        detail.map(|detail| format!(": {detail}")).unwrap_or_default()
    )
}
