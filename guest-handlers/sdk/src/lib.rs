//! Write a duly handler as one function.
//!
//! ```ignore
//! use duly::prelude::*;
//!
//! #[handler]
//! fn count(job: Job) -> Result<()> {
//!     sql::execute("UPDATE counters SET n = n + 1 WHERE name = ?", (job.text()?,))?;
//!     redis::rpush("counted", job.id)
//! }
//! ```
//!
//! If the handler returns `Ok`, its SQL, Redis writes and follow-ups happen once; otherwise none does.

pub mod config;
mod error;
#[cfg(target_arch = "wasm32")]
mod heap;
pub mod http;
mod job;
pub mod jobs;
pub mod log;
pub mod loose;
pub mod mail;
pub mod redis;
pub mod sql;

pub use duly_macros::handler;
pub use error::{Error, ErrorKind, Result, fatal, retry, snooze};
pub use job::{Job, Output};

pub mod prelude {
    pub use crate::{
        Error, ErrorKind, Job, Result, config, fatal, handler, http, jobs, log, loose, mail, redis,
        retry, snooze, sql,
    };
}

/// The raw bindings, generated from `wit/handler.wit`.
pub mod wit {
    wit_bindgen::generate!({
        world: "handler",
        path: "../wit",
        pub_export_macro: true,
    });

    pub use self::duly::handler::*;
}

/// What `#[handler]` expands to.
#[doc(hidden)]
#[macro_export]
macro_rules! export_handler {
    ($function:ident) => {
        const _: () = {
            struct Component;

            impl $crate::wit::Guest for Component {
                fn handle(
                    job: $crate::Job,
                ) -> ::std::result::Result<Vec<u8>, $crate::wit::Failure> {
                    $crate::run($function, job)
                }
            }

    $crate::wit::export!(Component with_types_in $crate::wit);
        };
    };
}

#[doc(hidden)]
pub fn run<T: Output>(handler: fn(Job) -> Result<T>, job: Job) -> Result<Vec<u8>, wit::Failure> {
    // Log panics, because a build without WASI has no standard error to print them to.
    std::panic::set_hook(Box::new(|panic| log::error(panic)));
    handler(job).map(Output::into_bytes).map_err(Into::into)
}
