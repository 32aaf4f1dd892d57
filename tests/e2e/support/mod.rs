//! Real servers and real runners. Each test starts its own, on loopback, and ends them with itself.

mod clock;
mod database;
mod galera;
mod guests;
mod peers;
mod pgbouncer;
mod process;
mod proxy;
mod redis_groups;
mod redis_server;
mod refusal;
mod runner;
mod session;
mod workload;
mod world;

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant},
};

pub use database::{Database, Engine, open_folder};
pub use guests::handler_module;
pub use peers::{Certificate, SlowServer, SmtpServer, WebServer};
pub use pgbouncer::behind_pgbouncer;
pub use process::{Process, free_port, output};
pub use proxy::{At, Proxy, Then, Trap};
pub use redis_groups::{Cluster, Sentinels};
pub use redis_server::RedisServer;
pub use refusal::assert_refused_before_claiming;
pub use runner::{Runner, Setup};
pub use workload::Workload;
pub use world::World;

/// Far longer than anything should take, even on a busy machine.
pub const WAIT_LIMIT: Duration = Duration::from_secs(90);

/// What a test allows beyond a bound that the manual states, because other tests share the cores.
pub const BUSY_MACHINE_MARGIN: Duration = Duration::from_secs(10);

pub const SECOND: Duration = Duration::from_secs(1);
pub const DAY: Duration = Duration::from_secs(86_400);

/// Building and compiling a JavaScript or Python component takes both cores for a while.
pub static HEAVY: Mutex<()> = Mutex::new(());

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A component that `scripts/build-handlers --all` has built.
pub fn component(name: &str) -> PathBuf {
    let folders = ["guest-handlers", "tests/guests"];
    let built = folders.map(|folder| repository().join(format!("{folder}/{name}/{name}.wasm")));
    let found = built.into_iter().find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is not built: run scripts/build-handlers --all"))
}

/// The seed of all that is random in a test. It is fixed, unless a long run sets `DULY_TEST_SEED`.
pub fn seed() -> u64 {
    std::env::var("DULY_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Asserts that no more has passed since `start` than the manual's `bound`, with the margin.
#[track_caller]
pub fn assert_within(bound: Duration, start: Instant) {
    let took = start.elapsed();
    assert!(took < bound + BUSY_MACHINE_MARGIN, "it took {took:?}, and the bound is {bound:?}");
}

/// Waits for an event.
#[track_caller]
pub fn until<T>(what: &str, mut event: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(outcome) = event() {
            return outcome;
        }
        assert!(start.elapsed() < WAIT_LIMIT, "timed out waiting for {what}");
        sleep(Duration::from_millis(10));
    }
}

/// Waits until `actual` gives `expected`.
#[track_caller]
pub fn eventually<A: PartialEq<E> + Debug, E: Debug>(mut actual: impl FnMut() -> A, expected: E) {
    let start = Instant::now();
    loop {
        let seen = actual();
        if seen == expected {
            return;
        }
        assert!(start.elapsed() < WAIT_LIMIT, "expected {expected:?}, but it stayed {seen:?}");
        sleep(Duration::from_millis(10));
    }
}

/// Asserts that `actual` keeps giving `expected` for two seconds, where no event marks that
/// something has not happened.
#[track_caller]
pub fn stays<A: PartialEq<E> + Debug, E: Debug>(mut actual: impl FnMut() -> A, expected: E) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(2) {
        assert_eq!(actual(), expected);
        sleep(Duration::from_millis(50));
    }
}

/// Asserts that a text, or a JSON value's text, contains each part.
#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}

/// Makes a test for each SQL engine from each function of an [`Engine`], and one more for
/// PostgreSQL behind PgBouncer.
#[macro_export]
macro_rules! on_each_engine {
    ($($test:ident),+ $(,)?) => {
        $crate::on_each_engine!(@ mysql MySql $($test)+);
        $crate::on_each_engine!(@ postgres Postgres $($test)+);
        $crate::on_each_engine!(@ sqlite Sqlite $($test)+);
        $crate::on_each_engine!(@pooled pgbouncer $($test)+);
    };
    (@pooled $module:ident $($test:ident)+) => {
        mod $module {$(
            #[test]
            fn $test() {
                $crate::support::behind_pgbouncer(|| super::$test($crate::support::Engine::Postgres));
            }
        )+}
    };
    (@ $module:ident $engine:ident $($test:ident)+) => {
        mod $module {$(
            #[test]
            fn $test() {
                super::$test($crate::support::Engine::$engine);
            }
        )+}
    };
}

/// Likewise, for the engines that are servers and so can be cut off or restarted. With `direct:`,
/// there is none behind PgBouncer.
#[macro_export]
macro_rules! on_each_server {
    (direct: $($test:ident),+ $(,)?) => {
        $crate::on_each_engine!(@ mysql_direct MySql $($test)+);
        $crate::on_each_engine!(@ postgres_direct Postgres $($test)+);
    };
    ($($test:ident),+ $(,)?) => {
        $crate::on_each_engine!(@ mysql_server MySql $($test)+);
        $crate::on_each_engine!(@ postgres_server Postgres $($test)+);
        $crate::on_each_engine!(@pooled pgbouncer_server $($test)+);
    };
}
