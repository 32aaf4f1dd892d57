//! Compiled handlers, in memory while they are in use and on this runner's own disk.
//!
//! Machine code never comes from Redis or a tenant: loading it means trusting it.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{Wasm, compiler};
use crate::{
    sandbox::{Handler, Sandbox},
    store::Components,
    tenant::Tenant,
};

/// The cache folder's size in bytes. Past it, the least recently loaded files are deleted.
const DISK_BUDGET: u64 = 2 << 30;
const COMPILERS: usize = 4;
/// The file that holds the id of the last tenant purge for which this folder was cleaned.
const PURGED: &str = "purged";
const AFTER_ERROR: Duration = Duration::from_secs(1);

type Slot = Arc<tokio::sync::Mutex<Weak<Handler>>>;

pub struct Cache {
    sandbox: Arc<Sandbox>,
    components: Arc<Components>,
    folder: PathBuf,
    /// The loaded handlers by digest, so that tenants which deploy the same component share its code.
    slots: Mutex<HashMap<String, Slot>>,
    compilers: Semaphore,
}

impl Cache {
    pub fn new(sandbox: Sandbox, components: Arc<Components>, folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        let compilers = Semaphore::new(COMPILERS);
        Ok(Self { sandbox: sandbox.into(), components, folder, slots: Mutex::default(), compilers })
    }

    /// Compiles an uploaded component, unless its code is already cached.
    pub async fn compile(&self, tenant: &Tenant, wasm: &Wasm) -> Result<Arc<Handler>> {
        self.get(tenant, &wasm.digest, Some(wasm)).await
    }

    /// Loads a deployed component, fetching it from Redis and compiling it if its code is not cached.
    pub async fn load(&self, tenant: &Tenant, digest: &str) -> Result<Arc<Handler>> {
        ensure!(digest.bytes().all(|byte| byte.is_ascii_hexdigit()), "the digest is damaged");
        self.get(tenant, digest, None).await
    }

    async fn get(
        &self,
        tenant: &Tenant,
        digest: &str,
        upload: Option<&Wasm>,
    ) -> Result<Arc<Handler>> {
        let slot = self.slot(digest);
        let mut slot = slot.lock().await;
        if let Some(handler) = slot.upgrade() {
            return Ok(handler);
        }
        let path = self.folder.join(format!("{digest}-{:016x}", self.sandbox.fingerprint()));
        let handler = match self.open(&path).await {
            Ok(handler) => handler,
            Err(_) => {
                let _turn = (tenant.compiling.lock().await, self.compilers.acquire().await?);
                match upload {
                    Some(wasm) => self.build(tenant, wasm, &path).await?,
                    None => self.build(tenant, &self.fetch(digest).await?, &path).await?,
                }
                self.open(&path).await.inspect_err(|_| drop(fs::remove_file(&path)))?
            }
        };
        let handler = Arc::new(handler);
        *slot = Arc::downgrade(&handler);
        Ok(handler)
    }

    /// Runs for ever. After a tenant is purged on any runner, even while this one was down, it deletes
    /// the code of each component that Redis no longer has.
    pub async fn follow_purges(self: Arc<Self>) {
        let watch = self.components.watch_purges();
        loop {
            let cleared = self.clear_after_purge().await;
            watch.changed(cleared.err().map(|_| AFTER_ERROR)).await;
        }
    }

    async fn clear_after_purge(&self) -> Result<()> {
        let (purge, note) = (self.components.last_purge().await?, self.folder.join(PURGED));
        let Some(purge) = purge.filter(|it| fs::read_to_string(&note).ok().as_ref() != Some(it))
        else {
            return Ok(());
        };
        for file in Vec::from_iter(fs::read_dir(&self.folder)?.flatten()) {
            let name = file.file_name().to_string_lossy().into_owned();
            let Some((digest, _)) = name.split_once('-') else { continue };
            let slot = self.slot(digest);
            let _not_being_opened = slot.lock().await;
            if !self.components.is_stored(digest).await? {
                fs::remove_file(file.path())?;
            }
        }
        Ok(fs::write(note, purge)?)
    }

    fn slot(&self, digest: &str) -> Slot {
        let mut slots = self.slots.lock().unwrap();
        if !slots.contains_key(digest) {
            let loaded =
                |slot: &Slot| slot.try_lock().is_ok_and(|handler| handler.strong_count() > 0);
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || loaded(slot));
        }
        slots.entry(digest.into()).or_default().clone()
    }

    async fn fetch(&self, digest: &str) -> Result<Wasm> {
        let bytes =
            self.components.fetch(digest).await?.context("its component is gone from Redis")?;
        let wasm = spawn_blocking(|| Wasm::new(bytes)).await?;
        ensure!(wasm.digest == digest, "its component in Redis is damaged");
        Ok(wasm)
    }

    async fn build(&self, tenant: &Tenant, wasm: &Wasm, path: &Path) -> Result<()> {
        let file = NamedTempFile::new_in(&self.folder)?;
        compiler::compile(wasm, self.sandbox.layout(), &tenant.config, file.reopen()?).await?;
        let (folder, path) = (self.folder.clone(), path.to_owned());
        spawn_blocking(move || {
            file.as_file().sync_all()?;
            prune(&folder)?;
            file.persist(path)?;
            Ok(())
        })
        .await?
    }

    async fn open(&self, path: &Path) -> Result<Handler> {
        let (sandbox, path) = (self.sandbox.clone(), path.to_owned());
        spawn_blocking(move || {
            fs::File::open(&path)?.set_modified(SystemTime::now())?;
            // SAFETY: only `build` puts files in this private folder, whole and by renaming.
            unsafe { sandbox.load(&path) }
        })
        .await?
    }
}

/// Deletes the least recently loaded files over `DISK_BUDGET`. Handlers that have one mapped keep
/// working.
fn prune(folder: &Path) -> std::io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort_unstable();
    let mut total = 0;
    for (_, size, path) in files.into_iter().rev() {
        if total > DISK_BUDGET {
            let _ = fs::remove_file(path);
        }
        total += size;
    }
    Ok(())
}
