//! `deploy`, `handlers`, `versions`, `promote`, `rollback` and `undeploy`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytesize::ByteSize;
use ureq::http::Method;

use super::{
    Global,
    client::Client,
    output::{or_dash, progress, short_time, table},
};
use crate::{
    api::views,
    config::Manifest,
    deploy::{Share, Switch},
    model::Name,
};

#[derive(clap::Args)]
pub struct Deploy {
    /// A folder with a handler.toml, or a .wasm file
    path: PathBuf,
    /// The handler's name [default: the manifest's, or else the file's]
    #[arg(long)]
    name: Option<Name>,
    /// Give it only this share of the attempts, until `promote` or `rollback`
    #[arg(long, value_name = "PERCENT", value_parser = |text: &str| text.trim_end_matches('%').parse::<u8>())]
    canary: Option<u8>,
}

impl Deploy {
    pub fn run(self, global: &Global) -> Result<()> {
        let (manifest, wasm) = read(&self.path, self.name)?;
        let client = Client::new(global)?;
        let name = manifest.name.clone();
        let bar = progress(format!("compiling {name} ({})", ByteSize(wasm.len() as u64)), None)?;
        let upload = views::Upload {
            manifest: Some(manifest),
            component: BASE64_STANDARD.encode(wasm),
            canary: self.canary,
        };
        let switch = client.send(Method::PUT, &format!("handlers/{name}"), &upload);
        bar.finish_and_clear();
        global.output().show(&switch.with_context(|| format!("{name} was not deployed"))?, describe)
    }
}

/// Reads a handler's manifest and component from a folder, a .toml file or a .wasm file. A .wasm
/// file uses the `handler.toml` beside it if that names it as its component.
pub fn read(path: &Path, name: Option<Name>) -> Result<(Manifest, Vec<u8>)> {
    let (manifest, file) = if path.is_dir() {
        load(&path.join(Manifest::FILE)).map(|(manifest, file)| (Some(manifest), file))?
    } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        load(path).map(|(manifest, file)| (Some(manifest), file))?
    } else {
        let beside = Some(path.with_file_name(Manifest::FILE)).filter(|beside| beside.exists());
        let beside = beside.map(|beside| load(&beside)).transpose()?;
        let names_it =
            |(_, file): &(Manifest, PathBuf)| file.canonicalize().ok() == path.canonicalize().ok();
        (beside.filter(names_it).map(|(manifest, _)| manifest), path.to_owned())
    };
    let wasm = std::fs::read(&file)
        .with_context(|| format!("cannot read the component {} (is it built?)", file.display()))?;
    let name = match name.or(manifest.as_ref().map(|manifest| manifest.name.clone())) {
        Some(name) => name,
        None => (file.file_stem().unwrap_or_default().to_string_lossy().parse())
            .context("give the handler a name with --name")?,
    };
    Ok((Manifest { name: name.clone(), ..manifest.unwrap_or(Manifest::named(name)) }, wasm))
}

fn load(path: &Path) -> Result<(Manifest, PathBuf)> {
    let manifest = Manifest::load(path)?;
    let component = (manifest.component.as_ref()).with_context(|| {
        format!("{}: `component` is missing: name the .wasm file", path.display())
    })?;
    let file = path.with_file_name("").join(component);
    Ok((manifest, file))
}

fn describe(Switch { name, version, previous, canary, changed }: &Switch) -> String {
    match (version, previous, canary) {
        (None, ..) => {
            format!("{name}: undeployed; its jobs wait for the next deploy or a rollback")
        }
        (Some(now), _, None) if !changed => {
            format!("{name}: version {now} is already active; nothing changed")
        }
        (Some(now), _, Some(Share { version: canary, percent })) => {
            let note = if *changed { "" } else { "; nothing changed" };
            format!(
                "{name}: version {canary} is the canary, with {percent}% beside version {now}{note}"
            )
        }
        (Some(now), Some(before), None) if now == before => {
            format!("{name}: the canary is ended; version {now} stays active")
        }
        (Some(now), Some(before), None) => {
            format!("{name}: version {now} is active (was {before})")
        }
        (Some(now), None, None) => format!("{name}: version {now} is active"),
    }
}

pub fn switch(global: &Global, name: &Name, verb: &str) -> Result<()> {
    global
        .output()
        .show(&Client::new(global)?.post(&format!("handlers/{name}/{verb}"), &[])?, describe)
}

pub fn undeploy(global: &Global, name: &Name) -> Result<()> {
    global.output().show(&Client::new(global)?.delete(&format!("handlers/{name}"))?, describe)
}

pub fn list(global: &Global) -> Result<()> {
    global.output().show(
        &Client::new(global)?.get("handlers", &[])?,
        |views::Handlers { handlers, undeployed }| {
            if handlers.is_empty() && undeployed.is_empty() {
                return "No handler is deployed. Deploy one with `duly deploy PATH`.".into();
            }
            let row = |handler: &views::Version| {
                let sources: Vec<_> =
                    handler.manifest.sources.iter().map(|source| source.place()).collect();
                let sources = or_dash(Some(sources.join(", ")).filter(|list| !list.is_empty()));
                vec![
                    handler.name.to_string(),
                    handler.version.to_string(),
                    if handler.active {
                        short_time(handler.deployed_at)
                    } else {
                        "undeployed".into()
                    },
                    sources,
                ]
            };
            table(
                &["HANDLER", "VERSION", "DEPLOYED", "SOURCES"],
                handlers.iter().chain(undeployed).map(row),
            )
        },
    )
}

pub fn versions(global: &Global, name: &Name) -> Result<()> {
    let versions = Client::new(global)?.get(&format!("handlers/{name}/versions"), &[])?;
    global.output().show(&versions, |views::Versions { versions }| {
        let row = |version: &views::Version| {
            let state = match (version.canary, &version.withdrawn) {
                _ if version.active => "active".into(),
                (Some(percent), _) => format!("canary {percent}%"),
                (None, Some(_)) => "withdrawn".into(),
                (None, None) => String::new(),
            };
            vec![
                version.version.to_string(),
                state,
                version.done.to_string(),
                version.failed.to_string(),
                run_time(version.mean_ms),
                short_time(version.deployed_at),
                format!("{:.12} ({})", version.digest, ByteSize(version.size as u64)),
            ]
        };
        let header = ["VERSION", "STATE", "DONE", "FAILED", "RUN TIME", "DEPLOYED", "COMPONENT"];
        let note = |version: &views::Version| {
            Some(format!(
                "\nVersion {} was withdrawn: {}",
                version.version,
                version.withdrawn.as_ref()?
            ))
        };
        table(&header, versions.iter().map(row))
            + &versions.iter().filter_map(note).collect::<String>()
            + &trial(versions)
    })
}

/// The canary beside the active version, over the same time. Empty if there is no canary.
fn trial(versions: &[views::Version]) -> String {
    let row = |version: &views::Version| {
        let views::Trial { done, failed, mean_ms } = version.trial.as_ref()?;
        let number = version.version.to_string();
        Some(vec![number, done.to_string(), failed.to_string(), run_time(*mean_ms)])
    };
    let rows = Vec::from_iter(versions.iter().filter_map(row));
    if rows.is_empty() {
        return String::new();
    }
    let table = table(&["VERSION", "DONE", "FAILED", "RUN TIME"], rows);
    format!("\n\nSince the canary began:\n{table}")
}

fn run_time(mean_ms: Option<f64>) -> String {
    or_dash(mean_ms.map(|ms| format!("{ms:.2} ms")))
}
