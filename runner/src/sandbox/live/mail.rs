//! Builds a MIME message from a handler's mail, and refuses what could forge a header.

use lettre::{
    Message,
    address::Envelope,
    message::{
        Attachment, Mailbox, MultiPart, SinglePart,
        header::{ContentType, HeaderName},
    },
};

use super::mail_header as header;
use crate::{model::HostError, sandbox::wit::mail, tenant::with_ascii_domain};

const MAX_RECIPIENTS: usize = 100;
const MAX_PARTS: usize = 100;
/// Headers that say who gets the message, who sent it, or how to read it.
const OWN_HEADERS: [&str; 11] = [
    "to",
    "cc",
    "bcc",
    "from",
    "sender",
    "subject",
    "date",
    "message-id",
    "mime-version",
    "content-type",
    "content-transfer-encoding",
];

/// `sender` is the relay's default, whose domain also completes the Message-ID.
pub fn compose(message: mail::Message, id: &str, sender: &Mailbox) -> Result<Message, HostError> {
    let mail::Message { sender: from, to, cc, bcc, subject, text, html, headers, attachments } =
        message;
    if !(1..=MAX_RECIPIENTS).contains(&(to.len() + cc.len() + bcc.len())) {
        return Err(HostError::invalid(format!("a mail has 1 to {MAX_RECIPIENTS} recipients")));
    }
    if headers.len().max(attachments.len()) > MAX_PARTS {
        return Err(HostError::invalid(format!(
            "a mail has at most {MAX_PARTS} headers, and as many attachments"
        )));
    }
    let from = from.map_or(Ok(sender.clone()), |from| mailbox(&from))?;
    let parse =
        |list: Vec<String>| list.iter().map(|it| mailbox(it)).collect::<Result<Vec<_>, _>>();
    let (to, cc, bcc) = (parse(to)?, parse(cc)?, parse(bcc)?);
    let recipients = to.iter().chain(&cc).chain(&bcc).map(|it| it.email.clone()).collect();
    let envelope = Envelope::new(Some(from.email.clone()), recipients)
        .map_err(|error| HostError::invalid(error.to_string()))?;

    let id = format!("<{id}@{}>", sender.email.domain());
    let mut mail = Message::builder().message_id(Some(id)).envelope(envelope);
    for (name, list) in [("From", vec![from]), ("To", to), ("Cc", cc)] {
        if !list.is_empty() {
            mail = mail.raw_header(header::mailboxes(name, &list)?);
        }
    }
    let mut named =
        vec![(HeaderName::new_from_ascii_str("Subject"), vec![one_line("the subject", subject)?])];
    for (name, value) in headers {
        let (name, value) = (header_name(name)?, one_line("a header", value)?);
        match named.iter_mut().find(|(earlier, _)| *earlier == name) {
            Some((_, values)) => values.push(value),
            None => named.push((name, vec![value])),
        }
    }
    for (name, values) in named {
        mail = mail.raw_header(header::encode(name, &values)?);
    }

    let built = match (html, attachments.is_empty()) {
        (None, true) => mail.singlepart(SinglePart::plain(text)),
        (Some(html), true) => mail.multipart(MultiPart::alternative_plain_html(text, html)),
        (html, false) => {
            let body = match html {
                Some(html) => {
                    MultiPart::mixed().multipart(MultiPart::alternative_plain_html(text, html))
                }
                None => MultiPart::mixed().singlepart(SinglePart::plain(text)),
            };
            mail.multipart(attachments.into_iter().try_fold(body, attach)?)
        }
    };
    built.map_err(|error| HostError::invalid(error.to_string()))
}

fn attach(body: MultiPart, file: mail::Attachment) -> Result<MultiPart, HostError> {
    let kind = one_line("a content type", file.content_type)?;
    let kind = (ContentType::parse(&kind).ok().filter(|_| kind.is_ascii()))
        .ok_or_else(|| HostError::invalid("an attachment's content type is malformed"))?;
    Ok(body.singlepart(Attachment::new(one_line("a file name", file.name)?).body(file.body, kind)))
}

pub fn mailbox(address: &str) -> Result<Mailbox, HostError> {
    let parsed = header::parse_mailbox(&one_line("an address", address.into())?);
    let parsed = parsed.and_then(|it| Some(Mailbox { email: with_ascii_domain(&it.email)?, ..it }));
    parsed.ok_or_else(|| HostError::invalid(format!("\"{address:.200}\" is not one mail address")))
}

fn header_name(name: String) -> Result<HeaderName, HostError> {
    let refused = HostError::invalid(format!("\"{name:.80}\" cannot be set as a header"));
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if !is_plain || OWN_HEADERS.iter().any(|own| name.eq_ignore_ascii_case(own)) {
        return Err(refused);
    }
    HeaderName::new_from_ascii(name).map_err(|_| refused)
}

/// A line break in a header would start another header.
fn one_line(what: &str, text: String) -> Result<String, HostError> {
    if text.len() > 2000 || text.contains(|c: char| c.is_control() && c != '\t') {
        return Err(HostError::invalid(format!("{what} is one line of at most 2000 bytes")));
    }
    Ok(text)
}
