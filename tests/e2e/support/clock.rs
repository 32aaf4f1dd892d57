//! Moves the queue's clock, so that no test sleeps through a backoff, a schedule or a retention.
//!
//! That clock is Redis's own, so the runner needs no switch for this: `clock.c` is preloaded into Redis.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
    process::Command,
    sync::OnceLock,
    time::Duration,
};

use tempfile::NamedTempFile;

use super::{output, repository};

const OFFSET: &str = "clock-offset";

/// Has the command's process read its offset from a file in `folder`. A restart keeps the offset.
pub fn install(command: &mut Command, folder: &Path) {
    let offset = folder.join(OFFSET);
    if !offset.exists() {
        fs::write(&offset, 0i64.to_ne_bytes()).unwrap();
    }
    command.env("LD_PRELOAD", library()).env("CLOCK_OFFSET", offset);
}

/// Adds whole seconds to the offset.
pub fn advance(folder: &Path, by: Duration) {
    let file = File::options().read(true).write(true).open(folder.join(OFFSET)).unwrap();
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, 0).unwrap();
    let offset = i64::from_ne_bytes(bytes) + by.as_secs().cast_signed();
    file.write_all_at(&offset.to_ne_bytes(), 0).unwrap();
}

fn library() -> &'static Path {
    static BUILT: OnceLock<std::path::PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        // It is renamed into place, since another run of the tests may be using the last one.
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let (built, library) = (NamedTempFile::new_in(folder).unwrap(), folder.join("clock.so"));
        let flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"];
        let source = repository().join("tests/e2e/support/clock.c");
        output(Command::new("cc").args(flags).arg(built.path()).arg(source));
        built.persist(&library).unwrap();
        library
    })
}
