//! `config set`, `config unset` and `config list`.

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Method;

use super::{Global, client::Client, input, output::table};
use crate::{api::views, model::Name};

#[derive(clap::Subcommand)]
pub enum Settings {
    /// Set a value for the next job. It outlives deploys and rollbacks
    Set {
        name: Name,
        key: String,
        /// The value, or - to read it from standard input
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// Never show it again, nor let it into a job's log or error
        #[arg(long)]
        secret: bool,
    },
    /// Return to the manifest's value, if it has one
    Unset { name: Name, key: String },
    /// Show the settings in force
    List { name: Name },
}

impl Settings {
    pub fn run(self, global: &Global) -> Result<()> {
        let client = Client::new(global)?;
        let path = |name, key: &str| {
            format!("handlers/{name}/config/{}", utf8_percent_encode(key, NON_ALPHANUMERIC))
        };
        let settings = match self {
            Self::Set { name, key, mut value, secret } => {
                if value == "-" {
                    value = input::text(value.into())?.trim_end_matches(['\r', '\n']).into();
                }
                client.send(Method::PUT, &path(name, &key), &views::NewSetting { value, secret })?
            }
            Self::Unset { name, key } => client.delete(&path(name, &key))?,
            Self::List { name } => client.get(&format!("handlers/{name}/config"), &[])?,
        };
        global.output().show(&settings, |views::Settings { settings }| {
            if settings.is_empty() {
                return "No settings.".into();
            }
            let row = |(key, setting): (&String, &views::Setting)| {
                let origin = if setting.overrides { "config set" } else { "manifest" };
                vec![key.clone(), setting.value.clone().unwrap_or("(secret)".into()), origin.into()]
            };
            table(&["KEY", "VALUE", "FROM"], settings.iter().map(row))
        })
    }
}
