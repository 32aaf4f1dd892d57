//! The tables, functions and variables that a handler may not name, even in an allowed kind of
//! statement.

use super::lexer::{Dialect, Kind, Token};
use crate::model::HostError;

/// Prefixes of the MySQL server variables that a handler may read. No grant hides the others, and
/// some hold addresses and paths.
#[rustfmt::skip]
const HARMLESS_VARIABLES: [&str; 18] = [
    "auto_increment_", "autocommit", "character_set_", "collation_", "error_count",
    "foreign_key_checks", "group_concat_max_len", "identity", "in_transaction", "last_insert_id",
    "max_allowed_packet", "sql_mode", "system_time_zone", "time_zone", "transaction_", "tx_",
    "version", "warning_count",
];
/// The tables of `information_schema` that show those variables, or where connections come from.
const SERVER_TABLES: [&str; 6] = [
    "GLOBAL_STATUS",
    "GLOBAL_VARIABLES",
    "PROCESSLIST",
    "SESSION_STATUS",
    "SESSION_VARIABLES",
    "SYSTEM_VARIABLES",
];
/// PostgreSQL's functions that write outside the tenant's tables.
const WRITING_FUNCTIONS: [&str; 5] =
    ["lo_creat", "lo_create", "lo_from_bytea", "lo_import", "pg_logical_emit_message"];
/// PostgreSQL's functions that run a string as a statement, which would bypass these checks.
const EVALUATORS: [&str; 4] =
    ["query_to_xml", "query_to_xml_and_xmlschema", "ts_rewrite", "ts_stat"];

/// Refuses a forbidden name that starts at the first of `tokens`. Called once for each token.
pub fn check(
    previous: Option<&Token>,
    tokens: &[Token],
    dialect: Dialect,
) -> Result<(), HostError> {
    let [token, after @ ..] = tokens else { return Ok(()) };
    let follows = |words: &[&str]| previous.is_some_and(|previous| previous.is_any(words));
    let is_call = after.first().is_some_and(|next| next.is("("));
    let is_file = token.is_any(&["OUTFILE", "DUMPFILE"])
        && after.first().is_some_and(|next| next.kind == Kind::Quoted);
    // SQLite takes a string where it expects a name.
    let is_receipts = token.names_any(&["duly_receipts"])
        || (dialect == Dialect::Sqlite
            && token.is("'duly_receipts'")
            && !follows(&["=", ">", "LIKE"]));

    let why = match dialect {
        _ if is_receipts => Some("duly_receipts is the runner's table".into()),
        _ if is_file || (is_call && token.names_any(&["LOAD_FILE", "lo_export"])) => {
            Some("a statement cannot read or write files".into())
        }
        // PostgreSQL reads `x.f` as `f(x)`.
        Dialect::Postgres => in_postgres(tokens, is_call || follows(&["."])),
        Dialect::MySql { .. } if !follows(&["INSERT", "INTO"]) => in_mysql(tokens),
        Dialect::MySql { .. } | Dialect::Sqlite => None,
    };
    why.map_or(Ok(()), |why| Err(HostError::denied(why)))
}

fn in_postgres(tokens: &[Token], is_call: bool) -> Option<String> {
    match tokens {
        [function, ..] if is_call && function.names_any(&WRITING_FUNCTIONS) => {
            Some(format!("{} is not for handlers: it writes outside the tables", function.name()))
        }
        [function, ..] if is_call && function.names_any(&EVALUATORS) => {
            Some(format!("{} is not for handlers: it runs a text as SQL", function.name()))
        }
        [u, and, name, ..]
            if u.is("U") && and.is("&") && name.at == u.at + 2 && name.text.starts_with('"') =>
        {
            Some("write a name as it is, without U& and escapes".into())
        }
        _ => None,
    }
}

fn in_mysql(tokens: &[Token]) -> Option<String> {
    let shows_address = match tokens {
        [at, again, rest @ ..] if at.is("@") && again.is("@") => {
            let name = match rest {
                [_scope, dot, name, ..] if dot.is(".") => name,
                _ => rest.first()?,
            };
            let name = name.name().to_ascii_lowercase();
            let is_harmless = HARMLESS_VARIABLES.iter().any(|start| name.starts_with(start));
            return (!is_harmless).then(|| format!("@@{name:.80} is not for handlers to read"));
        }
        [function, open, close, ..] if open.is("(") && close.is(")") => {
            function.names_any(&["USER", "SESSION_USER", "SYSTEM_USER"]).then_some(function)
        }
        [schema, dot, table, ..] if dot.is(".") => {
            let is_server_table =
                schema.names_any(&["information_schema"]) && table.names_any(&SERVER_TABLES);
            (is_server_table || schema.names_any(&["performance_schema"])).then_some(table)
        }
        _ => None,
    };
    Some(format!("{:.80} is not for handlers: it can show an address", shows_address?.name()))
}
