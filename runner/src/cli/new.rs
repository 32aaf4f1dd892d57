//! `new`: a folder with a working handler, and the SDK's sources.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use serde_json::json;

use super::Global;
use crate::model::Name;

const WIT: &str = include_str!("../../../wit/handler.wit");

static RUST: Dir = include_dir!("$CARGO_MANIFEST_DIR/runner/scaffold/rust");
static JS: Dir = include_dir!("$CARGO_MANIFEST_DIR/runner/scaffold/js");
static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/runner/scaffold/python");

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    /// JavaScript or TypeScript
    #[value(alias = "javascript", alias = "ts", alias = "typescript")]
    Js,
    #[value(alias = "py")]
    Python,
}

#[derive(clap::Args)]
pub struct New {
    /// The folder to make. Its name is the handler's
    name: PathBuf,
    #[arg(long)]
    lang: Language,
}

impl New {
    pub fn run(self, global: &Global) -> Result<()> {
        let folder = &self.name;
        let name: Name = folder.file_name().unwrap_or_default().to_string_lossy().parse()?;
        let is_taken = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
        ensure!(!is_taken, "{} exists and is not empty", folder.display());
        let scaffold = match self.lang {
            Language::Rust => &RUST,
            Language::Js => &JS,
            Language::Python => &PYTHON,
        };
        copy(scaffold, folder, &name)?;
        write(&folder.join("wit/handler.wit"), WIT)?;
        fs::set_permissions(folder.join("build"), fs::Permissions::from_mode(0o755))?;

        let path = folder.display();
        global.output().show(&json!({ "name": name, "path": folder }), |_| {
            format!(
                "Made {path}. Next:\n\n  {path}/build\n  duly try {path} Ada\n  duly deploy {path}"
            )
        })
    }
}

fn copy(scaffold: &Dir, folder: &Path, name: &Name) -> Result<()> {
    for file in scaffold.files() {
        // The scaffold's files are stored without a leading dot or with `.in`, because
        // `cargo package` would drop hidden files and any folder with a Cargo.toml in it.
        let path = file.path().to_string_lossy();
        let dot = if path == "gitignore" || path.starts_with("cargo/") { "." } else { "" };
        let path = format!("{dot}{}", path.trim_end_matches(".in"));
        write(
            &folder.join(path),
            &String::from_utf8_lossy(file.contents()).replace("{{name}}", name),
        )?;
    }
    scaffold.dirs().try_for_each(|inner| copy(inner, folder, name))
}

fn write(path: &Path, text: &str) -> Result<()> {
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}
