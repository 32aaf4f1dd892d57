//! duly: a job runner whose WebAssembly handlers change SQL and Redis exactly once.
//!
//! This library is the inside of the `duly` binary, not an interface to build on.
//! `docs/architecture.md` describes its modules.

mod api;
pub mod cli;
mod config;
mod deploy;
mod fair;
mod gate;
mod health;
mod model;
mod redis;
mod sandbox;
mod server;
mod sources;
mod sql;
mod store;
mod tenant;
mod tls;
mod worker;

/// The seed of all that is random in a test. It is fixed, unless a long run sets `DULY_TEST_SEED`.
#[cfg(test)]
fn seed() -> u64 {
    std::env::var("DULY_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(seed()),
        failure_persistence: None,
        ..Default::default()
    }
}
