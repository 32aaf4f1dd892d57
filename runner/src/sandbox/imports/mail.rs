use lettre::{
    Message,
    message::{
        Attachment, Mailbox, MessageBuilder, MultiPart, SinglePart,
        header::{ContentType, HeaderName, HeaderValue},
    },
};

use super::Result;
use crate::{
    model::ImportError,
    sandbox::{guest::Guest, trace, wit::mail},
};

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

impl mail::Host for Guest {
    async fn send(&mut self, message: mail::Message) -> Result<()> {
        let tenant = self.loan.tenant.clone();
        if let Some(trace) = &self.loan.trace {
            let noted = trace::Mail {
                to: message.to.clone(),
                subject: message.subject.clone(),
                text: message.text.clone(),
            };
            compose(message, String::new(), &mailbox("try@localhost")?)?;
            trace.note(|events| events.mail.push(noted));
            return Ok(());
        }
        let relay = (tenant.relay.as_ref()).ok_or_else(|| {
            ImportError::denied("this tenant has no mail relay: set `smtp` in duly.toml")
        })?;
        if self.loan.mails >= tenant.config.max_mails {
            return Err(ImportError::limit(
                "the number of mails",
                "max-mails",
                tenant.config.max_mails,
            )
            .into());
        }
        self.loan.mails += 1;
        self.loan.called_out.store(true, std::sync::atomic::Ordering::Relaxed);
        // The same on every attempt, so that a receiver can drop a repeat.
        let id = format!(
            "<{}.{}@{}>",
            self.loan.ticket.id,
            self.loan.mails,
            relay.sender.email.domain()
        );
        Ok(relay.send(compose(message, id, &relay.sender)?).await?)
    }
}

fn compose(message: mail::Message, id: String, sender: &Mailbox) -> Result<Message, ImportError> {
    let mail::Message { sender: from, to, cc, bcc, subject, text, html, headers, attachments } =
        message;
    if !(1..=MAX_RECIPIENTS).contains(&(to.len() + cc.len() + bcc.len())) {
        return Err(ImportError::invalid(format!("a mail has 1 to {MAX_RECIPIENTS} recipients")));
    }
    if headers.len().max(attachments.len()) > MAX_PARTS {
        return Err(ImportError::invalid(format!(
            "a mail has at most {MAX_PARTS} headers, and as many attachments"
        )));
    }
    let mut mail = Message::builder()
        .message_id(Some(id))
        .from(from.map_or(Ok(sender.clone()), |from| mailbox(&from))?)
        .subject(one_line("the subject", subject)?);
    for (list, add) in [
        (to, MessageBuilder::to as fn(_, _) -> _),
        (cc, MessageBuilder::cc),
        (bcc, MessageBuilder::bcc),
    ] {
        for address in list {
            mail = add(mail, mailbox(&address)?);
        }
    }
    for (name, value) in headers {
        mail = mail.raw_header(HeaderValue::new(header_name(name)?, one_line("a header", value)?));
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
    built.map_err(|error| ImportError::invalid(error.to_string()))
}

fn attach(body: MultiPart, file: mail::Attachment) -> Result<MultiPart, ImportError> {
    let kind = ContentType::parse(&one_line("a content type", file.content_type)?)
        .map_err(|_| ImportError::invalid("an attachment's content type is malformed"))?;
    Ok(body.singlepart(Attachment::new(one_line("a file name", file.name)?).body(file.body, kind)))
}

fn mailbox(address: &str) -> Result<Mailbox, ImportError> {
    let parsed = one_line("an address", address.into())?.parse();
    parsed.map_err(|_| ImportError::invalid(format!("\"{address:.200}\" is not one mail address")))
}

fn header_name(name: String) -> Result<HeaderName, ImportError> {
    let refused = ImportError::invalid(format!("\"{name:.80}\" cannot be set as a header"));
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if !is_plain || OWN_HEADERS.iter().any(|own| name.eq_ignore_ascii_case(own)) {
        return Err(refused);
    }
    HeaderName::new_from_ascii(name).map_err(|_| refused)
}

/// A line break in a header would start another header.
fn one_line(what: &str, text: String) -> Result<String, ImportError> {
    if text.len() > 2000 || text.contains(|c: char| c.is_control() && c != '\t') {
        return Err(ImportError::invalid(format!("{what} is one line of at most 2000 bytes")));
    }
    Ok(text)
}
