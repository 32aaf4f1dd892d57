//! `duly.toml` and `handler.toml`, validated into types.

mod file;
mod http_hosts;
mod manifest;
mod parameters;
mod runner;
mod schedule;
mod secret;
mod source;
mod tenant;

pub use http_hosts::{HttpHosts, Origin};
pub use manifest::{Instances, Manifest};
pub use parameters::parameters;
pub use runner::Config;
pub use schedule::Schedule;
pub use secret::Secret;
pub use source::{CronSource, End, ExpirySource, Source, SourceList, TableSource, Unit};
pub use tenant::{Smtp, TenantConfig};
