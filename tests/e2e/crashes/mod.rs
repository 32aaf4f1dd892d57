//! Each window in which a runner can die, freeze or go unanswered, reached on purpose.

mod commits;
mod leases;
mod runners;
mod scene;
