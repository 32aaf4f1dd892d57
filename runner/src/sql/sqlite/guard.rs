//! Keeps statements away from the runner's files and memory. It uses SQLite's C API, because sqlx
//! does not wrap the authorizer or the limits.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use libsqlite3_sys as ffi;
use sqlx::sqlite::LockedSqliteHandle;

/// The longest text, blob or row.
const MAX_VALUE: c_int = 32 << 20;
/// The heap limit for all SQLite databases in the process together.
const MAX_HEAP: i64 = 1 << 30;
const STEPS_BETWEEN_CHECKS: i32 = 1000;

/// Pragmas that only describe tables. SQLite's own full-text and R-tree modules need the last two.
const HARMLESS_PRAGMAS: [&CStr; 7] = [
    c"table_info",
    c"table_xinfo",
    c"index_list",
    c"index_info",
    c"foreign_key_list",
    c"data_version",
    c"page_size",
];
/// Functions that load native code or take a raw pointer.
const HARMFUL_FUNCTIONS: [&CStr; 2] = [c"load_extension", c"fts3_tokenizer"];

pub(super) fn install(handle: &mut LockedSqliteHandle, closed: Arc<AtomicBool>) {
    handle.set_progress_handler(STEPS_BETWEEN_CHECKS, move || !closed.load(Relaxed));
    let raw = handle.as_raw_handle().as_ptr();
    // SAFETY: the handle is open, and is locked against the driver's thread.
    unsafe {
        ffi::sqlite3_set_authorizer(raw, Some(authorize), std::ptr::null_mut());
        ffi::sqlite3_limit(raw, ffi::SQLITE_LIMIT_LENGTH, MAX_VALUE);
        ffi::sqlite3_hard_heap_limit64(MAX_HEAP);
    }
}

pub(super) fn forget_insert_id(handle: &mut LockedSqliteHandle) {
    // SAFETY: as in `install`.
    unsafe { ffi::sqlite3_set_last_insert_rowid(handle.as_raw_handle().as_ptr(), 0) }
}

unsafe extern "C" fn authorize(
    _: *mut c_void,
    action: c_int,
    first: *const c_char,
    second: *const c_char,
    _: *const c_char,
    _: *const c_char,
) -> c_int {
    let is_among = |name: *const c_char, names: &[&CStr]| {
        // SAFETY: SQLite passes null or a C string that outlives this call.
        !name.is_null() && names.contains(&unsafe { CStr::from_ptr(name) })
    };
    let allowed = match action {
        ffi::SQLITE_ATTACH | ffi::SQLITE_DETACH => false,
        ffi::SQLITE_PRAGMA => is_among(first, &HARMLESS_PRAGMAS),
        ffi::SQLITE_FUNCTION => !is_among(second, &HARMFUL_FUNCTIONS),
        _ => true,
    };
    if allowed { ffi::SQLITE_OK } else { ffi::SQLITE_DENY }
}
