//! A tenant's SMTP relay.

use std::time::Duration;

use anyhow::{Context, Result};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor, message::Mailbox};
use url::Url;

use crate::{
    config::Smtp,
    model::{ErrorKind, ImportError},
};

/// Each message gets a connection of its own: one that a deadline cut off midway must never be
/// used again.
pub struct Relay {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    pub sender: Mailbox,
}

impl Relay {
    pub fn new(config: &Smtp) -> Result<Self> {
        let malformed =
            "`smtp.url` is written like smtps://USER:PASSWORD@HOST or smtp://HOST:587?tls=required";
        let mut url = Url::parse(config.url.expose()).ok().context(malformed)?;
        // A password leaves this machine only over TLS.
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if url.scheme() == "smtp" && url.password().is_some() && url.query().is_none() && !is_local
        {
            url.set_query(Some("tls=required"));
        }
        let transport =
            AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str()).ok().context(malformed)?;
        let sender = config.sender.parse().context("`smtp.sender` is not a mail address")?;
        Ok(Self { transport: transport.timeout(Some(Duration::from_secs(20))).build(), sender })
    }

    pub async fn send(&self, message: Message) -> Result<(), ImportError> {
        self.transport.send(message).await.map(drop).map_err(|error| {
            let code = error.status().map(|code| code.to_string());
            let kind = match code.as_deref() {
                // The login is at fault, and not this message.
                Some("530" | "534" | "535" | "538") => ErrorKind::Denied,
                _ if error.is_permanent() => ErrorKind::Other,
                _ => ErrorKind::Transient,
            };
            ImportError { kind, code, message: format!("the mail was not sent: {error}") }
        })
    }
}
