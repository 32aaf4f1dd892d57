use duly::prelude::*;

/// The SQL and Redis writes happen once if it returns `Ok`, and not at all otherwise.
#[handler]
fn handle(job: Job) -> Result<String> {
    let name = Some(job.text()?).filter(|name| !name.is_empty()).unwrap_or("world");
    let (greeting,): (String,) = sql::one("SELECT ?", (format!("Hello, {name}!"),))?;
    redis::rpush("greetings", &greeting)?;
    log::info(format!("greeted {name}"));
    Ok(greeting)
}
