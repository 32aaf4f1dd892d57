//! Steps that use WASI.

use duly::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use wasip2::{
    cli::{environment, stderr, stdout},
    clocks::{monotonic_clock, wall_clock},
    filesystem::preopens,
    random::random,
    sockets::{
        instance_network, ip_name_lookup, network::IpAddressFamily, tcp_create_socket,
        udp_create_socket,
    },
};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Sleep(u64),
    Stdout(String),
    Stderr(String),
    Random(u64),
    Clock,
    /// What is granted of the environment, files and sockets.
    Grants,
    /// Opens resources without end.
    Hoard,
}

pub fn sleep(ms: u64) {
    monotonic_clock::subscribe_duration(ms * 1_000_000).block();
}

impl Step {
    pub fn run(&self) -> Result<Value> {
        match self {
            Self::Sleep(ms) => sleep(*ms),
            Self::Stdout(text) => stdout::get_stdout().blocking_write_and_flush(text.as_bytes())?,
            Self::Stderr(text) => stderr::get_stderr().blocking_write_and_flush(text.as_bytes())?,
            Self::Random(bytes) => return Ok(json!(random::get_random_bytes(*bytes))),
            Self::Clock => return Ok(json!(wall_clock::now().seconds)),
            Self::Grants => return Ok(grants()),
            Self::Hoard => loop {
                std::mem::forget(monotonic_clock::subscribe_duration(1));
            },
        }
        Ok(Value::Null)
    }
}

fn grants() -> Value {
    let network = instance_network::instance_network();
    json!({
        "environment": environment::get_environment().len() + environment::get_arguments().len(),
        "folders": preopens::get_directories().len(),
        "tcp": tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4).is_ok(),
        "udp": udp_create_socket::create_udp_socket(IpAddressFamily::Ipv4).is_ok(),
        "dns": ip_name_lookup::resolve_addresses(&network, "localhost").is_ok(),
    })
}
