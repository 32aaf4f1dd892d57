use anyhow::{Result, ensure};

use super::{Global, SetUp, output::table};
use crate::server::{self, Finding, Severity};

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    set_up: SetUp,
}

impl Doctor {
    pub fn run(self, global: &Global) -> Result<()> {
        let diagnosis = super::block_on(server::diagnose(&global.options(self.set_up)?))?;
        global.output().show(&diagnosis, |diagnosis| {
            let row = |Finding { severity, subject, detail }: &Finding| {
                let severity = match severity {
                    Severity::Ok => "ok",
                    Severity::Note => "note",
                    Severity::Warning => "warning",
                    Severity::Failure => "FAILURE",
                };
                vec![severity.into(), subject.clone(), detail.clone()]
            };
            let findings = table(&["", "SUBJECT", "FINDING"], diagnosis.findings.iter().map(row));
            format!("{findings}\n\n{}", diagnosis.promise)
        })?;
        ensure!(diagnosis.worst() < Severity::Failure, "the set-up has failures");
        Ok(())
    }
}
