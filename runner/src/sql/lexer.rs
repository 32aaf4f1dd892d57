//! Splits SQL into tokens by each engine's own rules for strings and comments.

use crate::model::HostError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Backslashes escape unless the server's `sql_mode` has `NO_BACKSLASH_ESCAPES`.
    MySql {
        backslashes: bool,
    },
    Postgres,
    Sqlite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, a name or a number.
    Word,
    /// A string or a quoted name, with its quotes.
    Quoted,
    /// One character of anything else, or PostgreSQL's `??`.
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// The token's byte offset in the statement.
    pub at: usize,
}

impl Token<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    /// The byte offset just past the token.
    pub fn end(&self) -> usize {
        self.at + self.text.len()
    }

    /// Whether the token is one of these names, in quotes or not.
    pub fn names_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.name().eq_ignore_ascii_case(name))
    }

    /// The token as the name of something, without quotes.
    pub fn name(&self) -> &str {
        self.text.trim_matches(['`', '"', '[', ']'])
    }
}

/// The tokens of `sql`, without white space and comments.
pub fn tokens(sql: &str, dialect: Dialect) -> Result<Vec<Token<'_>>, HostError> {
    let mut tokens = Vec::with_capacity(48);
    let mut at = 0;
    while at < sql.len() {
        let (kind, len) = next(&sql[at..], dialect)?;
        tokens.extend(kind.map(|kind| Token { kind, text: &sql[at..at + len], at }));
        at += len;
    }
    Ok(tokens)
}

/// The kind and length of what `text` starts with. White space and comments have no kind.
fn next(text: &str, dialect: Dialect) -> Result<(Option<Kind>, usize), HostError> {
    use Dialect::{MySql, Postgres, Sqlite};
    let rest = text.as_bytes();
    let line = |ends: &[u8]| rest.iter().position(|byte| ends.contains(byte)).unwrap_or(rest.len());
    let quoted = |len: Option<usize>| match len {
        Some(len) => Ok((Some(Kind::Quoted), len)),
        None => Err(HostError::invalid("a quote in the statement is never closed")),
    };
    match (rest, dialect) {
        ([b' ' | b'\t'..=b'\r', ..], _) => Ok((None, 1)),
        ([b'-', b'-', ..], Postgres) => Ok((None, line(b"\n\r"))),
        ([b'-', b'-', ..], Sqlite)
        | ([b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ' | 0x7f, ..], MySql { .. }) => {
            Ok((None, line(b"\n")))
        }
        ([b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..], MySql { .. }) => {
            Err(HostError::denied("comments that the server executes, /*! */, are not allowed"))
        }
        ([b'/', b'*', ..], _) => match comment(rest, dialect == Postgres) {
            Some(len) => Ok((None, len)),
            None => Err(HostError::invalid("a comment in the statement is never closed")),
        },
        ([b'\'' | b'"', ..], MySql { backslashes }) => quoted(string(rest, backslashes)),
        ([b'\'' | b'"', ..], _) | ([b'`', ..], MySql { .. } | Sqlite) => {
            quoted(string(rest, false))
        }
        ([b'[', ..], Sqlite) => quoted(rest.iter().position(|&b| b == b']').map(|end| end + 1)),
        ([b'e' | b'E', b'\'', ..], Postgres) => quoted(string(&rest[1..], true).map(|len| len + 1)),
        ([b'$', ..], Postgres) if let Some(len) = dollar_tag(rest) => {
            let (tag, body) = text.split_at(len);
            quoted(body.find(tag).map(|inside| inside + 2 * len))
        }
        ([b'?', b'?', ..], Postgres) => Ok((Some(Kind::Symbol), 2)),
        ([first, ..], _) if in_word(*first) && *first != b'$' => {
            Ok((Some(Kind::Word), rest.iter().take_while(|&&byte| in_word(byte)).count()))
        }
        _ => Ok((Some(Kind::Symbol), 1)),
    }
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// The length of the quoted text that `rest` starts with. A doubled quote does not close it.
fn string(rest: &[u8], backslashes: bool) -> Option<usize> {
    let quote = rest[0];
    let mut at = 1;
    loop {
        at += match rest.get(at..)? {
            [b'\\', ..] if backslashes => 2,
            [a, b, ..] if *a == quote && *b == quote => 2,
            [a, ..] if *a == quote => return Some(at + 1),
            _ => 1,
        };
    }
}

fn comment(rest: &[u8], nests: bool) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match rest.get(at..at + 2)? {
            b"*/" => (at + 2, depth - 1),
            b"/*" if nests => (at + 2, depth + 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// The length of `$$` or `$name$`, if `rest` starts with one.
fn dollar_tag(rest: &[u8]) -> Option<usize> {
    let end = 1 + rest[1..].iter().take_while(|&&byte| in_word(byte) && byte != b'$').count();
    (rest.get(end) == Some(&b'$') && !rest[1].is_ascii_digit()).then_some(end + 1)
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    pub const MYSQL: Dialect = Dialect::MySql { backslashes: true };
    pub const DIALECTS: [Dialect; 4] =
        [MYSQL, Dialect::MySql { backslashes: false }, Dialect::Postgres, Dialect::Sqlite];
    const TRICKY: &str = r#"([?;'"`$#\\\[\]/*eé \n\r-]|--|/\*|\*/|COMMIT){0,12}"#;

    /// Every kind of string and comment in which `dialect` can hide `text` from the lexer.
    fn hidden(text: &str, dialect: Dialect) -> Vec<String> {
        let doubled = |quote: &str, text: &str| {
            format!("{quote}{}{quote}", text.replace(quote, &quote.repeat(2)))
        };
        let escaped = text.replace('\\', r"\\").replace('\'', r"\'");
        let mut forms = vec![
            format!("-- {}\n", text.replace(['\n', '\r'], " ")),
            format!("/* {} */", text.replace('*', "+")),
        ];
        match dialect {
            MYSQL => forms.extend([format!("'{escaped}'"), doubled("`", text)]),
            Dialect::MySql { .. } => forms.push(format!("#{}\n", text.replace('\n', " "))),
            Dialect::Postgres => forms.extend([
                format!("E'{escaped}'"),
                format!("$tag${text} $tag$"),
                format!("/* /* */ {} */", text.replace('*', "+")),
            ]),
            Dialect::Sqlite => forms.push(format!("[{}]", text.replace(']', ""))),
        }
        if dialect != MYSQL {
            forms.extend([doubled("'", text), doubled("\"", text)]);
        }
        forms
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_in_a_string_or_comment_is_seen(
            parts in vec((TRICKY, any::<prop::sample::Index>()), 0..6),
        ) {
            for dialect in DIALECTS {
                let hide = |(text, form): &(String, prop::sample::Index)| {
                    format!("{} ? ", form.get(&hidden(text, dialect)))
                };
                let sql: String = parts.iter().map(hide).collect();
                let tokens = tokens(&sql, dialect).unwrap();
                let seen: Vec<_> =
                    tokens.iter().filter(|t| t.kind != Kind::Quoted).map(|t| t.text).collect();
                prop_assert_eq!(seen, vec!["?"; parts.len()], "{:?} in {:?}", sql, dialect);
            }
        }

        #[test]
        fn any_text_is_split_or_refused(sql in TRICKY) {
            for dialect in DIALECTS {
                let mut end = 0;
                for token in tokens(&sql, dialect).unwrap_or_default() {
                    prop_assert!(token.at >= end && sql[token.at..].starts_with(token.text));
                    end = token.at + token.text.len();
                }
            }
        }
    }
}
