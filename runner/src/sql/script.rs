//! Splits an operator's script into statements. A `;` inside a trigger or a routine ends nothing.

use super::lexer::{self, Dialect, Kind, Token};
use crate::model::HostError;

const ROUTINES: [&str; 4] = ["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"];
/// MySQL's blocks other than BEGIN. MariaDB also takes each as a statement by itself.
const CONTROLS: [&str; 6] = ["IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR"];

/// The statements of a script, without their delimiters. As in the `mysql` client, a line
/// `DELIMITER //` sets what ends the statements after it.
pub fn statements(script: &str, dialect: Dialect) -> Result<Vec<&str>, HostError> {
    let tokens = lexer::tokens(script, dialect)?;
    let (mut statements, mut delimiter, mut read) = (Vec::new(), ";", 0);
    loop {
        let rest = &tokens[tokens.partition_point(|token| token.end() <= read)..];
        let Some(first) = rest.first() else { return Ok(statements) };
        if first.is("DELIMITER") && matches!(dialect, Dialect::MySql { .. }) {
            let line = script[first.end()..].lines().next().unwrap_or_default();
            let missing = || HostError::invalid("DELIMITER needs the text that ends statements");
            delimiter = line.split_whitespace().next().ok_or_else(missing)?;
            read = first.end() + line.len();
            continue;
        }
        let end = match delimiter {
            ";" => closing_semicolon(rest, dialect),
            other => rest.iter().find_map(|token| find_in(token, script, read, other)),
        };
        let (start, end) = (first.at.max(read), end.unwrap_or(script.len()));
        let last = rest.iter().take_while(|token| token.at.max(start) < end).last();
        statements.extend(last.map(|last| &script[start..last.end().min(end)]));
        read = end + delimiter.len();
    }
}

/// Whether the statements end inside a transaction that has written, which closing the connection undoes.
pub fn leave_writes_uncommitted(statements: &[&str], dialect: Dialect) -> Result<bool, HostError> {
    let (mut is_open, mut has_written) = (false, false);
    for statement in statements {
        let tokens = lexer::tokens(statement, dialect)?;
        let starts_with = |words: &[&str]| tokens.first().is_some_and(|first| first.is_any(words));
        let mentions = |word| tokens.iter().any(|token| token.is(word));
        let is_ddl = starts_with(&["CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE"]);
        if starts_with(&["BEGIN"]) && !mentions("ATOMIC") || starts_with(&["START"]) {
            is_open = true;
        } else if starts_with(&["COMMIT", "END", "ROLLBACK"]) && !mentions("TO")
            || is_ddl && matches!(dialect, Dialect::MySql { .. })
        {
            (is_open, has_written) = (false, false);
        } else if is_ddl || starts_with(&["INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE"]) {
            has_written = is_open;
        }
    }
    Ok(has_written)
}

/// Finds the delimiter inside a token. It need not start one: `END$$` is lexed as one word.
fn find_in(token: &Token, script: &str, from: usize, delimiter: &str) -> Option<usize> {
    let mut places = token.at.max(from)..token.end();
    let is_at = |&at: &usize| script.get(at..).is_some_and(|rest| rest.starts_with(delimiter));
    if token.kind == Kind::Quoted { None } else { places.find(is_at) }
}

/// Where the first `;` outside all blocks and parentheses is.
fn closing_semicolon(tokens: &[Token], dialect: Dialect) -> Option<usize> {
    let has_blocks = has_blocks(tokens, dialect);
    let (mut blocks, mut parentheses) = (Vec::<&Token>::new(), 0);
    for (index, token) in tokens.iter().enumerate() {
        let (previous, after) = (tokens[..index].last(), &tokens[index + 1..]);
        let follows = |words: &[&str]| previous.is_some_and(|previous| previous.is_any(words));
        parentheses += i32::from(token.is("(")) - i32::from(token.is(")"));
        if token.is(";") && blocks.is_empty() && parentheses <= 0 {
            return Some(token.at);
        } else if !has_blocks || parentheses > 0 || follows(&[".", "@"]) {
            continue;
        } else if token.is("END") {
            // END closes a block only in these positions. Elsewhere it is the name of a column.
            if follows(&[";", "BEGIN", "ATOMIC"])
                || after.first().is_some_and(|next| next.is("REPEAT"))
                || blocks.last().is_some_and(|block| block.is("CASE"))
            {
                blocks.pop();
            }
        } else if opens_block(previous, token, after, dialect) {
            blocks.push(token);
        }
    }
    None
}

fn has_blocks(tokens: &[Token], dialect: Dialect) -> bool {
    match tokens {
        [first, ..] if first.is_any(&["CREATE", "ALTER"]) => {
            let others = ["TABLE", "VIEW", "INDEX", ";"];
            let object = tokens.iter().find(|it| it.is_any(&ROUTINES) || it.is_any(&others));
            object.is_some_and(|object| object.is_any(&ROUTINES))
        }
        [first, second, ..] if matches!(dialect, Dialect::MySql { .. }) => {
            first.is_any(&CONTROLS) || (first.is("BEGIN") && second.is("NOT"))
        }
        _ => false,
    }
}

/// Whether the token opens a block. Its neighbours decide, because most of these words can also
/// name a function or a column.
fn opens_block(previous: Option<&Token>, token: &Token, after: &[Token], dialect: Dialect) -> bool {
    const BEFORE_A_NAME: [&str; 11] =
        ["SELECT", "SET", "DECLARE", "INTO", "WHERE", "AND", "OR", "BY", "ON", ",", "="];
    let [next, rest @ ..] = after else { return false };
    let follows = |words: &[&str]| previous.is_some_and(|previous| previous.is_any(words));
    match (token.text.to_ascii_uppercase().as_str(), dialect) {
        ("BEGIN", Dialect::Postgres) => next.is("ATOMIC"),
        ("BEGIN", Dialect::Sqlite) => {
            next.is_any(&["SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE", "WITH", "VALUES"])
        }
        (_, Dialect::Postgres | Dialect::Sqlite) => false,
        ("BEGIN", _) => next.kind != Kind::Symbol && !next.is("FROM") && !follows(&BEFORE_A_NAME),
        _ if follows(&["END"]) => false,
        ("IF", _) => is_condition(after),
        ("CASE" | "LOOP" | "WHILE", _) => true,
        ("REPEAT", _) => !next.is("("),
        ("FOR", _) => rest.first().is_some_and(|word| word.is("IN")),
        _ => false,
    }
}

/// Whether what follows an IF is a block's condition, and not `(a, b, c)` or `NOT EXISTS name`.
fn is_condition(tokens: &[Token]) -> bool {
    match tokens {
        [not, exists, next, ..] if not.is("NOT") && exists.is("EXISTS") => next.is("("),
        [exists, next, ..] if exists.is("EXISTS") => next.is("("),
        [open, first, ..] if open.is("(") && !first.is("SELECT") => {
            let (mut depth, mut commas) = (0, 0);
            for token in tokens {
                depth += i32::from(token.is("(")) - i32::from(token.is(")"));
                commas += i32::from(depth == 1 && token.is(","));
                if depth == 0 {
                    break;
                }
            }
            commas != 2
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::{lexer::tests::MYSQL, *};

    #[test]
    fn a_body_stays_whole_and_what_follows_it_does_not_join_it() {
        let mysql = [
            "CREATE TRIGGER t BEFORE INSERT ON a FOR EACH ROW SET NEW.end = IF(NEW.begin, 1, 2)",
            "CREATE TRIGGER t BEFORE INSERT ON a FOR EACH ROW IF (NEW.n) THEN DO 1; END IF",
            "CREATE PROCEDURE IF NOT EXISTS p(begin INT) BEGIN END",
            "CREATE PROCEDURE p() a: BEGIN DECLARE EXIT HANDLER FOR NOT FOUND BEGIN DO 1; END; \
             DROP TABLE IF EXISTS b; SELECT begin, end, REPEAT('a', 2) FROM c FOR UPDATE; \
             CASE WHEN CASE 1 WHEN 1 THEN IF(1, 2, 3) END THEN DO 1; ELSE DO 2; END CASE; \
             REPEAT DO 1; UNTIL 1 END REPEAT; WHILE 0 DO b: LOOP LEAVE b; END LOOP b; END WHILE; \
             IF NOT EXISTS (SELECT 1) THEN DO 1; ELSEIF 2 THEN BEGIN DO 2; END; END IF; END a",
            "BEGIN NOT ATOMIC FOR i IN 1..2 DO DO i; END FOR; END",
            "ALTER TABLE event ADD begin INT",
            "BEGIN",
        ];
        let postgres = [
            "CREATE FUNCTION f() RETURNS INT BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END",
            "CREATE PROCEDURE p() BEGIN ATOMIC END",
            "CREATE RULE r AS ON INSERT TO a DO (SELECT 1; SELECT 2)",
            "CREATE FUNCTION f() RETURNS INT AS $$ BEGIN RETURN 1; END $$ LANGUAGE plpgsql",
        ];
        let sqlite = [
            "CREATE TEMP TRIGGER begin AFTER UPDATE OF begin ON a BEGIN \
             UPDATE b SET end = CASE WHEN 1 THEN 2 END; SELECT 1; END",
            "BEGIN",
        ];
        for (dialect, cases) in
            [(MYSQL, &mysql[..]), (Dialect::Postgres, &postgres), (Dialect::Sqlite, &sqlite)]
        {
            for &sql in cases {
                let script = format!("; {sql} /* ; */;; SELECT 1; END -- done");
                assert_eq!(statements(&script, dialect).unwrap(), [sql, "SELECT 1", "END"]);
            }
        }
    }

    #[test]
    fn a_delimiter_line_sets_what_ends_a_statement() {
        let script = "DELIMITER $$\nBEGIN DO '$$'; END$$DO 2 $$\ndelimiter ;\nDO 3; DO 4";
        let expected = ["BEGIN DO '$$'; END", "DO 2", "DO 3", "DO 4"];
        assert_eq!(statements(script, MYSQL).unwrap(), expected);
    }
}
