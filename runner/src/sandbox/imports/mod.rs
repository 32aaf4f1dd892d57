//! The host's side of each WIT import.

mod config;
mod http;
mod jobs;
mod log;
mod mail;
mod redis;
mod sql;
mod sql_time;

pub(super) use self::http::Outgoing;
use super::{Contact, guest::Guest, wit::common};
use crate::{
    model::{Effect, ErrorKind, HostError},
    store::CommandError,
};

type Result<T, E = common::Error> = std::result::Result<T, E>;

impl common::Host for Guest {}

impl Guest {
    fn stage(&mut self, effect: &Effect) -> Result<()> {
        self.loan.effects.stage(effect, &self.loan.tenant.config.staging_limits())?;
        self.loan.trace.iter().for_each(|trace| trace.staged(effect));
        Ok(())
    }
}

impl Contact {
    /// Makes a call to Redis, and notes if Redis itself is at fault.
    async fn call<T>(
        &mut self,
        call: impl Future<Output = Result<T, impl Into<CommandError>>>,
    ) -> Result<T> {
        let before = std::mem::replace(self, Self::Awaited);
        let answer = call.await;
        *self = before;
        answer.map_err(|error| match error.into() {
            CommandError::Refused(error) => error.into(),
            error @ CommandError::Interrupted => {
                *self = Self::Failed;
                HostError::new(ErrorKind::Transient, error.to_string()).into()
            }
        })
    }
}

impl From<HostError> for common::Error {
    fn from(HostError { kind, code, message }: HostError) -> Self {
        let kind = match kind {
            ErrorKind::Denied => common::ErrorKind::Denied,
            ErrorKind::Invalid => common::ErrorKind::Invalid,
            ErrorKind::Constraint => common::ErrorKind::Constraint,
            ErrorKind::Limit => common::ErrorKind::Limit,
            ErrorKind::Transient => common::ErrorKind::Transient,
            ErrorKind::Other => common::ErrorKind::Other,
        };
        Self { kind, code, message }
    }
}
