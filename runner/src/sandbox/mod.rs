//! Runs handlers. The only room that names wasmtime.

mod console;
mod engine;
mod epoch;
mod guest;
mod handler;
mod imports;
mod limiter;
mod loan;
mod trace;

pub use engine::{MemoryLayout, Sandbox, precompile};
pub use handler::{Handler, Instance, Job, Ran, Venue};
pub use loan::{Contact, Loan};
pub use trace::{Events, Trace};

mod wit {
    wasmtime::component::bindgen!({
        world: "handler",
        path: "wit",
        imports: {
            "duly:handler/sql": async,
            "duly:handler/sql-time": async,
            "duly:handler/redis": async,
            "duly:handler/jobs.enqueue": async,
            "duly:handler/mail": async,
        },
        exports: { default: async },
    });

    pub use duly::handler::{common, config, jobs, log, mail, redis, sql, sql_time};
}
