//! Decides whether a statement may run inside a job's transaction.
//!
//! This is the first of two guards. The second is each engine's own: `mysql/demarcation.rs`, one
//! prepared statement at a time on PostgreSQL, an authorizer on SQLite.

use std::{borrow::Cow, fmt::Write};

use super::{
    Value, forbidden,
    lexer::{self, Dialect, Kind, Token},
};
use crate::model::HostError;

const MAX_LEN: usize = 1 << 20;
const READS: [&str; 2] = ["SELECT", "VALUES"];
const WRITES: [&str; 5] = ["INSERT", "REPLACE", "UPDATE", "DELETE", "MERGE"];
/// Keywords, types, and the everyday functions that leave nothing behind on any engine.
#[rustfmt::skip]
const BEFORE_A_PLAIN_PARENTHESIS: [&str; 48] = [
    "ALL", "AND", "ANY", "AS", "BETWEEN", "BY", "DISTINCT", "ELSE", "EXISTS", "FROM", "HAVING", "IN",
    "JOIN", "NOT", "ON", "OR", "OVER", "SELECT", "THEN", "UNION", "USING", "VALUES", "WHEN", "WHERE",
    "CHAR", "DECIMAL", "NUMERIC", "VARCHAR",
    "ABS", "AVG", "CAST", "COALESCE", "CONCAT", "COUNT", "DATE", "GREATEST", "IFNULL", "LEAST",
    "LENGTH", "LOWER", "MAX", "MIN", "NOW", "NULLIF", "ROUND", "SUBSTR", "SUM", "UPPER",
];

#[derive(Debug)]
pub struct Statement<'a> {
    /// The SQL as it is sent to the server: for PostgreSQL, with `$n` in place of each `?`.
    pub text: Cow<'a, str>,
    pub parameters: usize,
    tokens: Vec<Token<'a>>,
    /// Which token says what the statement does, past any `WITH` clause.
    verb: Option<usize>,
    is_trusted: bool,
}

impl<'a> Statement<'a> {
    /// Lexes one of the host's own statements, without checking what it does.
    pub fn trusted(sql: &'a str, dialect: Dialect) -> Result<Self, HostError> {
        let tokens = lexer::tokens(sql, dialect)?;
        let verb = outermost(&tokens).find(|(_, t)| t.is_any(&READS) || t.is_any(&WRITES));
        // The UPDATE in `CREATE TRIGGER t AFTER UPDATE` is not the statement's verb.
        let verb = verb.filter(|_| is_query(&tokens));
        Ok(Self {
            text: if dialect == Dialect::Postgres { numbered(sql, &tokens) } else { sql.into() },
            parameters: tokens.iter().filter(|token| token.is("?")).count(),
            verb: verb.map(|(index, _)| index),
            tokens,
            is_trusted: true,
        })
    }

    /// Lexes a handler's statement, and refuses it unless it is a single read or write with no
    /// forbidden name.
    pub fn checked(sql: &'a str, dialect: Dialect) -> Result<Self, HostError> {
        if sql.len() > MAX_LEN || sql.contains('\0') {
            return Err(HostError::invalid("a statement is at most 1 MiB and holds no NUL byte"));
        }
        let statement = Self { is_trusted: false, ..Self::trusted(sql, dialect)? };
        let tokens = &statement.tokens;
        if !is_query(tokens) {
            return Err(HostError::denied(format!(
                "a handler's statement starts with SELECT, INSERT, UPDATE, DELETE, WITH, VALUES, \
                 REPLACE or MERGE, not {:.40}",
                first_word(tokens).map_or("nothing", |token| token.text)
            )));
        }
        for (index, token) in tokens.iter().enumerate() {
            check_token(token, tokens.get(index + 1), dialect)?;
            forbidden::check(tokens[..index].last(), &tokens[index..], dialect)?;
        }
        Ok(statement)
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    /// Whether a handler's statement could be PostgreSQL's `SELECT INTO`, which makes a table. This
    /// searches the raw text, not the tokens, because a handler can change how that server reads a
    /// string.
    pub fn may_select_into(&self) -> bool {
        !self.is_trusted
            && !first_word(&self.tokens).is_some_and(|first| first.is_any(&WRITES))
            && self.text.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"into"))
    }

    /// The text with TRUE or FALSE in place of each boolean parameter. MySQL's protocol has only 1
    /// and 0 for them, which its JSON functions would store and compare as numbers.
    pub fn with_boolean_literals(&self, params: &[Value]) -> Cow<'_, str> {
        let placeholders = self.tokens.iter().filter(|token| token.is("?"));
        let (mut text, mut copied) = (String::new(), 0);
        for (placeholder, param) in placeholders.zip(params) {
            if let Value::Boolean(value) = param {
                text.push_str(&self.text[copied..placeholder.at]);
                // After `--`, a space would start a comment.
                text.push_str(if text.ends_with('-') { "" } else { " " });
                text.push_str(if *value { "TRUE " } else { "FALSE " });
                copied = placeholder.end();
            }
        }
        if copied == 0 { Cow::Borrowed(&self.text) } else { (text + &self.text[copied..]).into() }
    }

    /// The indexes of the parameters that stand beside `<`, `>`, `<=`, `>=` or BETWEEN.
    pub fn ordered_parameters(&self) -> Vec<usize> {
        let is_symbol = |token: &Token| token.text.chars().all(|c| "<>=-#@|!~&".contains(c));
        let orders = |symbols: Option<&[Token]>| {
            let operator = String::from_iter(symbols.into_iter().flatten().map(|it| it.text));
            matches!(&*operator, "<" | ">" | "<=" | ">=")
        };
        let is_ordered = |at: usize| {
            let (before, after) = (&self.tokens[..at], &self.tokens[at + 1..]);
            // With a cast, the handler has said what it means.
            !after.first().is_some_and(|next| next.is(":"))
                && (before.last().is_some_and(|word| word.is("BETWEEN"))
                    || orders(before.rsplit(|token| !is_symbol(token)).next())
                    || orders(after.split(|token| !is_symbol(token)).next()))
        };
        let placeholders = (0..self.tokens.len()).filter(|&at| self.tokens[at].is("?"));
        placeholders.enumerate().filter(|&(_, at)| is_ordered(at)).map(|(index, _)| index).collect()
    }

    pub fn writes(&self) -> bool {
        self.verb.is_some_and(|verb| self.tokens[verb].is_any(&WRITES))
    }

    /// Whether the statement's text shows nothing that needs a transaction: no write, no lock, no
    /// variable, and no function whose effects are unknown. A view can still hide one, so the server
    /// must be told to refuse writes.
    pub fn is_plain_read(&self) -> bool {
        let needs_transaction = |token: &Token| {
            token.is_any(&WRITES) || token.is_any(&["FOR", "LOCK", "INTO", "NEXT", "NEXTVAL", "@"])
        };
        let calls_unknown = |index: usize| match &self.tokens[..=index] {
            [.., name, open] if open.is("(") && name.kind != Kind::Symbol => {
                let is_qualified = index > 1 && self.tokens[index - 2].is(".");
                is_qualified || !name.is_any(&BEFORE_A_PLAIN_PARENTHESIS)
            }
            _ => false,
        };
        self.verb.is_some()
            && !self.tokens.iter().any(needs_transaction)
            && !(0..self.tokens.len()).any(calls_unknown)
    }

    pub fn inserts(&self) -> bool {
        self.verb.is_some_and(|verb| self.tokens[verb].is_any(&["INSERT", "REPLACE"]))
    }

    pub fn mentions(&self, words: &[&str]) -> bool {
        self.tokens.iter().any(|token| token.names_any(words))
    }

    /// Whether the statement may leave a setting or an advisory lock on a PostgreSQL connection.
    pub fn outlasts_postgres_transaction(&self) -> bool {
        const LASTING: [&str; 5] = [
            "pg_advisory_lock",
            "pg_advisory_lock_shared",
            "pg_try_advisory_lock",
            "pg_try_advisory_lock_shared",
            "pg_settings",
        ];
        let is_local = |call: &[Token]| {
            let close = outermost(call).next().map_or(0, |(index, _)| index);
            matches!(&call[..close], [.., comma, last] if comma.is(",") && last.is("TRUE"))
        };
        let sets_for_good = |at: usize| {
            self.tokens[at].names_any(&["set_config"]) && !is_local(&self.tokens[at + 1..])
        };
        self.mentions(&LASTING) || (0..self.tokens.len()).any(sets_for_good)
    }

    /// The tables that a MySQL statement may write to. An UPDATE or DELETE over a join counts every
    /// table in the join.
    pub fn targets(&self) -> Vec<TableName> {
        self.verb
            .filter(|_| self.writes())
            .map_or_else(Vec::new, |verb| tables(&self.tokens[verb..]))
    }

    /// The tables that the statements in a trigger's body write to.
    pub fn targets_within(&self) -> Vec<TableName> {
        self.tables_after(&WRITES)
    }

    /// The tables behind a view's definition.
    pub fn sources(&self) -> Vec<TableName> {
        self.tables_after(&["FROM"])
    }

    fn tables_after(&self, words: &[&str]) -> Vec<TableName> {
        let starts = (0..self.tokens.len()).filter(|&index| self.tokens[index].is_any(words));
        starts.flat_map(|start| tables(&self.tokens[start..])).collect()
    }
}

/// A table, with its schema if one is named.
pub type TableName = (Option<String>, String);

/// The tables in the clause that starts with the first token.
fn tables(clause: &[Token]) -> Vec<TableName> {
    const BEFORE: [&str; 9] =
        ["UPDATE", "INSERT", "REPLACE", "FROM", "USING", "JOIN", "STRAIGHT_JOIN", ",", "("];
    const MODIFIERS: [&str; 6] =
        ["INTO", "IGNORE", "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK"];
    const ENDS: [&str; 6] = ["SET", "WHERE", "ORDER", "LIMIT", "RETURNING", ";"];

    let most = if clause[0].is_any(&["INSERT", "REPLACE"]) { 1 } else { usize::MAX };
    let end = outermost(clause).find(|(_, token)| token.is_any(&ENDS));
    let clause = &clause[..end.map_or(clause.len(), |(index, _)| index)];
    let clause: Vec<_> = clause.iter().filter(|token| !token.is_any(&MODIFIERS)).collect();
    let names = (0..clause.len()).filter_map(|index| match clause[index..] {
        [before, ..] if !before.is_any(&BEFORE) => None,
        [_, schema, dot, table, ..] if dot.is(".") => {
            Some((Some(schema.name().into()), table.name().into()))
        }
        [_, table, ..] if table.kind != Kind::Symbol => Some((None, table.name().into())),
        _ => None,
    });
    names.take(most).collect()
}

fn check_token(token: &Token, next: Option<&Token>, dialect: Dialect) -> Result<(), HostError> {
    if token.is(";") && next.is_some() {
        return Err(HostError::invalid("a call takes one statement, but more follows a `;`"));
    }
    let joined = next.filter(|next| next.at == token.at + 1 && next.kind == Kind::Word);
    let numbered = joined.is_some_and(|next| next.text.starts_with(|c: char| c.is_ascii_digit()));
    let other_parameter = match dialect {
        Dialect::MySql { .. } => false,
        Dialect::Postgres => token.is("$"),
        Dialect::Sqlite => token.is_any(&["$", ":", "@", "#"]),
    };
    if other_parameter || (token.is("?") && numbered) {
        return Err(HostError::invalid("a parameter is a plain `?`, with no name or number"));
    }
    Ok(())
}

fn first_word<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<&'t Token<'a>> {
    tokens.iter().find(|token| !token.is("("))
}

fn is_query(tokens: &[Token]) -> bool {
    first_word(tokens).is_some_and(|t| t.is("WITH") || t.is_any(&READS) || t.is_any(&WRITES))
}

/// The tokens outside all parentheses, with their indexes.
fn outermost<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = (usize, &'t Token<'a>)> {
    let mut depth = 0;
    tokens.iter().enumerate().filter(move |(_, token)| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        depth == 0
    })
}

/// Turns each `?` into PostgreSQL's `$n`, and `??` into its `?` operator.
fn numbered<'a>(sql: &'a str, tokens: &[Token]) -> Cow<'a, str> {
    let mut text = String::with_capacity(sql.len() + 16);
    let (mut copied, mut number) = (0, 0);
    for token in tokens.iter().filter(|token| token.is_any(&["?", "??"])) {
        text.push_str(&sql[copied..token.at]);
        copied = token.end();
        if token.is("??") {
            text.push('?');
        } else {
            number += 1;
            write!(text, " ${number} ").expect("a string takes any text");
        }
    }
    (text + &sql[copied..]).into()
}

#[cfg(test)]
mod tests {
    use super::{
        lexer::tests::{DIALECTS, MYSQL},
        *,
    };

    #[test]
    fn nothing_that_ends_a_transaction_passes() {
        let everywhere = [
            "COMMIT",
            ";commit",
            "SELECT 1; COMMIT",
            "-- select\ncommit",
            "/* select */ ROLLBACK",
            "CREATE TABLE t (a INT)",
            "CALL p()",
            "XA END 'x'",
            "SET autocommit = 1",
            "",
            "(",
            "SELECT 1\0",
            "DELETE FROM \"duly_receipts\"",
            "SELECT 'open",
        ];
        for (sql, dialect) in everywhere.into_iter().flat_map(|sql| DIALECTS.map(|d| (sql, d))) {
            assert!(Statement::checked(sql, dialect).is_err(), "{sql:?} in {dialect:?}");
        }
        for (sql, dialect) in [
            ("/* /* */ select */ commit", Dialect::Postgres),
            ("-- x\rcommit\nselect 1", Dialect::Postgres),
            ("/*!50000 commit */ select", MYSQL),
            ("select 1 /*M! into outfile 'x' */", MYSQL),
            ("select 1.0into outfile 'x'", MYSQL),
            ("select load_file('/etc/passwd')", MYSQL),
            ("select $0", Dialect::Sqlite),
            ("select ?2", Dialect::Sqlite),
            ("select $1", Dialect::Postgres),
        ] {
            assert!(Statement::checked(sql, dialect).is_err(), "{sql:?} in {dialect:?}");
        }
    }

    #[test]
    fn ordinary_statements_pass() {
        for dialect in DIALECTS {
            for (sql, parameters, writes) in [
                ("  select ';', '?' ; -- done?", 0, false),
                ("(SELECT ?) UNION (SELECT outfile FROM t)", 1, false),
                ("WITH a AS (SELECT ?) UPDATE t SET n = ? /* ? */", 2, true),
            ] {
                let statement = Statement::checked(sql, dialect).unwrap();
                assert_eq!((statement.parameters, statement.writes()), (parameters, writes));
            }
        }
    }

    #[test]
    fn postgres_gets_numbered_parameters() {
        let statement = Statement::checked("SELECT j ?? ?, '?' LIMIT?", Dialect::Postgres).unwrap();
        assert_eq!(statement.text, "SELECT j ?  $1 , '?' LIMIT $2 ");
    }

    #[test]
    fn targets_are_the_tables_written_not_those_read() {
        for (sql, expected) in [
            ("INSERT IGNORE INTO a (b, c) SELECT d FROM e", "a"),
            ("REPLACE `db`.`a` VALUES (1)", "db.a"),
            ("UPDATE LOW_PRIORITY a x JOIN b ON x.c = b.c SET d = (SELECT 1 FROM e)", "a b"),
            ("DELETE FROM a WHERE b IN (SELECT c FROM d)", "a"),
            ("DELETE x FROM a x, b ORDER BY c, d", "a b"),
            ("SELECT a FROM b FOR UPDATE", ""),
        ] {
            let statement = Statement::checked(sql, MYSQL).unwrap();
            let name = |(schema, table): TableName| {
                schema.map_or(table.clone(), |schema| format!("{schema}.{table}"))
            };
            let found: Vec<String> = statement.targets().into_iter().map(name).collect();
            assert_eq!(found.join(" "), expected, "{sql}");
        }
    }

    #[test]
    fn only_a_read_with_no_lock_and_no_unknown_function_is_plain() {
        let is_plain = |sql| Statement::trusted(sql, Dialect::Postgres).unwrap().is_plain_read();
        assert!(is_plain(
            "SELECT count(*), 'f(x) for update' FROM a WHERE n IN (SELECT 1) AND (? > 1)"
        ));
        for sql in [
            "SELECT * FROM a FOR UPDATE",
            "SELECT * FROM a LOCK IN SHARE MODE",
            "SELECT pg_advisory_xact_lock(1)",
            "SELECT own.count(1)",
            "SELECT \"count\" (1)",
            "SELECT NEXT VALUE FOR s",
            "SELECT 1 INTO b",
            "WITH gone AS (DELETE FROM a RETURNING n) SELECT * FROM gone",
        ] {
            assert!(!is_plain(sql), "{sql}");
        }
    }
}
