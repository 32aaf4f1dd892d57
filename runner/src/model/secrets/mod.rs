//! Keeps a handler's secrets out of its logs and errors.
//!
//! A secret seldom appears whole and as it was set: libraries escape it, servers truncate it, and a
//! console splits it into lines. So `needles.rs` looks for pieces of it, in the text and in what
//! `escapes.rs` decodes from the text. The work is linear in the text, and none without secrets.

mod escapes;
mod needles;

use std::{
    ops::Range,
    sync::{Arc, RwLock},
};

use self::needles::Needles;

const STAND_IN: &str = "(secret)";
/// The most bytes that [`Secrets::redact`] searches. It is far more than is kept of any log line or
/// error.
const LONGEST_TEXT: usize = 256 * 1024;
/// The most bytes to remember of secrets that have been replaced or unset.
const FORMER_BYTES: usize = 128 * 1024;

/// The secrets that a runner has seen for one handler. Its attempts share them, so one that runs
/// across a rotation shows neither the old value nor the new.
#[derive(Default)]
pub struct Secrets(RwLock<Option<Arc<Known>>>);

struct Known {
    /// The current secrets, followed by the former ones, the newest first.
    values: Vec<String>,
    needles: Needles,
}

impl Secrets {
    /// How far past a truncation point to search, so that a secret which straddles it is recognised.
    pub const LOOKAHEAD: usize = 512;

    /// Sets the handler's current secrets. Earlier ones are still redacted, up to `FORMER_BYTES`.
    pub fn learn(&self, mut values: Vec<String>) {
        let known = self.known();
        let before = known.as_ref().map_or(&[][..], |known| &known.values);
        let mut size = 0;
        let former = before.iter().filter(|value| !values.contains(value)).take_while(|value| {
            size += value.len();
            size <= FORMER_BYTES
        });
        let former = Vec::from_iter(former.cloned());
        values.extend(former);
        if values != before {
            let needles = Needles::new(&values);
            *self.0.write().unwrap() = Some(Arc::new(Known { values, needles }));
        }
    }

    /// Replaces each secret with a stand-in. It is safe to repeat.
    pub fn redact(&self, text: &mut String) {
        self.redact_up_to(text, LONGEST_TEXT);
    }

    /// Redacts the first `max` bytes, and replaces the rest with an ellipsis. If no secret is
    /// known, the text is left untouched.
    pub fn redact_up_to(&self, text: &mut String, max: usize) {
        let Some(known) = self.known() else { return };
        let kept = text.floor_char_boundary(max);
        let searched = &text[..text.floor_char_boundary(max + Self::LOOKAHEAD)];
        let mut redacted = String::new();
        let mut end = None;
        for span in known.find(searched).into_iter().take_while(|span| span.start < kept) {
            if end.is_none_or(|end| span.start > end) {
                redacted.extend([&text[end.unwrap_or(0)..span.start], STAND_IN]);
            }
            end = end.max(Some(span.end));
        }
        redacted += &text[end.unwrap_or(0).min(kept)..kept];
        if kept < text.len() {
            redacted.push('…');
        }
        *text = redacted;
    }

    /// Whether any of the texts contains a secret. `texts` is not called if no secret is known.
    pub fn are_in<I: Iterator<Item = String>>(&self, texts: impl FnOnce() -> I) -> bool {
        self.known().is_some_and(|known| texts().any(|text| !known.find(&text).is_empty()))
    }

    fn known(&self) -> Option<Arc<Known>> {
        self.0.read().unwrap().clone()
    }
}

impl Known {
    /// The spans to redact, sorted by their start. They may overlap.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        // A stand-in is blanked as a whole, or a secret such as "cret" would be found inside it.
        let stand_ins =
            text.match_indices(STAND_IN).map(|(start, _)| start..start + STAND_IN.len());
        let mut spans = Vec::from_iter(stand_ins);
        escapes::each_reading(text, &mut |reading| {
            for found in self.needles.find(&reading.bytes) {
                let Range { start, end } = reading.origin(found);
                spans.push(text.floor_char_boundary(start)..text.ceil_char_boundary(end));
            }
        });
        spans.sort_unstable_by_key(|span| span.start);
        spans
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    fn knowing(secret: &str) -> Secrets {
        let secrets = Secrets::default();
        secrets.learn(vec![secret.into()]);
        secrets
    }

    fn redacted(secret: &str, text: &str) -> String {
        let mut text = text.to_owned();
        knowing(secret).redact(&mut text);
        text
    }

    #[test]
    fn a_secret_is_found_as_other_programs_write_it() {
        for (secret, written) in [
            ("é\"😀/\n", r#"\u00e9\"\ud83d\ude00\/\n"#),
            ("é'😀\u{a0}", r"\xe9\'\U0001f600\xa0"),
            ("pässword", r"p\xc3\xa4ssword"),
            ("a b&c=d", "a+b%26c%3dd"),
            ("it's mine", "it''s mine"),
            ("Hunter2", "hunter2"),
            ("hunter2", "68756E74657232"),
            ("hunter22!", "aHVudGVyMjIh"),
            ("0123456789abcdefghij", "0123456789abcd"),
            ("0123456789abcdefghij", "01234..."),
            ("first line of it\r\n  last\n", "last"),
        ] {
            assert_eq!(redacted(secret, &format!("<{written}>")), "<(secret)>", "{written}");
        }
        assert_eq!(redacted("ab\ncd\nef", "cd"), "(secret)");
    }

    #[test]
    fn other_text_stays() {
        let text = r"https://example.org/100%25 \n cd postgres";
        for secret in ["https://hooks.example.com/T0", "postgres://a:b@c", "ab\ncd", "100", ""] {
            assert_eq!(redacted(secret, text), text);
        }
    }

    #[test]
    fn a_stand_in_is_left_whole() {
        assert_eq!(redacted("cret", "cret, (secret)"), "(secret), (secret)");
    }

    #[test]
    fn a_former_secret_stays_known() {
        let (secrets, mut text) = (knowing("old-key"), "old-key, new-key".to_owned());
        secrets.learn(vec!["new-key".into()]);
        secrets.redact(&mut text);
        assert_eq!(text, "(secret), (secret)");
    }

    proptest! {
        #[test]
        fn no_escaping_and_no_cut_shows_any_of_a_secret(
            secret in r#"[a-z]([a-f0-9nux%+"'\\\n\t\x00\x1b é密😀\u{200b}]){3,40}"#,
            escapings in prop::collection::vec(0..3, 0..=3),
            max in 0usize..200,
        ) {
            let unquoted = |text: String| text[1..text.len() - 1].to_owned();
            let written = escapings.iter().fold(secret.clone(), |text, escaping| match escaping {
                0 => unquoted(serde_json::json!(text).to_string()),
                1 => unquoted(format!("{text:?}")),
                _ => utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string(),
            });
            let mut text = format!("<{written}>");
            knowing(&secret).redact_up_to(&mut text, max);
            prop_assert!(["<(secret)>", "<(secret)…", "<…", "…"].contains(&&*text), "{text}");
        }
    }
}
