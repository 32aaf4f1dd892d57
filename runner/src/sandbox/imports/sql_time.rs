use jiff::Timestamp;

use super::Result;
use crate::{
    model::HostError,
    sandbox::{guest::Guest, wit::sql_time},
};

impl sql_time::Host for Guest {
    async fn to_session(&mut self, instant: String) -> Result<String> {
        let instant: Timestamp = instant.parse().map_err(|error| {
            HostError::invalid(format!("{instant:.80} cannot be an SQL parameter: {error:.200}"))
        })?;
        Ok(self.loan.transaction.instant_as_text(instant).await.map_err(HostError::from)?)
    }
}
