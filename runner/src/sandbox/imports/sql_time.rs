use jiff::Timestamp;

use super::common::Result;
use crate::{
    model::HostError,
    sandbox::{guest::Guest, wit::sql_time},
    sql,
};

impl sql_time::Host for Guest {
    async fn to_session(&mut self, instant: String) -> Result<String> {
        let instant: Timestamp = instant.parse().map_err(|error| {
            HostError::invalid(format!("{instant:.80} cannot be an SQL parameter: {error:.200}"))
        })?;
        let text = sql::instant_as_text(&mut self.context.transaction, instant).await;
        Ok(text.map_err(HostError::from)?)
    }
}
