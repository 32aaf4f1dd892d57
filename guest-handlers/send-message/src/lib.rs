//! Delivers a stored message to its user's list.

use duly::prelude::*;

#[handler]
fn send_message(job: Job) -> Result<()> {
    let id: i64 = job.parse()?;
    let (user, content): (i64, String) =
        sql::one("SELECT user_id, content FROM messages WHERE message_id = ?", (id,))?;
    redis::rpush(format!("user:{user}:messages"), content)
}
