//! Mail through the tenant's SMTP relay. A mail is sent at once and is not undone, so a retry after
//! a crash can send it twice; both copies have the same Message-ID.

pub use crate::wit::mail::{Attachment, Message};
use crate::{ErrorKind, Result, wit};

/// Builds a plain-text mail. Set other fields, such as `html` or `cc`, before calling `send`.
pub fn new(to: impl Into<String>, subject: impl Into<String>, text: impl Into<String>) -> Message {
    Message {
        sender: None,
        to: vec![to.into()],
        cc: Vec::new(),
        bcc: Vec::new(),
        subject: subject.into(),
        text: text.into(),
        html: None,
        headers: Vec::new(),
        attachments: Vec::new(),
    }
}

impl Message {
    /// Sends the mail now. The error is fatal if the message is malformed or the relay refuses it
    /// permanently (5xx).
    pub fn send(&self) -> Result<()> {
        let never = [ErrorKind::Invalid, ErrorKind::Other];
        wit::mail::send(self).map_err(|error| crate::Error::from(error).fatal_if(&never))
    }
}
