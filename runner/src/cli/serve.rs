use std::{io::IsTerminal, path::PathBuf};

use anyhow::Result;
use tracing_subscriber::EnvFilter;

use super::{Global, environment};
use crate::server::{self, Options};

#[derive(clap::Args)]
pub struct Serve {
    /// The operator's file [default: duly.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The API's address [default: 127.0.0.1:7171]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
}

impl Serve {
    pub fn run(self, global: &Global) -> Result<()> {
        let filter =
            environment("DULY_LOG").unwrap_or_else(|| "warn,duly=info,handler=info".into());
        let log = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::try_new(filter)?)
            .with_writer(std::io::stderr);
        if global.json {
            log.json().flatten_event(true).init();
        } else {
            log.with_target(false).with_ansi(std::io::stderr().is_terminal()).init();
        }
        let Self { config, listen } = self;
        server::run(&Options {
            config,
            listen,
            data_dir: global.data_dir(),
            admin_token: global.token(),
        })
    }
}
