//! Finds the runner's configuration and data folder when a command is run inside a handler's folder.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{config::Manifest, server::DataDir};

pub const DATA_DIR: &str = ".duly";
const CONFIG: &str = "duly.toml";

/// The nearest folder in which a runner is set up, if that is above the working directory. Returns
/// `None` outside a handler's folder, so that a new project is never taken for part of one above it.
pub fn root() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    here.ancestors().find(|folder| folder.join(Manifest::FILE).exists())?;
    let has_data = |folder: &&Path| is_trusted(&folder.join(DATA_DIR));
    // `try` and `sql` make a data folder too, so one that no runner has used is the last choice.
    let is_set_up = |folder: &&Path| {
        is_trusted(&folder.join(CONFIG))
            || (has_data(folder) && DataDir::new(folder.join(DATA_DIR)).has_served())
    };
    let root = here.ancestors().find(is_set_up).or_else(|| here.ancestors().find(has_data))?;
    let is_foreign = |name| root.join(name).exists() && !is_trusted(&root.join(name));
    (root != here && ![DATA_DIR, CONFIG].into_iter().any(is_foreign)).then(|| root.into())
}

/// Whether the current user or root owns the path. Anyone can put a file in a folder such as /tmp,
/// and it would otherwise decide where a deploy goes.
fn is_trusted(path: &Path) -> bool {
    let owners = [rustix::process::geteuid().as_raw(), 0];
    path.symlink_metadata().is_ok_and(|metadata| owners.contains(&metadata.uid()))
}
