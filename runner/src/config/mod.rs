//! `duly.toml` and `handler.toml`, validated into types.

mod file;
mod manifest;
mod runner;
mod secret;
mod source;
mod tenant;

pub use manifest::Manifest;
pub use runner::Config;
pub use secret::Secret;
pub use source::{End, Source, Unit};
pub use tenant::TenantConfig;
