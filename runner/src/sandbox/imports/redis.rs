use super::common::Result;
use crate::{
    model::{Effect, HostError, NewJob, command::Command},
    sandbox::{context::AttemptContext, guest::Guest, wit::redis},
    store::{Check, Reply, Scalar, Step, Verdict},
};

/// Checks and writes in one `write-now`.
const MAX_STEP: usize = 100;
const MAX_OPERAND: usize = 4096;

impl redis::Host for Guest {
    async fn read(&mut self, command: redis::Command) -> Result<redis::Reply> {
        let command = self.read_command(command)?;
        let AttemptContext { backend, gate, calls, .. } = &mut self.context;
        gate.pass().await;
        Ok(calls.redis.track(backend.read_redis(&command)).await?.into())
    }

    async fn write(&mut self, command: redis::Command) -> Result<()> {
        let AttemptContext { backend, tenant, calls, .. } = &mut self.context;
        let command = Command::write(&command.name, command.args, &tenant.keys())?;
        calls.redis.track(backend.check_write(&command, &mut calls.cost)).await?;
        let keys: Vec<_> = command.keys().map(Vec::from).collect();
        self.context.stage(&Effect::Write(command))?;
        self.context.calls.written.extend(keys);
        Ok(())
    }

    async fn write_now(
        &mut self,
        step: String,
        checks: Vec<redis::Check>,
        writes: Vec<redis::Command>,
    ) -> Result<redis::Verdict> {
        NewJob::check_label("step", &step)?;
        if checks.len() + writes.len() > MAX_STEP {
            let message = format!("a step has at most {MAX_STEP} checks and writes");
            return Err(HostError::invalid(message).into());
        }
        let check = |check: redis::Check| {
            if matches!(&check.operand, redis::Scalar::Bytes(bytes) if bytes.len() > MAX_OPERAND) {
                return Err(HostError::invalid(format!(
                    "an operand is at most {MAX_OPERAND} bytes"
                ))
                .into());
            }
            let (comparison, operand) = (orderings(check.comparison), check.operand.into());
            Ok(Check { read: self.read_command(check.read)?, comparison, operand })
        };
        let checks: Vec<_> = checks.into_iter().map(check).collect::<Result<_>>()?;
        let keys = self.context.tenant.keys();
        let write = |write: redis::Command| {
            self.check_unstaged(Command::write(&write.name, write.args, &keys)?)
        };
        let writes: Vec<_> = writes.into_iter().map(write).collect::<Result<_>>()?;

        let step = Step { name: step, checks, writes };
        let AttemptContext { backend, job, gate, calls, .. } = &mut self.context;
        gate.pass().await;
        Ok(match calls.redis.track(backend.run_step(*job, &step)).await? {
            Verdict::Applied(replies) => {
                redis::Verdict::Applied(replies.into_iter().map(Into::into).collect())
            }
            Verdict::CheckFailed(check) => redis::Verdict::Refused(check),
        })
    }
}

impl Guest {
    fn read_command(&self, command: redis::Command) -> Result<Command> {
        self.check_unstaged(Command::read(
            &command.name,
            command.args,
            &self.context.tenant.keys(),
        )?)
    }

    /// A command that runs now would not see a write that the handler believes it has made.
    fn check_unstaged(&self, command: Command) -> Result<Command> {
        if command.keys().any(|key| self.context.calls.written.contains(key)) {
            return Err(HostError::invalid(format!(
                "{} names a key with a staged write, which is applied only when the job completes",
                command.name()
            ))
            .into());
        }
        Ok(command)
    }
}

fn orderings(comparison: redis::Comparison) -> &'static str {
    match comparison {
        redis::Comparison::Equal => "=",
        redis::Comparison::NotEqual => "<>",
        redis::Comparison::Less => "<",
        redis::Comparison::LessOrEqual => "<=",
        redis::Comparison::Greater => ">",
        redis::Comparison::GreaterOrEqual => ">=",
    }
}

impl From<redis::Scalar> for Scalar {
    fn from(scalar: redis::Scalar) -> Self {
        match scalar {
            redis::Scalar::Nil => Self::Nil,
            redis::Scalar::Integer(integer) => Self::Integer(integer),
            redis::Scalar::Bytes(bytes) => Self::Bytes(bytes),
        }
    }
}

impl From<Reply> for redis::Reply {
    fn from(reply: Reply) -> Self {
        let one = |scalar| match scalar {
            Scalar::Nil => redis::Scalar::Nil,
            Scalar::Integer(integer) => redis::Scalar::Integer(integer),
            Scalar::Bytes(bytes) => redis::Scalar::Bytes(bytes),
        };
        let many = |scalars: Vec<Scalar>| scalars.into_iter().map(one).collect();
        match reply {
            Reply::One(scalar) => Self::One(one(scalar)),
            Reply::Many(scalars) => Self::Many(many(scalars)),
            Reply::Nested(lists) => Self::Nested(lists.into_iter().map(many).collect()),
        }
    }
}
