//! Buffers large request bodies while they arrive: payloads, bulk enqueues and components.
//!
//! A client takes memory only for the bytes that it has sent, and never waits for another client:
//! when the memory is used up, its body goes to a file. Only a complete body waits, for a permit to
//! be read back.

use std::{io, path::PathBuf, sync::Arc};

use axum::{body::Bytes, http::StatusCode};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
};

use super::{
    body::Incoming,
    error::{ApiError, Result},
};
use crate::tenant::Tenant;

/// The memory for the bodies of all requests together, in bytes.
const MEMORY: usize = 64 << 20;
/// A body up to this size does not count toward `MEMORY`, so that an ordinary job never goes to disk.
const SMALL: usize = 64 << 10;

pub struct Spool {
    /// Where the files are made. They have no names, so none outlives the runner.
    folder: PathBuf,
    memory: Arc<Semaphore>,
}

/// The memory, or the permit to be read back, that a body has taken. Keep it as long as the body,
/// or anything parsed from it, is held.
#[derive(Default)]
pub struct Reservation(Option<OwnedSemaphorePermit>);

impl Reservation {
    /// Grows the reservation to `bytes` in all. Returns `false` if `pool` has too few left.
    fn grow_to(&mut self, bytes: usize, pool: &Arc<Semaphore>) -> bool {
        let held = self.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let more = u32::try_from(bytes - held).unwrap_or(u32::MAX);
        let Ok(more) = pool.clone().try_acquire_many_owned(more) else { return false };
        match &mut self.0 {
            Some(permit) => permit.merge(more),
            none => *none = Some(more),
        }
        true
    }
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, memory: Arc::new(Semaphore::new(MEMORY)) }
    }

    pub(super) async fn read(
        &self,
        mut incoming: Incoming,
        tenant: &Tenant,
    ) -> Result<(Bytes, Reservation)> {
        let (mut whole, mut memory) = (Vec::new(), Reservation::default());
        while let Some(bytes) = incoming.next().await? {
            whole.extend_from_slice(&bytes);
            if whole.len() > SMALL && !memory.grow_to(whole.len(), &self.memory) {
                drop(memory);
                return self.read_through_file(whole.into(), incoming, tenant).await;
            }
        }
        Ok((whole.into(), memory))
    }

    async fn read_through_file(
        &self,
        start: Bytes,
        mut incoming: Incoming,
        tenant: &Tenant,
    ) -> Result<(Bytes, Reservation)> {
        let (mut file, mut disk) =
            (self.create_file().await.map_err(disk_error)?, Reservation::default());
        let (mut next, mut size) = (Some(start), 0);
        while let Some(bytes) = next {
            size += bytes.len();
            if !disk.grow_to(size, &tenant.spooled) {
                let message = "too many of the tenant's uploads are under way: try again later";
                return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
            }
            // Written in pieces, because a tokio `File` keeps a buffer as large as its largest write.
            for piece in bytes.chunks(SMALL) {
                file.write_all(piece).await.map_err(disk_error)?;
            }
            drop(bytes);
            next = incoming.next().await?;
        }
        let turn = Reservation(tenant.uploads.clone().acquire_owned().await.ok());
        Ok((read_back(file, size).await.map_err(disk_error)?, turn))
    }

    async fn create_file(&self) -> io::Result<File> {
        let folder = self.folder.clone();
        Ok(spawn_blocking(|| tempfile::tempfile_in(folder)).await??.into())
    }
}

async fn read_back(mut file: File, size: usize) -> io::Result<Bytes> {
    file.flush().await?;
    file.rewind().await?;
    let mut whole = Vec::with_capacity(size);
    file.read_to_end(&mut whole).await?;
    Ok(whole.into())
}

fn disk_error(error: io::Error) -> ApiError {
    let message = format!("cannot hold the request in the runner's data folder: {error}");
    ApiError::new(StatusCode::INSUFFICIENT_STORAGE, message)
}
