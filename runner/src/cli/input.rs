//! An argument that is the text itself, `@FILE`, or `-` for standard input.

use std::{ffi::OsString, io::Read, os::unix::ffi::OsStringExt};

use anyhow::{Context, Result, anyhow};

pub fn bytes(argument: OsString) -> Result<Vec<u8>> {
    let argument = argument.into_vec();
    match &argument[..] {
        b"-" => {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
            Ok(bytes)
        }
        [b'@', path @ ..] => {
            let path = OsString::from_vec(path.into());
            std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
        }
        _ => Ok(argument),
    }
}

/// Like [`bytes()`], but requires UTF-8, and drops the byte-order mark that some editors add.
pub fn text(argument: OsString) -> Result<String> {
    let text = String::from_utf8(bytes(argument)?).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        anyhow!(
            "line {} is not UTF-8: save the file as UTF-8",
            valid.split(|&b| b == b'\n').count()
        )
    })?;
    anyhow::ensure!(
        !text.contains('\0'),
        "the text has NUL bytes, as UTF-16 does: save it as UTF-8"
    );
    Ok(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))
}
