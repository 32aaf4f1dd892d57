//! A tenant's mail relay, and whether it is up. Only probes decide that, never a handler's run.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lettre::{Message, message::Mailbox};
use tokio::{
    sync::{Mutex, watch},
    time::sleep,
};

use super::smtp::{self, with_ascii_domain};
use crate::{
    config::Smtp,
    model::{HostError, Name},
};

/// A relay may ban a client that keeps failing to log in, so probes slow down.
const PROBE_PAUSES: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(30);

pub struct Relay {
    tenant: Name,
    server: smtp::Server,
    pub sender: Mailbox,
    /// When the last probe that succeeded began.
    probed: Mutex<Option<Instant>>,
    /// Why it takes no mail, while it does not.
    outage: watch::Sender<Option<String>>,
}

impl Relay {
    pub fn new(tenant: &Name, config: &Smtp) -> Result<Self> {
        let sender = config.sender.parse().ok().and_then(|Mailbox { name, email }| {
            Some(Mailbox { name, email: with_ascii_domain(&email)? })
        });
        let sender = sender.context("`smtp.sender` is not a mail address")?;
        Ok(Self {
            tenant: tenant.clone(),
            server: smtp::Server::parse(config.url.expose(), &sender.email)?,
            sender,
            probed: Mutex::default(),
            outage: watch::Sender::new(None),
        })
    }

    /// `may_be_out` is left true if the relay, and not the message, may be why it did not finish.
    pub async fn send(&self, message: &Message, may_be_out: &mut bool) -> Result<(), HostError> {
        self.server.send(message, may_be_out).await
    }

    /// Goes as far as a mail does before its data.
    pub async fn greet(&self) -> Result<(), String> {
        self.server.greet(&self.sender.email).await.map_err(|error| error.message)
    }

    pub fn outage(&self) -> Option<String> {
        self.outage.borrow().clone()
    }

    /// Returns at once, or when the outage is over.
    pub async fn up(&self) {
        let _ = self.outage.subscribe().wait_for(Option::is_none).await;
    }

    /// Finds out whether it takes mail. If not, that is an outage. A probe that began after `since`
    /// and succeeded answers for all who ask.
    pub async fn probe(&self, since: Instant) -> Result<(), String> {
        let mut succeeded = self.probed.lock().await;
        self.outage().map_or(Ok(()), Err)?;
        if succeeded.is_none_or(|began| began <= since) {
            let began = Instant::now();
            self.greet().await.inspect_err(|cause| {
                let tenant = &self.tenant;
                tracing::warn!(%tenant, cause, "the relay takes no mail; jobs that send any wait");
                self.outage.send_replace(Some(cause.clone()));
            })?;
            *succeeded = Some(began);
        }
        Ok(())
    }

    /// Runs for ever. It probes once at the start, and during each outage until that is over.
    pub async fn watch(&self) {
        let _ = self.probe(Instant::now()).await;
        while self.outage.subscribe().wait_for(Option::is_some).await.is_ok() {
            let mut pause = PROBE_PAUSES.start;
            while self.outage().is_some() {
                sleep(pause).await;
                pause = pause.mul_f32(1.5).min(PROBE_PAUSES.end);
                self.outage.send_replace(self.greet().await.err());
            }
            tracing::info!(tenant = %self.tenant, "the relay is back");
        }
    }
}
