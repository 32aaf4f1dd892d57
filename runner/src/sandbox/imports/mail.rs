use std::sync::atomic::Ordering::Relaxed;

use super::common::Result;
use crate::{
    model::HostError,
    sandbox::{context::AttemptContext, guest::Guest, wit::mail},
};

impl mail::Host for Guest {
    async fn send(&mut self, message: mail::Message) -> Result<()> {
        let AttemptContext { backend, tenant, job, gate, called_out, calls, .. } =
            &mut self.context;
        let limit = tenant.config.max_mails;
        if calls.mails >= limit {
            return Err(HostError::limit("the number of mails", "max-mails", limit).into());
        }
        gate.pass().await;
        calls.mails += 1;
        called_out.fetch_or(tenant.relay.is_some(), Relaxed);
        // The same on every attempt, so that a receiver can drop a repeat.
        let id = format!("{}.{}", job.id, calls.mails);
        Ok(backend.send_mail(message, &id, &mut calls.relay).await?)
    }
}
