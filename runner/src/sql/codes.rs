//! What each error of each engine means for a job.

use super::SqlError;
use crate::model::{
    ErrorKind::{self, Constraint, Denied, Invalid, Limit, Other, Transient},
    HostError,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Meaning {
    /// Another transaction, or a change of the schema, got in the way.
    Conflict,
    /// The connection can no longer be used.
    Lost,
    /// The server cannot run any job's transaction at present.
    Down,
    /// The server or the account has all the connections that it may have.
    ConnectionLimit,
    /// Either the statement or the server is at fault, and a probe tells which.
    Suspect(ErrorKind),
    /// The statement is at fault.
    Refused(ErrorKind),
}

/// Selects an engine's column of `TABLE`.
#[derive(Clone, Copy)]
pub(super) enum Codes {
    MySql,
    Postgres,
    Sqlite,
}

use Meaning::{Conflict, ConnectionLimit, Down, Lost, Refused, Suspect};

/// The first matching row wins. An entry is a code, or two characters and `*` for a class of
/// SQLSTATEs. After a `:` comes a word that the message must contain.
#[rustfmt::skip]
const TABLE: &[(Meaning, [&str; 3])] = &[
    // Each row:          MySQL and MariaDB                  PostgreSQL and PgBouncer         SQLite

    // Deadlocks and lock waits; a cluster's certification; a table altered under a statement.
    (Conflict,            ["1205 1213 1613 1614 3058 3572",  "40* 55P03",                     "5 6"]),
    (Conflict,            ["1020 1402 1637 3101",            "",                              ""]),
    (Conflict,            ["1412 1615",                      "0A000:RevalidateCachedQuery",   "17"]),

    (ConnectionLimit,     ["1040 1135 1203 1226:connections", "53300 08P01:max_client_conn",  ""]),

    // Read-only or offline, as a former primary is; out of prepared statements.
    (Down,                ["1290:only 1792 1836 1874 3032",  "",                              ""]),
    (Down,                ["1461",                           "08P01:pooling",                 ""]),

    // A refused login; a missing grant.
    (Suspect(Denied),     ["",                               "08P01:startup 08P01:such",      ""]),
    (Suspect(Denied),     ["1045 1129 1130 1820 1862 3159",  "28* 08P01:authentication",      ""]),
    (Suspect(Denied),     ["1044 1142 1143 1227 1370",       "42501",                         ""]),
    // A read-only table; a full disk or quota; no memory; damage; a binary log that cannot take it.
    (Suspect(Other),      ["1015 1036",                      "",                              "8"]),
    (Suspect(Other),      ["3 1021 1026 1030 1114 1226",     "53100 58*",                     "13"]),
    (Suspect(Other),      ["5 1037 1038 1041",               "53*",                           ""]),
    (Suspect(Other),      ["145 1034 1194 1195",             "XX*",                           "11 26"]),
    (Suspect(Other),      ["1180 1598 1665 3098 3100",       "",                              ""]),

    // The statement exceeds one of the server's size limits.
    (Refused(Limit),      ["1104 1153 1197 1206 1390 1436",  "54*",                           "7 18"]),
    // The server's own time limit.
    (Refused(Transient),  ["1969 3024",                      "57014",                         ""]),

    // A shutdown, a kill or a broken protocol; an idle transaction ended; a standby.
    (Lost,                ["1053 1243 1317 1927 4031 08*",   "08* 26000 57*",                 "10 14"]),
    (Lost,                ["",                               "25P03 25P04 25006",             ""]),

    (Refused(Denied),     ["1399",                           "",                              "23"]),
    (Refused(Constraint), ["1265 1364 1366 3819 22* 23*",    "22* 23*",                       "19 20"]),
    (Refused(Invalid),    ["1175 21* 42*",                   "0A* 21* 42*",                   "1"]),
];

/// What an operator can do about an error, where its message does not say.
const FIXES: [(&str, &str); 4] = [
    ("1046", "End `database` with the name of one"),
    ("1461", "Raise the server's `max_prepared_stmt_count`"),
    ("1665", NEEDS_ROW_LOGGING),
    ("08P01:pooling", "Set PgBouncer's `pool_mode` to transaction or session"),
];

pub(super) const NEEDS_ROW_LOGGING: &str =
    "Jobs run at READ COMMITTED, which needs a `binlog_format` of MIXED or ROW";

/// An error as the server reported it. `state` is the SQLSTATE, if the engine has them.
pub(super) struct Reply<'a> {
    pub code: &'a str,
    pub state: &'a str,
    /// The text that an entry's `:word` is looked for in: the message, and on PostgreSQL the routine.
    pub words: &'a str,
}

impl Reply<'_> {
    fn matches(&self, entry: &str) -> bool {
        let (code, word) = entry.split_once(':').unwrap_or((entry, ""));
        let is_coded = match code.strip_suffix('*') {
            Some(class) => self.state.starts_with(class),
            None => self.code == code,
        };
        is_coded && self.words.to_lowercase().contains(&word.to_lowercase())
    }

    fn meaning(&self, codes: Codes) -> Meaning {
        let has = |entries: &str| entries.split_whitespace().any(|entry| self.matches(entry));
        let row = TABLE.iter().find(|(_, columns)| has(columns[codes as usize]));
        row.map_or(Refused(Other), |&(meaning, _)| meaning)
    }

    /// Classifies the error. `code` and `message` are what a handler is told.
    pub fn into_error(self, codes: Codes, code: &str, mut message: String) -> SqlError {
        if let Some((_, fix)) = FIXES.iter().find(|(entry, _)| self.matches(entry)) {
            message = format!("{}. {fix}", message.trim_end_matches('.'));
        }
        let error = |kind, message| HostError::new(kind, message).with_code(code);
        match self.meaning(codes) {
            Conflict => SqlError::Conflict(error(Transient, message)),
            Lost => SqlError::Lost(message),
            Down => SqlError::misconfigured(message),
            ConnectionLimit => SqlError::ConnectionLimit(message),
            Suspect(kind) => SqlError::Suspect(error(kind, message)),
            Refused(kind) => SqlError::Refused(error(kind, message)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_outranks_its_class_and_a_word_outranks_its_code() {
        for (codes, code, state, words, meaning) in [
            (Codes::MySql, "1153", "08S01", "", Refused(Limit)),
            (Codes::MySql, "1047", "08S01", "", Lost),
            (Codes::MySql, "1226", "42000", "the 'max_user_connections' resource", ConnectionLimit),
            (Codes::MySql, "1226", "42000", "the 'max_questions' resource", Suspect(Other)),
            (Codes::MySql, "1290", "HY000", "running with the --read-only option", Down),
            (Codes::MySql, "1290", "HY000", "the --secure-file-priv option", Refused(Other)),
            (Codes::MySql, "1461", "42000", "", Down),
            (Codes::Postgres, "53300", "53300", "", ConnectionLimit),
            (Codes::Postgres, "53200", "53200", "", Suspect(Other)),
            (Codes::Postgres, "57014", "57014", "", Refused(Transient)),
            (Codes::Postgres, "08P01", "08P01", "query_wait_timeout", Lost),
            (Codes::Postgres, "0A000", "0A000", "", Refused(Invalid)),
            (Codes::Sqlite, "5", "", "", Conflict),
        ] {
            assert_eq!(Reply { code, state, words }.meaning(codes), meaning, "{code} {words}");
        }
    }

    #[test]
    fn no_entry_is_hidden_by_an_earlier_row() {
        for codes in [Codes::MySql, Codes::Postgres, Codes::Sqlite] {
            for (meaning, columns) in TABLE {
                for entry in columns[codes as usize].split_whitespace() {
                    let (code, words) = entry.split_once(':').unwrap_or((entry, ""));
                    let has_state = matches!(codes, Codes::Postgres) || code.ends_with('*');
                    let reply = Reply { code, state: if has_state { code } else { "" }, words };
                    assert_eq!(reply.meaning(codes), *meaning, "{entry}");
                }
            }
        }
    }
}
