//! Keeps statements away from the runner's files and memory.

use rusqlite::{
    Connection, ffi,
    hooks::{AuthAction, AuthContext, Authorization},
    limits::Limit,
};

/// The longest text, blob or row.
const MAX_VALUE: i32 = 32 << 20;
/// The heap limit for all SQLite databases in the process together.
const MAX_HEAP: i64 = 1 << 30;

/// Pragmas that only describe tables. SQLite's own full-text and R-tree modules need the last two.
const HARMLESS_PRAGMAS: [&str; 7] = [
    "table_info",
    "table_xinfo",
    "index_list",
    "index_info",
    "foreign_key_list",
    "data_version",
    "page_size",
];
/// Functions that load native code or take a raw pointer.
const HARMFUL_FUNCTIONS: [&str; 2] = ["load_extension", "fts3_tokenizer"];

pub(super) fn install(connection: &mut Connection) -> rusqlite::Result<()> {
    // SAFETY: it takes no pointer, and any thread may call it.
    unsafe { ffi::sqlite3_hard_heap_limit64(MAX_HEAP) };
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE)?;
    connection.authorizer(Some(authorize))
}

fn authorize(context: AuthContext<'_>) -> Authorization {
    let allowed = match context.action {
        // An ATTACH whose file is an expression comes as `Unknown`.
        AuthAction::Attach { .. } | AuthAction::Detach { .. } | AuthAction::Unknown { .. } => false,
        AuthAction::Pragma { pragma_name, .. } => HARMLESS_PRAGMAS.contains(&pragma_name),
        AuthAction::Function { function_name } => !HARMFUL_FUNCTIONS.contains(&function_name),
        _ => true,
    };
    if allowed { Authorization::Allow } else { Authorization::Deny }
}
