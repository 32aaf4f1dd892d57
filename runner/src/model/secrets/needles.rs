//! The fragments of secrets that redaction searches for.

use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};

/// A shorter secret would match by chance all over a log.
const SHORTEST: usize = 4;
/// Any run of this many bytes of a secret is blanked. Fewer would blank the `https://` of every URL
/// once one URL is a secret.
const WINDOW: usize = 12;
/// What follows a value that a server has truncated.
const ELLIPSES: [&str; 2] = ["...", "…"];

/// Up to 15 bytes, padded with zeros, and then their count.
type Needle = [u8; 16];

/// A sorted set of needles, so that one binary search finds all that share a prefix.
pub(super) struct Needles(Vec<Needle>);

impl Needles {
    pub fn new(secrets: &[String]) -> Self {
        let mut needles = Vec::new();
        for secret in secrets.iter().filter(|secret| secret.len() >= SHORTEST) {
            for form in forms(secret) {
                needles.extend(form.windows(form.len().min(WINDOW)).map(needle));
            }
            let lines = secret.lines().map(str::trim).filter(|line| line.len() < WINDOW);
            needles.extend(lines.filter(|line| !line.is_empty()).map(|it| needle(it.as_bytes())));
            for start in (SHORTEST..WINDOW.min(secret.len())).map(|n| &secret.as_bytes()[..n]) {
                needles.extend(ELLIPSES.map(|dots| needle(&[start, dots.as_bytes()].concat())));
            }
        }
        needles.sort_unstable();
        needles.dedup();
        Self(needles)
    }

    /// The runs of `text` that needles cover.
    pub fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        // A very short line of a secret counts only where it is the whole text.
        let bare = text.trim_ascii();
        if bare.len() < SHORTEST && self.contains(bare) {
            return Vec::from_iter(std::iter::once(0..text.len()));
        }
        let mut runs: Vec<Range<usize>> = Vec::new();
        for start in 0..text.len() {
            let Some(length) = self.longest_at(&text[start..]) else { continue };
            match runs.last_mut() {
                Some(run) if run.end >= start => run.end = run.end.max(start + length),
                _ => runs.push(start..start + length),
            }
        }
        runs
    }

    fn longest_at(&self, text: &[u8]) -> Option<usize> {
        let head = needle(text.get(..SHORTEST)?);
        let next = self.0.get(self.0.partition_point(|needle| *needle < head))?;
        if next[..SHORTEST] != head[..SHORTEST] {
            return None;
        }
        let longest = text.len().min(size_of::<Needle>() - 1);
        (SHORTEST..=longest).rev().find(|&length| self.contains(&text[..length]))
    }

    fn contains(&self, bytes: &[u8]) -> bool {
        self.0.binary_search(&needle(bytes)).is_ok()
    }
}

/// Normalises bytes into a needle. Case is folded, because servers fold names, and `+` becomes a
/// space, as in a query string.
fn needle(bytes: &[u8]) -> Needle {
    let mut needle = Needle::default();
    for (folded, byte) in needle.iter_mut().zip(bytes) {
        *folded = if *byte == b'+' { b' ' } else { byte.to_ascii_lowercase() };
    }
    needle[size_of::<Needle>() - 1] = bytes.len() as u8;
    needle
}

/// The secret itself, and the encodings of it that `escapes.rs` cannot detect and undo.
fn forms(secret: &str) -> Vec<Vec<u8>> {
    let bytes = secret.as_bytes();
    // Python writes both the character é and the byte 0xE9 as `\xe9`.
    let latin1 = secret.chars().flat_map(|c| match u8::try_from(c) {
        Ok(byte) => vec![byte],
        Err(_) => c.to_string().into_bytes(),
    });
    let mut forms = vec![
        bytes.to_vec(),
        latin1.collect(),
        secret.replace('\'', "''").into(),
        secret.replace('"', "\"\"").into(),
    ];
    forms.retain(|form| form.len() >= SHORTEST);
    forms.dedup();
    forms.push(hex::encode(bytes).into());
    // Inside a longer base64 value, such as Basic credentials, the secret may start at any of the
    // three offsets in a group.
    let groups = (0..3).map(|skipped| bytes[skipped..].as_chunks::<3>().0.as_flattened());
    let base64 = groups.map(|groups| BASE64_STANDARD_NO_PAD.encode(groups).into_bytes());
    forms.extend(base64.filter(|form| form.len() >= 2 * SHORTEST));
    forms
}
