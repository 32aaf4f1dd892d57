//! A version of a handler, ready to run.

use std::{collections::BTreeMap, sync::Arc};

use bytesize::ByteSize;

use super::{context::QueueContext, instances::IdleInstances, transfer};
use crate::{
    config::{Manifest, TenantConfig},
    model::{Effects, Failure, Judgment, Record, Secrets, Settings, time::Span},
    sandbox::{AttemptContext, Execution, Handler, Instance, Instantiation, Job},
    store::Setting,
};

pub(super) struct LoadedVersion {
    pub number: u32,
    pub timeout: Span,
    pub max_payload: ByteSize,
    /// What the `config` import gives: the manifest's values under the operator's.
    pub settings: Arc<Settings>,
    pub program: Program,
}

/// The code that an attempt runs.
pub(super) enum Program {
    /// A deployed component. It has `idle` instances if its manifest says `instance = "reuse"`.
    Component { handler: Arc<Handler>, memory: ByteSize, idle: Option<IdleInstances> },
    /// The runner's own handler that moves a table's rows into a queue.
    TableTransfer,
}

impl LoadedVersion {
    /// Adds the secret ones of the operator's `settings` to `secrets`.
    pub fn component(
        (number, manifest): (u32, &Manifest),
        handler: Arc<Handler>,
        idle: Option<IdleInstances>,
        tenant: &TenantConfig,
        settings: &BTreeMap<String, Setting>,
        secrets: Arc<Secrets>,
    ) -> Self {
        let mut values = manifest.config.clone();
        values.extend(settings.iter().map(|(key, setting)| (key.clone(), setting.value.clone())));
        secrets
            .learn(settings.values().filter(|it| it.secret).map(|it| it.value.clone()).collect());
        Self {
            number,
            timeout: manifest.timeout(tenant),
            max_payload: tenant.max_payload,
            settings: Arc::new(Settings { values, secrets }),
            program: Program::Component { handler, memory: manifest.memory(tenant), idle },
        }
    }

    pub fn table_transfer() -> Self {
        Self {
            number: 1,
            timeout: transfer::TIMEOUT,
            max_payload: ByteSize(u64::MAX),
            settings: Arc::default(),
            program: Program::TableTransfer,
        }
    }

    /// Runs the job until it ends or `stop` does. Also returns the instance, if it may be reused.
    pub async fn run(
        &self,
        job: Job,
        context: AttemptContext,
        stop: impl Future<Output = Failure>,
    ) -> (Execution, Option<Instance>) {
        match &self.program {
            Program::Component { handler, memory, idle } => {
                let instantiation = match idle.as_ref().and_then(IdleInstances::take) {
                    Some(instance) => Instantiation::Reused(instance),
                    None => Instantiation::Fresh { memory: *memory, keep: idle.is_some() },
                };
                handler.run(job, context, instantiation, stop).await
            }
            Program::TableTransfer => (Box::pin(transfer::run(job, context, stop)).await, None),
        }
    }

    /// Lets a built-in program replace the outcome of a judged attempt.
    pub async fn override_outcome(
        &self,
        context: &QueueContext,
        job: &Record,
        outcome: Result<Effects, Judgment>,
    ) -> Result<Effects, Judgment> {
        match self.program {
            Program::Component { .. } => outcome,
            Program::TableTransfer => {
                Box::pin(transfer::override_outcome(context, job, outcome)).await
            }
        }
    }

    pub fn can_run_sql(&self) -> bool {
        match &self.program {
            Program::Component { handler, .. } => handler.imports("sql"),
            Program::TableTransfer => true,
        }
    }

    pub fn idle_instances(&self) -> Option<&IdleInstances> {
        match &self.program {
            Program::Component { idle, .. } => idle.as_ref(),
            Program::TableTransfer => None,
        }
    }

    /// Call it only after the commit: an instance whose job failed may hold what was rolled back.
    pub fn keep_for_reuse(&self, instance: Option<Instance>) {
        if let Some((idle, instance)) = self.idle_instances().zip(instance) {
            idle.keep(instance);
        }
    }
}
