//! Undoes the escaping of JSON, Rust, JavaScript, Python and URLs, and tracks where each decoded
//! byte was in the original text.

use std::ops::Range;

/// The most layers of escaping to undo: enough for a URL inside JSON inside a debug print.
const MAX_NESTING: usize = 3;

/// Decodes the escape at the start of a text into the output, and returns the escape's length.
type Decoder = fn(&[u8], &mut Vec<u8>) -> Option<usize>;

/// A text after some sequence of decodings.
pub(super) struct Reading {
    pub bytes: Vec<u8>,
    /// The offset in the text at which each byte's spelling starts, and then the text's length.
    origins: Vec<usize>,
}

/// Visits the text as it is, and after each sequence of decodings. A single pass would not do,
/// because a secret may itself contain what looks like the other kind of escape.
pub(super) fn each_reading(text: &str, visit: &mut impl FnMut(&Reading)) {
    Reading { bytes: text.into(), origins: (0..=text.len()).collect() }.descend(MAX_NESTING, visit);
}

impl Reading {
    /// Maps a range of decoded bytes to its range in the original text.
    pub fn origin(&self, span: Range<usize>) -> Range<usize> {
        self.origins[span.start]..self.origins[span.end]
    }

    fn descend(&self, depth: usize, visit: &mut impl FnMut(&Self)) {
        visit(self);
        for (byte, decoder) in [(b'\\', backslash as Decoder), (b'%', percent)] {
            if depth > 0 && self.bytes.contains(&byte) {
                let decoded = self.decode(decoder);
                if decoded.bytes.len() < self.bytes.len() {
                    decoded.descend(depth - 1, visit);
                }
            }
        }
    }

    fn decode(&self, decoder: Decoder) -> Self {
        let (mut bytes, mut origins, mut at) = (Vec::new(), Vec::new(), 0);
        while at < self.bytes.len() {
            let length = decoder(&self.bytes[at..], &mut bytes).unwrap_or_else(|| {
                bytes.push(self.bytes[at]);
                1
            });
            origins.resize(bytes.len(), self.origins[at]);
            at += length;
        }
        origins.push(self.origins[at]);
        Self { bytes, origins }
    }
}

fn percent(text: &[u8], output: &mut Vec<u8>) -> Option<usize> {
    output.push(hex_number(text.strip_prefix(b"%")?, 2)? as u8);
    Some(3)
}

fn backslash(text: &[u8], output: &mut Vec<u8>) -> Option<usize> {
    let (code, length) = match text.strip_prefix(b"\\")? {
        [b'x', digits @ ..] => {
            output.push(hex_number(digits, 2)? as u8);
            return Some(4);
        }
        [b'u', b'{', digits @ ..] => {
            let count = digits.iter().take(7).position(|&byte| byte == b'}')?;
            (hex_number(digits, count)?, count + 4)
        }
        [b'u', digits @ ..] => match hex_number(digits, 4)? {
            high @ 0xd800..0xdc00 => {
                let low = hex_number(digits[4..].strip_prefix(b"\\u")?, 4)?;
                (char::decode_utf16([high as u16, low as u16]).next()?.ok()?.into(), 12)
            }
            code => (code, 6),
        },
        [b'U', digits @ ..] => (hex_number(digits, 8)?, 10),
        [b'0', ..] => (0, 2),
        [b'b', ..] => (0x08, 2),
        [b't', ..] => (0x09, 2),
        [b'n', ..] => (0x0a, 2),
        [b'v', ..] => (0x0b, 2),
        [b'f', ..] => (0x0c, 2),
        [b'r', ..] => (0x0d, 2),
        [byte, ..] if byte.is_ascii_punctuation() => (u32::from(*byte), 2),
        _ => return None,
    };
    output.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes());
    Some(length)
}

/// The number that the first `count` bytes spell.
fn hex_number(text: &[u8], count: usize) -> Option<u32> {
    let mut digits = text.get(..count)?.iter().map(|&byte| char::from(byte).to_digit(16));
    digits.try_fold(0, |number, digit| Some(number << 4 | digit?))
}
