//! A tenant's mail relay, and whether it is up.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lettre::{Message, message::Mailbox};
use tokio::time::sleep;

use super::smtp::{self, with_ascii_domain};
use crate::{
    config::Smtp,
    health::Health,
    model::{HostError, Name},
};

/// A relay may ban a client that keeps failing to log in, so probes slow down.
const PROBE_PAUSES: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(30);

pub struct Relay {
    tenant: Name,
    server: smtp::Server,
    pub sender: Mailbox,
    health: Health<String>,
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
            health: Health::new(),
        })
    }

    /// Sends a mail. `may_be_out` is left true if a failure may be the relay's fault, not the message's.
    pub async fn send(&self, message: &Message, may_be_out: &mut bool) -> Result<(), HostError> {
        self.server.send(message, may_be_out).await
    }

    /// Tests the relay by starting a mail and stopping before `DATA`, so that nothing is sent.
    pub async fn greet(&self) -> Result<(), String> {
        self.server.greet(&self.sender.email).await.map_err(|error| error.message)
    }

    /// The cause of the relay's current outage. `None` while it is up.
    pub fn outage(&self) -> Option<String> {
        self.health.check().err()
    }

    pub async fn until_up(&self) {
        self.health.until(Option::is_none).await;
    }

    /// Whether the relay has passed [`Self::greet`] at some time after `since`. If not, an outage
    /// begins.
    pub async fn probe(&self, since: Instant) -> bool {
        let greet = async {
            let began = Instant::now();
            self.greet().await.map(|()| began).inspect_err(|cause| {
                let tenant = &self.tenant;
                tracing::warn!(%tenant, cause, "the relay takes no mail; jobs that send any wait");
                self.health.set(Some(cause.clone()));
            })
        };
        self.health.probe(since, greet).await.is_ok()
    }

    /// Runs for ever. Probes once at the start, and during each outage until that is over.
    pub async fn monitor(&self) {
        self.probe(Instant::now()).await;
        loop {
            self.health.until(Option::is_some).await;
            let mut pause = PROBE_PAUSES.start;
            while self.outage().is_some() {
                sleep(pause).await;
                pause = pause.mul_f32(1.5).min(PROBE_PAUSES.end);
                self.health.set(self.greet().await.err());
            }
            tracing::info!(tenant = %self.tenant, "the relay is back");
        }
    }
}
