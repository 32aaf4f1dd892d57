//! Sends a mail that the application put in a table.

use duly::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
struct Email {
    to: String,
    subject: String,
    body: String,
}

#[handler]
fn send_email(job: Job) -> Result<()> {
    let Email { to, subject, body } = job.json()?;
    mail::new(to, subject, body).send()
}
