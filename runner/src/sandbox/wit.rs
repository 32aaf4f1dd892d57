//! The bindings that wasmtime generates from `wit/handler.wit`.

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
