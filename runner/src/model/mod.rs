//! The types that every other module shares. Nothing here does I/O.

pub mod command;
pub mod effects;
mod error;
mod error_pattern;
mod failure;
mod id;
mod job;
mod judge;
mod keyspace;
mod name;
mod report;
mod secrets;
mod settings;
pub mod time;
mod trace_context;

/// The JSON schema of a type that is written as a string.
macro_rules! text_schema {
    ($type:ident, $($keyword:literal: $value:literal),+) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", $($keyword: $value),+ })
            }
        }
    };
}
pub(crate) use text_schema;

pub use effects::{Effect, Effects};
pub use error::{ErrorKind, HostError};
pub use error_pattern::ErrorPattern;
pub use failure::{Failure, Fault, FaultKind, Server};
pub use id::{JobId, Nonce};
pub use job::{Body, DecodeError, Due, Fence, Flags, NewJob, Record, State, take};
pub use judge::{Charge, Evidence, Judgment, Next, RetryPolicy, judge};
pub use keyspace::KeySpace;
pub use name::Name;
pub use report::{Level, Log, LogLine, Report};
pub use secrets::Secrets;
pub use settings::Settings;
pub use trace_context::TraceContext;
