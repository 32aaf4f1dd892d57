use super::Result;
use crate::{
    model::ImportError,
    sandbox::{guest::Guest, wit::mail},
};

impl mail::Host for Guest {
    async fn send(&mut self, _: mail::Message) -> Result<()> {
        Err(ImportError::denied("this tenant has no SMTP relay").into())
    }
}
