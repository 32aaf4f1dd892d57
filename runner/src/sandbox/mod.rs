//! Runs handlers. No other module names wasmtime.
//!
//! A host call goes from the guest to its file in `imports/`, which checks it against the tenant's
//! limits, and from there through [`Backend`] to the server.

mod backend;
mod console;
mod context;
mod dry_run;
mod engine;
mod epoch;
mod guest;
mod handler;
mod imports;
mod limiter;
mod live;
mod outgoing;
mod wit;

pub use backend::Backend;
pub use context::{AttemptContext, Execution};
pub use dry_run::{DryRun, Recording};
pub use engine::{MemoryLayout, Sandbox, precompile};
pub use handler::{Handler, Instance, Instantiation, Job};
pub use live::{HttpClient, Live};
