//! Writes a mail's headers, each by the grammar that its name calls for.
//!
//! Text outside ASCII becomes RFC 2047's encoded words only where a reader decodes those: in free
//! text and in display names, never in an address, an id or a URL.

use base64::{Engine, prelude::BASE64_STANDARD};
use lettre::message::{
    Mailbox, Mailboxes,
    header::{HeaderName, HeaderValue},
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::Url;

use crate::{model::HostError, tenant::with_ascii_domain};

/// Lines are folded at this length where they have a space, and may never pass the second.
const LINE: usize = 76;
const MAX_LINE: usize = 998;
/// The bytes in one encoded word. Text fits a line after `Subject: `. A name gets all that a word
/// can hold, because some readers put a space between the words of one.
const TEXT_CHUNK: usize = 39;
const NAME_CHUNK: usize = 45;
const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ');

#[derive(Clone, Copy)]
enum Grammar {
    Addresses,
    MessageIds,
    Urls,
    /// A name and then an id in angle brackets.
    ListId,
    /// Structured in some other way, so an encoded word would spoil it.
    Ascii,
    Text,
}

impl Grammar {
    #[rustfmt::skip]
    fn of(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            "reply-to" | "mail-reply-to" | "mail-followup-to" | "errors-to" | "return-receipt-to"
            | "disposition-notification-to" | "x-confirm-reading-to" | "resent-from"
            | "resent-sender" | "resent-to" | "resent-cc" | "resent-bcc" => Self::Addresses,
            "in-reply-to" | "references" | "resent-message-id" => Self::MessageIds,
            "list-unsubscribe" | "list-subscribe" | "list-help" | "list-post" | "list-owner"
            | "list-archive" | "archived-at" => Self::Urls,
            "list-id" => Self::ListId,
            "return-path" | "resent-date" | "auto-submitted" | "list-unsubscribe-post"
            | "content-disposition" | "content-id" | "content-language" => Self::Ascii,
            _ => Self::Text,
        }
    }
}

/// A header that a handler gave one or more values for. A list takes them all, and any other header
/// is repeated.
pub fn encode(name: HeaderName, values: &[String]) -> Result<HeaderValue, HostError> {
    let grammar = Grammar::of(&name);
    let values = match grammar {
        Grammar::Addresses | Grammar::Urls => vec![values.join(", ")],
        Grammar::MessageIds => vec![values.join(" ")],
        _ => values.to_vec(),
    };
    let encode = |value: &String| {
        let value = value.trim_ascii();
        let (encoded, wanted) = match grammar {
            _ if value.is_empty() => return Ok(String::new()),
            Grammar::Addresses => (addresses(value), "a list of mail addresses"),
            Grammar::MessageIds => (message_ids(value), "a list of message ids in ASCII"),
            Grammar::Urls => (urls(value), "a list of URLs, each in angle brackets"),
            Grammar::ListId => (list_id(value), "a name and then an id such as <news.example.org>"),
            Grammar::Ascii => (value.is_ascii().then(|| value.into()), "ASCII"),
            Grammar::Text => return fold(&name, &text(value, MAX_LINE - name.len() - ": ".len())),
        };
        let refused =
            || HostError::invalid(format!("{name} must be {wanted}, not \"{value:.200}\""));
        fold(&name, &encoded.ok_or_else(refused)?)
    };
    // The mail library keeps one value for each name, so a repeat goes as a further line of it.
    let lines = values.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
    let lines = lines.join(&format!("\r\n{name}: "));
    Ok(HeaderValue::dangerous_new_pre_encoded(name, values.join(" "), lines))
}

/// From, To or Cc.
pub fn mailboxes(name: &'static str, list: &[Mailbox]) -> Result<HeaderValue, HostError> {
    let encoded = Vec::from_iter(list.iter().map(|it| mailbox(it, false))).join(", ");
    let plain = Vec::from_iter(list.iter().map(|it| it.email.to_string())).join(", ");
    let lines = fold(name, &encoded)?;
    Ok(HeaderValue::dangerous_new_pre_encoded(HeaderName::new_from_ascii_str(name), plain, lines))
}

/// One address. The library's parser knows no comments, so `Ann (Sales) <a@example.org>` and
/// `a@example.org (Ann)` are taken apart here, with the comment as part of the name.
pub fn parse_mailbox(text: &str) -> Option<Mailbox> {
    text.parse().ok().or_else(|| {
        let text = text.trim();
        let (name, address) = match text.strip_suffix('>') {
            Some(named) => named.split_once('<').filter(|(name, _)| name.contains('('))?,
            None => {
                text.strip_suffix(')')?.split_once('(').map(|(address, name)| (name, address))?
            }
        };
        // With these it may be a list, of which the other addresses would be lost.
        let name = Some(name.trim().to_owned()).filter(|name| !name.contains(['@', '"']))?;
        Some(Mailbox::new(Some(name), address.trim().parse().ok()?))
    })
}

fn addresses(value: &str) -> Option<String> {
    let one = || parse_mailbox(value).map(Mailboxes::from);
    let Some(list) = value.parse::<Mailboxes>().ok().or_else(one) else {
        // The parser knows neither groups nor comments.
        let is_group = value.contains(':') && value.contains(';');
        let has_comment = value.contains('@') && value.contains('(');
        return (value.is_ascii() && (is_group || has_comment)).then(|| value.into());
    };
    let encode = |Mailbox { name, email }| {
        let email = with_ascii_domain(&email).filter(|email| email.user().is_ascii())?;
        Some(mailbox(&Mailbox { name, email }, true))
    };
    Some(list.into_iter().map(encode).collect::<Option<Vec<_>>>()?.join(", "))
}

fn mailbox(Mailbox { name, email }: &Mailbox, may_be_encoded: bool) -> String {
    match name.as_deref().map(str::trim) {
        None | Some("") => email.to_string(),
        Some(name) => format!("{} <{email}>", phrase(name, may_be_encoded)),
    }
}

/// A display name. With `may_be_encoded`, encoded words that the handler made itself are kept.
fn phrase(name: &str, may_be_encoded: bool) -> String {
    let is_literal = |text: &str| may_be_encoded || !text.contains("=?");
    let in_atom = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-/=?^_`{|}~".contains(c);
    let is_atom = |word: &str| word.chars().all(in_atom) && is_literal(word);
    if name.is_ascii() && is_literal(name) && !name.split(' ').all(is_atom) {
        return format!("\"{}\"", name.replace('\\', r"\\").replace('"', "\\\""));
    }
    encode_words(name, is_atom, NAME_CHUNK)
}

/// A word that is too long for any line is encoded too, since encoded words can be folded.
fn text(value: &str, longest: usize) -> String {
    let is_plain = |word: &str| word.is_ascii() && word.len() <= longest && !word.contains("=?");
    encode_words(value, is_plain, TEXT_CHUNK)
}

/// Encodes each run of words that are not plain. A reader drops the spaces between encoded words, so
/// those within a run go inside them.
fn encode_words(value: &str, is_plain: impl Fn(&str) -> bool, chunk: usize) -> String {
    let is_plain = |word: &str| !word.trim_ascii().is_empty() && is_plain(word);
    let (words, mut encoded) = (Vec::from_iter(value.split(' ')), Vec::new());
    for run in words.chunk_by(|a, b| is_plain(a) == is_plain(b)) {
        let joined = run.join(" ");
        if is_plain(run[0]) || joined.trim_ascii().is_empty() {
            encoded.push(joined);
            continue;
        }
        let mut rest = joined.as_str();
        while !rest.is_empty() {
            let (part, more) = rest.split_at(rest.floor_char_boundary(chunk));
            encoded.push(format!("=?utf-8?b?{}?=", BASE64_STANDARD.encode(part)));
            rest = more;
        }
    }
    encoded.join(" ")
}

/// Ids that lack their angle brackets get them.
fn message_ids(value: &str) -> Option<String> {
    let ids = value.split(['<', '>', ',', ' ', '\t']).filter(|id| !id.is_empty());
    value.is_ascii().then(|| Vec::from_iter(ids.map(|id| format!("<{id}>"))).join(" "))
}

fn urls(value: &str) -> Option<String> {
    let url = |text: &str| match Url::parse(text).ok()? {
        parsed if !text.is_ascii() && parsed.has_host() => Some(format!("<{parsed}>")),
        _ => Some(format!("<{}>", utf8_percent_encode(text.trim(), NOT_IN_URLS))),
    };
    // `List-Post: NO` says that the list takes no posts.
    if value.starts_with("NO") && value.is_ascii() {
        return Some(value.into());
    }
    if !value.contains('<') {
        return Some(value.split(", ").map(url).collect::<Option<Vec<_>>>()?.join(", "));
    }
    // What stands between the URLs is commas and comments.
    let (mut encoded, mut rest) = (String::new(), value);
    while let Some((before, opened)) = rest.split_once('<') {
        let (inside, after) = opened.split_once('>')?;
        encoded.push_str(if before == "," { ", " } else { before });
        encoded.push_str(&url(inside)?);
        rest = after;
    }
    Some(encoded + rest).filter(|encoded| encoded.is_ascii())
}

fn list_id(value: &str) -> Option<String> {
    if value.is_ascii() {
        return Some(value.into());
    }
    let (name, id) = value.rsplit_once('<').filter(|(_, id)| id.is_ascii())?;
    Some(format!("{} <{id}", phrase(name.trim().trim_matches('"'), false)))
}

/// Breaks lines before spaces. A reader takes the breaks out again.
fn fold(name: &str, value: &str) -> Result<String, HostError> {
    let (mut folded, mut column) = (String::new(), name.len() + ":".len());
    for (index, word) in value.split(' ').enumerate() {
        if index > 0 && column + 1 + word.len() > LINE && !word.trim().is_empty() {
            folded.push_str("\r\n");
            column = 0;
        }
        folded.extend([if index > 0 { " " } else { "" }, word]);
        column += 1 + word.len();
        if column > MAX_LINE {
            return Err(HostError::invalid(format!(
                "{name} has a part that does not fit a mail's line of {MAX_LINE} bytes"
            )));
        }
    }
    Ok(folded)
}
