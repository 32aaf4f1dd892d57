//! The tenant's SMTP relay. A mail is sent at once and is not undone, so a crash can send it twice;
//! its Message-ID is the same each time.

pub use crate::wit::mail::{Attachment, Message};
use crate::{ErrorKind, Result, wit};

/// A plain-text mail. Set more of its fields before sending it.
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
    /// A malformed message, or one that the relay refuses for good (5xx), is fatal.
    pub fn send(&self) -> Result<()> {
        let never = [ErrorKind::Invalid, ErrorKind::Other];
        wit::mail::send(self).map_err(|error| crate::Error::from(error).fatal_if(&never))
    }
}
