//! The command line: one file for each group of commands, and all printing.

mod client;
mod database;
mod doctor;
mod dry_run;
mod enqueue;
mod handlers;
mod input;
mod jobs;
mod new;
mod output;
mod project;
mod queues;
mod serve;
mod settings;
mod tenants;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

use self::output::Output;
use crate::{
    config::Secret,
    deploy::Compile,
    model::Name,
    server::{DataDir, Options},
    store::Action,
};

/// A job runner whose WebAssembly handlers change SQL and Redis exactly once.
///
/// Commands find the runner by DULY_URL and DULY_TOKEN, or else by its data folder.
#[derive(Parser)]
#[command(name = "duly", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
struct Global {
    /// The tenant to act on
    #[arg(long, global = true, env = "DULY_TENANT", default_value = "default")]
    tenant: Name,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// The runner's data folder [default: .duly; inside a handler's folder, the nearest above it]
    #[arg(long, global = true, env = "DULY_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The folder above this one whose set-up the command works on, if any.
    #[arg(skip)]
    root: Option<PathBuf>,
}

#[derive(Args)]
struct SetUp {
    /// The operator's file [default: the one that the runner was given, or else duly.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Claim jobs and run their handlers
    Serve(serve::Serve),
    /// Make a folder with a working handler
    New(new::New),
    /// Run a handler on one payload, show what it would do, and commit nothing
    Try(dry_run::Try),
    /// Check, compile and activate a handler, with no restart
    Deploy(handlers::Deploy),
    /// List the handlers
    Handlers,
    /// List a handler's versions
    Versions { name: Name },
    /// Make the canary the active version
    Promote { name: Name },
    /// End the canary, or else return to the version that was active before
    Rollback { name: Name },
    /// Stop serving a queue; its jobs stay
    Undeploy { name: Name },
    /// Change a handler's settings and secrets
    #[command(subcommand)]
    Config(settings::Settings),
    /// Add a job
    Enqueue(enqueue::Enqueue),
    /// Show each queue's figures
    Status {
        /// Every tenant's, for the admin
        #[arg(long)]
        all_tenants: bool,
    },
    /// Print the dashboard's address, with the token that signs in
    Dashboard,
    /// List the runners that are alive
    Runners,
    /// Group a queue's dead letters by their error
    Errors { queue: Name },
    /// List a queue's jobs
    Jobs(jobs::List),
    /// Show a job, with each attempt's error and log
    Job {
        /// Its id, or its key
        id: String,
    },
    /// Run dead jobs again, or resume blocked ones
    Retry(jobs::Selection),
    /// Resume blocked jobs without the write that was refused
    Skip(jobs::Selection),
    /// Cancel waiting or running jobs
    Cancel(jobs::Selection),
    /// Delete jobs that are not running
    Purge(jobs::Selection),
    /// Stop claiming a queue's jobs, on all runners
    Pause { queue: Name },
    /// Undo a pause
    Resume { queue: Name },
    /// Make, list and revoke a tenant's tokens
    #[command(subcommand)]
    Token(tenants::Tokens),
    /// Delete the data of a tenant that is no longer in duly.toml
    PurgeTenant(tenants::PurgeTenant),
    /// Run SQL on the tenant's database, such as the embedded one
    Sql(database::Sql),
    /// Check the configuration and try each server, even if `serve` cannot start
    Doctor(doctor::Doctor),
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the API's OpenAPI document
    Openapi,
    #[command(hide = true)]
    Compile(Compile),
}

impl Global {
    fn data_dir(&self) -> DataDir {
        let default = || self.root.clone().unwrap_or_default().join(project::DATA_DIR);
        DataDir::new(self.data_dir.clone().unwrap_or_else(default))
    }

    fn output(&self) -> Output {
        Output { json: self.json }
    }

    /// The runner's options, for a local command. Without `--config`, it uses the configuration
    /// that was last served from the data folder. This may change the working directory to that
    /// set-up's folder, where its relative paths start, so read any input first.
    fn options(&self, SetUp { config }: SetUp) -> Result<Options> {
        if let (None, Some(root)) = (&config, &self.root) {
            std::env::set_current_dir(root)?;
        }
        let config = config.map_or_else(|| self.data_dir().config(), |given| Ok(Some(given)))?;
        Ok(Options { config, listen: None, data_dir: self.data_dir(), admin_token: None })
    }

    fn token(&self) -> Option<Secret> {
        environment("DULY_TOKEN").map(Secret::new)
    }
}

/// Runs a command that works locally, without the API. Timers and sockets get a thread of their
/// own, so that a guest which spins does not keep its timeout from firing.
fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    Ok(runtime.block_on(work))
}

/// Reads an environment variable, and treats an empty one as unset.
fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn main() -> ExitCode {
    let Cli { command, mut global } = Cli::parse();
    if global.data_dir.is_none() && !matches!(command, Command::Serve(_) | Command::Compile(_)) {
        global.root = project::root();
    }
    crate::tls::provider();
    match run(command, &global) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => output::failure(&error),
    }
}

fn run(command: Command, global: &Global) -> Result<()> {
    match command {
        Command::Serve(serve) => serve.run(global),
        Command::Deploy(deploy) => deploy.run(global),
        Command::Handlers => handlers::list(global),
        Command::Versions { name } => handlers::versions(global, &name),
        Command::New(new) => new.run(global),
        Command::Try(command) => command.run(global),
        Command::Promote { name } => handlers::switch(global, &name, "promote"),
        Command::Rollback { name } => handlers::switch(global, &name, "rollback"),
        Command::Undeploy { name } => handlers::undeploy(global, &name),
        Command::Enqueue(enqueue) => enqueue.run(global),
        Command::Status { all_tenants: false } => queues::status(global),
        Command::Status { all_tenants: true } => queues::all_tenants(global),
        Command::Config(settings) => settings.run(global),
        Command::Token(tokens) => tokens.run(global),
        Command::PurgeTenant(purge) => purge.run(global),
        Command::Dashboard => queues::dashboard(global),
        Command::Runners => tenants::runners(global),
        Command::Errors { queue } => jobs::errors(global, &queue),
        Command::Jobs(list) => list.run(global),
        Command::Job { id } => jobs::show(global, &id),
        Command::Retry(selection) => selection.run(global, Action::Retry),
        Command::Skip(selection) => selection.run(global, Action::Skip),
        Command::Cancel(selection) => selection.run(global, Action::Cancel),
        Command::Purge(selection) => selection.run(global, Action::Purge),
        Command::Pause { queue } => queues::switch(global, &queue, "pause"),
        Command::Resume { queue } => queues::switch(global, &queue, "resume"),
        Command::Sql(sql) => sql.run(global),
        Command::Doctor(doctor) => doctor.run(global),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "duly", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Openapi => Output { json: true }.show(&crate::api::document(), |_| String::new()),
        Command::Compile(compile) => compile.run(),
    }
}
