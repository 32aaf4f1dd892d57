//! A runner's data folder: its lock, admin token, address and compiled code.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, TryLockError},
    io::{ErrorKind, Write},
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::config::Secret;

const FORMAT: &str = "1";
const URL: &str = "url";
const TOKEN: &str = "token";
const CONFIG: &str = "config";
const RUNNER: &str = "runner";
const PREFIXES: &str = "prefixes";

#[derive(Clone)]
pub struct DataDir(PathBuf);

/// A runner's exclusive lock on the folder. The kernel frees it however the runner ends.
pub struct Lock {
    _file: File,
    url: PathBuf,
}

impl DataDir {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn compiled(&self) -> PathBuf {
        self.0.join("compiled")
    }

    /// Creates the folder with mode 0700 if it is missing, and checks its format.
    pub fn create(&self) -> Result<()> {
        let folder = self.0.display();
        if !self.0.exists() {
            (DirBuilder::new().recursive(true).mode(0o700).create(&self.0))
                .with_context(|| format!("cannot make the data folder {folder}"))?;
            self.write(".gitignore", "*")?;
        }
        match self.read("format")? {
            Some(found) => ensure!(
                found == FORMAT,
                "the data folder {folder} is in format {found}, and this duly knows only {FORMAT}"
            ),
            None => self.write("format", FORMAT)?,
        }
        Ok(())
    }

    pub fn lock(&self) -> Result<Lock> {
        self.try_lock()?.with_context(|| {
            format!(
                "another runner is using the data folder {}: give this one its own --data-dir",
                self.0.display()
            )
        })
    }

    /// Locks the folder, or returns `None` if a runner holds the lock.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        self.create()?;
        let file = self.open_lock_file("lock")?;
        match file.try_lock() {
            Ok(()) => {
                // A killed runner leaves its address behind.
                let url = self.0.join(URL);
                let _ = fs::remove_file(&url);
                Ok(Some(Lock { _file: file, url }))
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(|| self.cannot_write()),
            Err(TryLockError::WouldBlock) => Ok(None),
        }
    }

    pub fn open_lock_file(&self, name: &str) -> Result<File> {
        File::create(self.0.join(name)).with_context(|| self.cannot_write())
    }

    /// Whether a runner has ever served from this folder.
    pub fn has_served(&self) -> bool {
        self.0.join(CONFIG).exists()
    }

    /// The admin token that is kept here, made on first use.
    pub fn admin_token(&self) -> Result<Secret> {
        if let Some(token) = self.token()? {
            return Ok(token);
        }
        let token = hex::encode(rand::random::<[u8; 24]>());
        self.write(TOKEN, &token)?;
        Ok(Secret::new(token))
    }

    pub fn token(&self) -> Result<Option<Secret>> {
        Ok(self.read(TOKEN)?.map(Secret::new))
    }

    /// Records the runner's `--config`, so that local commands such as `duly try` use the same file.
    pub fn note_config(&self, file: Option<&Path>) -> Result<()> {
        let file = file.map(std::path::absolute).transpose()?.unwrap_or_default();
        self.write(CONFIG, &file.to_string_lossy())
    }

    pub fn config(&self) -> Result<Option<PathBuf>> {
        Ok(self.read(CONFIG)?.map(PathBuf::from))
    }

    /// Records the id of the runner that holds the folder now, and returns the previous one's.
    pub fn replace_runner(&self, id: &str) -> Result<Option<String>> {
        let last = self.read(RUNNER)?;
        self.write(RUNNER, id).map(|()| last)
    }

    /// Saves every tenant's key prefix, in case Redis has lost them at the next start.
    pub fn note_prefixes(&self, prefixes: &BTreeMap<String, String>) -> Result<()> {
        self.write(PREFIXES, &serde_json::to_string(prefixes)?)
    }

    pub fn prefixes(&self) -> Result<BTreeMap<String, String>> {
        let json = self.read(PREFIXES)?.unwrap_or("{}".into());
        serde_json::from_str(&json)
            .with_context(|| format!("{} is damaged", self.0.join(PREFIXES).display()))
    }

    /// Tells the CLI where the runner listens.
    pub fn announce(&self, mut address: SocketAddr) -> Result<String> {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let url = format!("http://{address}");
        self.write(URL, &url)?;
        Ok(url)
    }

    /// Where the runner that holds this folder listens.
    pub fn url(&self) -> Result<Option<String>> {
        self.read(URL)
    }

    fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.0.join(name);
        match fs::read_to_string(&path) {
            Ok(text) => Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Replaces a file atomically, with mode 0600.
    fn write(&self, name: &str, line: &str) -> Result<()> {
        let write = || {
            let mut file = NamedTempFile::new_in(&self.0)?;
            writeln!(file.as_file_mut(), "{line}")?;
            file.as_file().sync_all()?;
            file.persist(self.0.join(name)).map(drop).map_err(|failed| failed.error)
        };
        write().with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write to the data folder {}", self.0.display())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.url);
    }
}
