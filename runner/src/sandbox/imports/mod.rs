//! The host's side of each import in `wit/handler.wit`. `wasi:http` is in `../outgoing/`.

mod common;
mod config;
mod jobs;
mod log;
mod mail;
mod redis;
mod sql;
mod sql_time;
