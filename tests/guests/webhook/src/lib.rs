//! For benchmarks: posts the payload to the setting `url`.

use duly::prelude::*;

#[handler]
fn webhook(job: Job) -> Result<()> {
    let request = http::post(&config::require("url")?, job.text()?);
    match request.header("content-type", "application/json").send()?.status {
        200 => Ok(()),
        status => Err(retry(format!("the receiver answered {status}"))),
    }
}
