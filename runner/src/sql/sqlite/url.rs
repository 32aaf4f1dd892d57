//! `sqlite://` URLs, and opening the database that one names.

use std::{path::PathBuf, time::Duration};

use anyhow::bail;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use rusqlite::{Connection, OpenFlags, ffi};
use url::form_urlencoded;

use crate::sql::error::{Result, SqlError};

/// How long a statement waits for another process's write lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(in crate::sql) struct Address {
    pub file: PathBuf,
    /// The parameters of SQLite's own `file:` URIs.
    query: String,
}

impl Address {
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let rest = url.trim_start_matches("sqlite://").trim_start_matches("sqlite:");
        let (path, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (name, value) in form_urlencoded::parse(parameters.as_bytes()) {
            match (&*name, &*value) {
                // A missing file is always created.
                ("mode", "rw" | "rwc") => {}
                ("mode", "ro" | "memory")
                | ("cache", "private" | "shared")
                | ("immutable", "0" | "1" | "false" | "true")
                | ("vfs", _) => _ = query.append_pair(&name, &value),
                ("mode" | "cache" | "immutable", _) => bail!("`{name}` cannot be {value:?}"),
                _ => bail!("the parameter `{name}` is not known"),
            }
        }
        let file = percent_decode_str(path).decode_utf8()?.into_owned().into();
        Ok(Self { file, query: query.finish() })
    }

    pub fn in_memory() -> Self {
        Self { file: ":memory:".into(), query: String::new() }
    }

    pub fn open(&self) -> Result<Connection> {
        let path = percent_encode(self.file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let uri = format!("file:{path}?{}", self.query);
        let connection =
            Connection::open_with_flags(uri, OpenFlags::default()).map_err(|error| {
                let why = error
                    .sqlite_error()
                    .map_or(error.to_string(), |it| ffi::code_to_str(it.extended_code).into());
                SqlError::misconfigured(format!("cannot open {}: {why}", self.file.display()))
            })?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON",
        )?;
        Ok(connection)
    }
}
