//! `token`, `runners` and `purge-tenant`: the admin's commands.

use anyhow::{Result, ensure};
use ureq::http::Method;

use super::{
    Global,
    client::Client,
    output::{or_dash, short_time, table},
};
use crate::{
    api::views,
    model::{Name, time::Span},
    store::{Runner, Scope, Token},
};

#[derive(clap::Subcommand)]
pub enum Tokens {
    /// Make a token for one tenant. It is shown only this once
    Create {
        /// A note on what it is for
        #[arg(long)]
        name: Option<String>,
        /// Narrow what it may do
        #[arg(long)]
        scope: Option<Scope>,
        /// End it after this long, such as 30d
        #[arg(long, visible_alias = "expires", value_name = "DURATION")]
        expires_in: Option<Span>,
    },
    /// List the tenant's tokens
    List,
    /// End a token at once
    Revoke {
        /// Its id, or the token itself
        id: String,
    },
}

impl Tokens {
    pub fn run(self, global: &Global) -> Result<()> {
        let (client, output) = (Client::new(global)?, global.output());
        match self {
            Self::Create { name, scope, expires_in } => {
                let issued = client.send(
                    Method::POST,
                    "tokens",
                    &views::NewToken { name, scope, expires_in },
                )?;
                output.show(&issued, |issued: &views::Issued| issued.token.clone())
            }
            Self::List => output.show(&client.get("tokens", &[])?, |views::Tokens { tokens }| {
                let row = |token: &Token| {
                    let scope = token.scope.map_or("all".into(), |scope| scope.to_string());
                    let (created, expires) =
                        (short_time(token.created_at), or_dash(token.expires_at.map(short_time)));
                    vec![token.id.clone(), or_dash(token.name.as_ref()), scope, created, expires]
                };
                table(&["ID", "NAME", "SCOPE", "CREATED", "EXPIRES"], tokens.iter().map(row))
            }),
            Self::Revoke { id } => {
                let id = if id.starts_with("duly_") { Token::id_of(&id) } else { id };
                ensure!(
                    id.bytes().all(|byte| byte.is_ascii_hexdigit()),
                    "that is no token's id: see `duly token list`"
                );
                output.show(&client.delete(&format!("tokens/{id}"))?, |_: &views::Count| {
                    format!("{id} is revoked")
                })
            }
        }
    }
}

pub fn runners(global: &Global) -> Result<()> {
    let row = |runner: &Runner| {
        vec![
            runner.host.clone(),
            runner.pid.to_string(),
            format!("{} (layout {})", runner.version, runner.layout),
            if runner.draining { "stopping" } else { "serving" }.into(),
            format!("{} of {}", runner.running, runner.concurrency),
            short_time(runner.started_at),
        ]
    };
    let header = ["HOST", "PID", "VERSION", "STATE", "RUNNING", "STARTED"];
    let runners = Client::new(global)?.get("/v1/runners", &[])?;
    global
        .output()
        .show(&runners, |views::Runners { runners }| table(&header, runners.iter().map(row)))
}

#[derive(clap::Args)]
pub struct PurgeTenant {
    name: Name,
    /// Confirm that its jobs, handlers, tokens and Redis keys are to go for good
    #[arg(long)]
    yes: bool,
}

impl PurgeTenant {
    pub fn run(self, global: &Global) -> Result<()> {
        let name = self.name;
        ensure!(
            self.yes,
            "this deletes the jobs, handlers, tokens and Redis keys of {name} for good: add --yes"
        );
        let purged = Client::new(global)?.delete(&format!("/v1/tenants/{name}"))?;
        global.output().show(&purged, |views::Count { count }| {
            format!("Deleted {count} Redis keys of {name}. Its SQL database is left as it was.")
        })
    }
}
