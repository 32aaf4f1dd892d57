//! The runner's own data in Redis. Every change of a job's state is one script in `lua/`.
//!
//! Each public module is one subject, with functions that take a [`Queue`] or a [`Store`]. A job goes
//! through [`enqueue`], [`claim`] and [`ack`].

pub mod ack;
pub mod backlog;
mod cached;
pub mod chart;
pub mod claim;
pub mod commands;
mod components;
pub mod dead_letters;
pub mod deployment;
pub mod enqueue;
pub mod find;
mod fleet;
mod handles;
mod keys;
pub mod layout;
#[cfg(test)]
mod model_test;
pub mod operate;
pub mod permissions;
mod prefetch;
mod prefixes;
mod redis_source;
pub mod registrations;
mod registry;
mod scripts;
pub mod search;
mod sources;
pub mod status;
pub mod tokens;
pub mod version_stats;
mod waiters;

pub use ack::{Completed, Completion, Failed};
pub use chart::{Activity, Point, Range, Recent, Window};
pub use claim::{Batch, Claim, ClaimedJob, FencedId, HoldReason};
pub use commands::{Check, CommandError, CommandLimits, Cost, Reply, Scalar, Step, Verdict};
pub use components::Components;
pub use deployment::{Canary, Deployment, Deployments, Revision, Setting, Version};
pub use enqueue::{EnqueueError, EnqueueStatus, Enqueued, too_many_waiting};
pub use find::JobInfo;
pub use fleet::{Fleet, Runner};
pub use layout::LAYOUT;
pub use operate::{Action, ActionOutcome, Condition};
pub use prefetch::{Handover, Prefetched};
pub use prefixes::Prefixes;
pub use registrations::Registration;
pub use registry::Registry;
pub use sources::{Event, KeyEvent, SourceState};
pub use status::{DueCounts, QueueStatus, SourceStatus};
pub use tokens::{Scope, Token};
pub use version_stats::VersionStats;
pub use waiters::Waiter;

pub use handles::{Catalog, NoSuchQueue, Queue, Store};
pub use redis_source::RedisSource;
