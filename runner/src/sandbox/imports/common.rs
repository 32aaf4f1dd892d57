//! The error that all imports share.

use crate::{
    model::{ErrorKind, HostError},
    sandbox::{guest::Guest, wit::common},
};

pub type Result<T> = std::result::Result<T, common::Error>;

impl common::Host for Guest {}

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
