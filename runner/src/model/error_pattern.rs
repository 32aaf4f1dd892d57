//! Reduces an error to a pattern, so that dead letters with the same cause can be grouped.

use sha2::{Digest, Sha256};

/// A pattern's greatest length. It is well below what is stored of an error, so that ids of
/// different lengths do not change where the pattern ends.
const PATTERN_CHARS: usize = 160;
const DIGEST_LEN: usize = 6;
/// Words after which a number from 400 to 599 is taken for an HTTP status.
const BEFORE_STATUS: [&str; 7] =
    ["status", "http", "code", "error", "answered", "returned", "with"];

/// An error without the words that differ from job to job: those with a digit or an `@`, unless
/// they are an HTTP status.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ErrorPattern(String);

impl ErrorPattern {
    pub fn of(error: &str) -> Self {
        let in_word = |c: char| c.is_alphanumeric() || "@._-".contains(c);
        let error = Vec::from_iter(error.split_whitespace()).join(" ");
        let (mut pattern, mut previous) = (String::new(), "");
        for piece in error.split_inclusive(|c| !in_word(c)) {
            let word = piece.trim_end_matches(|c| !in_word(c) || c == '.');
            let is_status = matches!(word.parse(), Ok(400..600u16))
                && BEFORE_STATUS.iter().any(|it| it.eq_ignore_ascii_case(previous));
            let varies = !is_status && word.contains(|c: char| c.is_ascii_digit() || c == '@');
            previous = if word.is_empty() { previous } else { word };
            pattern.extend([if varies { "#" } else { word }, &piece[word.len()..]]);
        }
        Self(pattern.chars().take(PATTERN_CHARS).collect())
    }

    pub fn pattern(&self) -> &str {
        &self.0
    }

    pub fn id(&self) -> String {
        hex::encode(self.digest())
    }

    /// The id as bytes.
    pub fn digest(&self) -> Vec<u8> {
        Sha256::digest(&self.0)[..DIGEST_LEN].into()
    }

    pub fn digest_of_id(id: &str) -> Option<Vec<u8>> {
        hex::decode(id).ok().filter(|digest| digest.len() == DIGEST_LEN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_numbers_and_addresses_do_not_split_a_group() {
        for (error, pattern) in [
            ("order HD17 is not there.", "order # is not there."),
            ("no stock for 9f0c-e1ab.", "no stock for #."),
            ("Duplicate entry '1-2' for key 'PRIMARY'", "Duplicate entry '#' for key 'PRIMARY'"),
            ("panicked at lib.rs:12:5:\n  a@example.org", "panicked at lib.rs:#:#: #"),
            ("order 404: status: 503", "order #: status: 503"),
            ("订单 17 不存在", "订单 # 不存在"),
        ] {
            assert_eq!(ErrorPattern::of(error).pattern(), pattern);
        }
        assert_ne!(ErrorPattern::of("no such user").id(), ErrorPattern::of("no such order").id());
    }
}
