//! Reads a TOML file, with errors that say where and what to write instead.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

/// The least likeness, from 0 to 2, for a name to be suggested.
const ALIKE: f64 = 0.3;

pub(super) fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The error gives the line's number but not its text, which may hold a password.
pub(super) fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let message = suggest(error.message())
            .unwrap_or_else(|| in_plain_words(&without_value(error.message())));
        let place = error.span().filter(|span| span.end > 0).map(|span| {
            let before = text.bytes().take(span.start);
            format!(", line {}", 1 + before.filter(|&byte| byte == b'\n').count())
        });
        anyhow!("{}{}: {message}", path.display(), place.unwrap_or_default())
    })
}

fn without_value(message: &str) -> String {
    let mistyped = message
        .strip_prefix("invalid type: string ")
        .and_then(|rest| rest.rsplit_once(", expected "));
    mistyped.map_or(message.into(), |(_, expected)| format!("expected {expected}, not a string"))
}

/// serde expects Rust's types by name.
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
    let likeness = |name: &&str| {
        strsim::sorensen_dice(&typed.to_lowercase(), name)
            + strsim::normalized_damerau_levenshtein(&typed.to_lowercase(), name)
    };
    let nearest = known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    let guess = if likeness(&nearest) > ALIKE {
        format!("; did you mean `{nearest}`?")
    } else {
        String::new()
    };
    Some(format!("unknown {what} {typed:?}{guess} (known: {})", known.join(", ")))
}
