//! Claims jobs, runs their attempts, and records how they ended.
//!
//! A job's way through this module:
//!
//! 1. `claimer` takes a batch of due jobs from Redis, under a `lease`.
//! 2. `processor` runs each job's `attempt`, settles it if it is in doubt, and has a failure judged.
//!    Where jobs run in order, it goes on to those that `prefetch` has ready.
//! 3. `completer` acks a batch of outcomes, which applies their effects.
//!
//! `batching` decides when the first and the last step go to Redis, and `queue` starts the three for
//! each queue. Attempts run on the guests' threads, under the `scheduler`. All else runs on the control
//! runtime, so that no claim, renewal or ack waits behind a handler.

mod ack;
mod attempt;
mod backoff;
mod batching;
mod breaker;
mod chores;
mod claimer;
mod completer;
mod context;
mod deployment;
mod dry_run;
mod instances;
mod janitor;
mod lease;
mod metrics;
mod prefetch;
mod processor;
mod queue;
mod resources;
mod scheduler;
mod settle;
mod slices;
mod tenant;
mod transfer;
mod version;

pub use self::{
    dry_run::{DryRunReport, dry_run},
    resources::Worker,
    tenant::serve,
};
