//! The SMTP conversation, step by step, so that each step has a deadline and an error names its step.
//!
//! A connection is used again only after a mail that the relay has accepted. After an error or a
//! deadline, nobody knows where its conversation stands.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use lettre::{
    Address, Message,
    address::Envelope,
    transport::smtp::{
        self,
        authentication::{Credentials, DEFAULT_MECHANISMS},
        client::{AsyncSmtpConnection, Tls, TlsParameters},
        commands::{Data, Mail, Rcpt},
        extension::{ClientId, Extension, MailBodyParameter, MailParameter},
    },
};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;
use url::{Host, Url};

use super::smtp_pool::{Pool, quit};
use crate::{
    config::parameters,
    model::{ErrorKind, HostError},
};

/// How long the relay may take over a step. It fits in a handler's default `timeout`.
const STEP: Duration = Duration::from_secs(20);
/// The deadline for sending a message grows by a second for each this many bytes.
const BYTES_A_SECOND: usize = 100_000;

const MALFORMED: &str = "`smtp.url` is written like smtps://USER:PASSWORD@HOST or \
     smtp://HOST:587?tls=required (special characters in a password need %XX)";

pub(super) struct Server {
    host: String,
    port: u16,
    tls: Tls,
    login: Option<Credentials>,
    /// The runner's name in EHLO.
    name: ClientId,
    pool: Arc<Pool>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Greeting,
    Login,
    Sender(&'a Address),
    Recipient(&'a Address),
    Data,
    /// The message itself, with its size in bytes.
    Message(usize),
}

impl Server {
    pub fn parse(text: &str, sender: &Address) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|url| url.fragment().is_none());
        let url = url.context(MALFORMED)?;
        let given = parameters("smtp.url", text, &["tls"])?;
        let host = url.host_str().and_then(|host| Host::parse(host).ok()).context(MALFORMED)?;
        let host = host.to_string().trim_matches(['[', ']']).to_owned();
        let verified = || TlsParameters::new(host.clone());
        // A password leaves this machine only over TLS, unless the URL has `tls=opportunistic`.
        let needs_tls =
            url.password().is_some() && !matches!(&*host, "localhost" | "127.0.0.1" | "::1");
        let (port, tls) = match (url.scheme(), given.get("tls").map(String::as_str)) {
            ("smtps", None | Some("required")) => (465, Tls::Wrapper(verified()?)),
            ("smtp", None) if !needs_tls => (25, Tls::None),
            ("smtp", None | Some("required")) => (587, Tls::Required(verified()?)),
            ("smtp", Some("opportunistic")) => (587, Tls::Opportunistic(verified()?)),
            ("smtp" | "smtps", _) => bail!("`tls` is `required`, or after smtp:// `opportunistic`"),
            _ => bail!(MALFORMED),
        };
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = url.password().map(|it| Credentials::new(decode(url.username()), decode(it)));
        // Relays refuse an EHLO name that is not a full domain, such as a container's host name.
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = match url.path().trim_matches('/') {
            "" if machine.contains('.') && !machine.starts_with("localhost") => &machine,
            "" => sender.domain(),
            given => given,
        };
        let (port, name) = (url.port().unwrap_or(port), ClientId::Domain(name.into()));
        Ok(Self { host, port, tls, login, name, pool: Arc::default() })
    }

    /// Starts a mail from the sender to itself and quits before `DATA`, so that nothing is sent.
    pub async fn greet(&self, sender: &Address) -> Result<(), HostError> {
        let mut connection = self.connect().await?;
        let mail = Mail::new(Some(sender.clone()), Vec::new());
        Step::Sender(sender).take(connection.command(mail)).await?;
        let recipient = Rcpt::new(sender.clone(), Vec::new());
        let named = Step::Recipient(sender).take(connection.command(recipient)).await;
        quit(connection).await;
        named.err().filter(is_about_client).map_or(Ok(()), Err)
    }

    /// Sends a mail. `may_be_out` is true for as long as a failure, or a cancellation of this call,
    /// could be the relay's fault rather than this message's.
    pub async fn send(&self, message: &Message, may_be_out: &mut bool) -> Result<(), HostError> {
        *may_be_out = true;
        let (envelope, bytes) = (message.envelope(), message.formatted());
        let mut connection = self.begin_mail(envelope, bytes.is_ascii()).await?;
        *may_be_out = false;
        for recipient in envelope.to() {
            let command = Rcpt::new(recipient.clone(), Vec::new());
            let named = Step::Recipient(recipient).take(connection.command(command)).await;
            named.inspect_err(|error| *may_be_out = is_about_client(error))?;
        }
        Step::Data.take(connection.command(Data)).await?;
        Step::Message(bytes.len()).take(connection.message(&bytes)).await?;
        self.pool.keep(connection);
        Ok(())
    }

    /// Returns a connection on which the relay has accepted the sender. The relay may have closed a
    /// kept one, or take no more mail on it. Nothing has been sent yet, so a new one is then tried.
    async fn begin_mail(
        &self,
        envelope: &Envelope,
        is_ascii: bool,
    ) -> Result<AsyncSmtpConnection, HostError> {
        if let Some(mut kept) = self.pool.take()
            && name_sender(&mut kept, envelope, is_ascii).await.is_ok()
        {
            return Ok(kept);
        }
        let mut new = self.connect().await?;
        name_sender(&mut new, envelope, is_ascii).await?;
        Ok(new)
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection, HostError> {
        let Self { host, port, tls, login, name, .. } = self;
        let greeted = async {
            let wrapper = if let Tls::Wrapper(tls) = tls { Some(tls.clone()) } else { None };
            let mut connection =
                AsyncSmtpConnection::connect_tokio1((&**host, *port), None, name, wrapper, None)
                    .await?;
            match tls {
                Tls::Opportunistic(_) if !connection.can_starttls() => {}
                Tls::Opportunistic(tls) | Tls::Required(tls) => {
                    connection.starttls(tls.clone(), name).await?;
                }
                _ => {}
            }
            Ok(connection)
        };
        let mut connection = Step::Greeting.take(greeted).await?;
        if let Some(login) = login {
            Step::Login.take(connection.auth(DEFAULT_MECHANISMS, login)).await?;
        }
        Ok(connection)
    }
}

/// Sends `MAIL FROM`, with the extensions that the mail needs.
async fn name_sender(
    connection: &mut AsyncSmtpConnection,
    envelope: &Envelope,
    is_ascii: bool,
) -> Result<(), HostError> {
    let sender = envelope.from().expect("the runner gives each mail a sender");
    let mut options = Vec::new();
    let mut addresses = envelope.to().iter().chain([sender]);
    if let Some(address) = addresses.find(|address| !address.user().is_ascii()) {
        if !connection.server_info().supports_feature(Extension::SmtpUtfEight) {
            let why = format!("the relay lacks SMTPUTF8, which {address} needs");
            return Err(HostError::invalid(why));
        }
        options.push(MailParameter::SmtpUtfEight);
    }
    if !is_ascii {
        options.push(MailParameter::Body(MailBodyParameter::EightBitMime));
    }
    let mail = Mail::new(Some(sender.clone()), options);
    Step::Sender(sender).take(connection.command(mail)).await.map(drop)
}

impl Step<'_> {
    async fn take<T>(
        self,
        step: impl Future<Output = Result<T, smtp::Error>>,
    ) -> Result<T, HostError> {
        let size = if let Self::Message(size) = self { size } else { 0 };
        let limit = STEP + Duration::from_secs((size / BYTES_A_SECOND) as u64);
        let (code, why) = match timeout(limit, step).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => (error.status().map(|code| code.to_string()), error.to_string()),
            Err(_) => (None, format!("no answer in {limit:?}")),
        };
        let kind = match (self, code.as_deref()) {
            // The login is at fault, and not this message.
            (_, Some("530" | "534" | "535" | "538")) => ErrorKind::Denied,
            (Self::Greeting | Self::Login, _) => ErrorKind::Transient,
            (Self::Recipient(_), Some(code)) if code.starts_with('5') && blames_client(&why) => {
                ErrorKind::Denied
            }
            (_, Some(code)) if code.starts_with('5') => ErrorKind::Other,
            _ => ErrorKind::Transient,
        };
        let message = match self {
            Self::Greeting => format!("the relay could not be greeted: {why}"),
            Self::Login => format!("the relay did not take the login: {why}"),
            Self::Sender(sender) => format!("the relay did not take the sender {sender}: {why}"),
            Self::Recipient(recipient) => {
                format!(
                    "the relay did not take the recipient {recipient}, so no one got the mail: {why}"
                )
            }
            Self::Message(_) if code.is_none() => {
                format!("the relay did not confirm the mail, and may or may not send it: {why}")
            }
            Self::Data | Self::Message(_) => format!("the relay did not take the mail: {why}"),
        };
        Err(HostError { kind, code, message })
    }
}

/// Whether a recipient was refused for a reason that would apply to every other recipient too.
fn is_about_client(error: &HostError) -> bool {
    const CLOSING: &str = "421";
    error.kind == ErrorKind::Denied || error.code.as_deref() == Some(CLOSING)
}

/// Whether a refusal of a recipient is really about the client or the sender. Postfix and Exim delay
/// those until `RCPT` and use the codes of an unknown recipient, so only the wording tells them apart.
fn blames_client(reply: &str) -> bool {
    let words = [
        "client host",
        "helo command",
        "sender address",
        "sender verify",
        "relay access",
        "relay not",
        "relaying",
        "to relay",
    ];
    words.iter().any(|words| reply.to_lowercase().contains(words))
}

/// The address with its domain in Punycode, which every relay takes.
pub fn with_ascii_domain(address: &Address) -> Option<Address> {
    if address.domain().is_ascii() {
        return Some(address.clone());
    }
    Address::new(address.user(), Host::parse(address.domain()).ok()?.to_string()).ok()
}
