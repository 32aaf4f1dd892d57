//! Reads a TOML file, with errors that say where and what to write instead.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

pub(super) fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Parses TOML. An error has the line's number but not its text, which may hold a password.
pub(super) fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let message = reword(error.message());
        let place = error.span().filter(|span| span.end > 0).map(|span| {
            let before = text.bytes().take(span.start);
            format!(", line {}", 1 + before.filter(|&byte| byte == b'\n').count())
        });
        anyhow!("{}{}: {message}", path.display(), place.unwrap_or_default())
    })
}

/// Puts one of serde's messages in a user's words.
pub(super) fn reword(message: &str) -> String {
    suggest(message).unwrap_or_else(|| in_plain_words(&without_value(message)))
}

fn without_value(message: &str) -> String {
    let mistyped = message
        .strip_prefix("invalid type: string ")
        .and_then(|rest| rest.rsplit_once(", expected "));
    mistyped.map_or(message.into(), |(_, expected)| format!("expected {expected}, not a string"))
}

/// Replaces the Rust type names in serde's messages, such as `u32`, with "a whole number".
fn in_plain_words(message: &str) -> String {
    let types = ["u8", "u16", "u32", "u64", "usize"].map(|name| {
        [
            (format!("expected a nonzero {name}"), "expected a whole number from 1"),
            (format!("expected {name}"), "expected a whole number"),
        ]
    });
    types
        .as_flattened()
        .iter()
        .fold(message.into(), |message, (name, words)| message.replace(name, words))
}

/// Rewrites serde's "unknown field `x`, expected one of `a`, `b`" to name the nearest.
fn suggest(message: &str) -> Option<String> {
    let (what, rest) = match message.strip_prefix("unknown field ") {
        Some(rest) => ("key", rest),
        None => ("value", message.strip_prefix("unknown variant ")?),
    };
    let mut quoted = rest.split('`').skip(1).step_by(2);
    let typed = quoted.next()?;
    let known: Vec<&str> = quoted.collect();
    let guess = nearest(typed, &known).map(|name| format!("; did you mean `{name}`?"));
    let guess = guess.unwrap_or_default();
    Some(format!("unknown {what} {typed:?}{guess} (known: {})", known.join(", ")))
}

/// The known name that `typed` misspells, or from which it differs only by whole words.
fn nearest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    // Most limits begin with `max`, so sharing that word makes no two names alike.
    let words = |name: &str| {
        let name = name.to_lowercase();
        let words = name.trim_start_matches("max").split(['-', '_']);
        Vec::from_iter(words.filter(|word| !word.is_empty()).map(String::from))
    };
    let within = |part: &[String], whole: &[String]| {
        !part.is_empty() && part.iter().all(|word| whole.contains(word))
    };
    let typed = words(typed);
    let distance = |name: &'a str| {
        let words = words(name);
        let edits = strsim::damerau_levenshtein(&typed.concat(), &words.concat());
        let is_misspelt = edits <= (words.concat().len() + 1) / 4;
        (is_misspelt || within(&typed, &words) || within(&words, &typed)).then_some((edits, name))
    };
    known.iter().copied().filter_map(distance).min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_related_name_is_suggested() {
        let known =
            ["max-handlers", "max-rows", "max-timeout", "max-db-connections", "smtp", "key"];
        for (typed, expected) in [
            ("max-handler", Some("max-handlers")),
            ("maxRows", Some("max-rows")),
            ("MAX_ROWS", Some("max-rows")),
            ("timeout", Some("max-timeout")),
            ("max-connections", Some("max-db-connections")),
            ("smtp-url", Some("smtp")),
            ("kye", Some("key")),
            ("suspended", None),
            ("max-jobs", None),
            ("max", None),
            ("", None),
        ] {
            assert_eq!(nearest(typed, &known), expected, "{typed}");
        }
    }
}
