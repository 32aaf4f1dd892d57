//! The host's side of each WIT import.

mod config;
mod jobs;
mod log;
mod mail;
mod redis;
mod sql;

use super::{guest::Guest, wit::common};
use crate::{
    model::{Effect, ErrorKind, ImportError},
    store::CommandError,
};

type Result<T, E = common::Error> = std::result::Result<T, E>;

impl common::Host for Guest {}

impl Guest {
    fn stage(&mut self, effect: &Effect) -> Result<()> {
        Ok(self.loan.effects.stage(effect, &self.loan.tenant.config.staging_limits())?)
    }

    /// Passes on an answer from Redis, and notes if Redis itself was at fault.
    fn heed<T>(&mut self, answer: Result<T, CommandError>) -> Result<T> {
        answer.map_err(|error| match error {
            CommandError::Refused(error) => error.into(),
            CommandError::Interrupted => {
                self.loan.interrupted = true;
                ImportError::new(ErrorKind::Transient, error.to_string()).into()
            }
        })
    }
}

impl From<ImportError> for common::Error {
    fn from(ImportError { kind, code, message }: ImportError) -> Self {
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
