//! End-to-end tests: the real binary against real servers. `scripts/test` installs what they need.

mod api;
mod chaos;
mod cli;
mod crashes;
mod deploys;
mod embedded;
mod failures;
mod jobs;
mod outages;
mod redis_import;
mod shop;
mod sources;
mod sql_guard;
mod sql_values;
mod support;
