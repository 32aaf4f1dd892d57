//! Connections to a relay that have delivered a mail, and are kept briefly for the next one.
//!
//! lettre's own pool sends a mail in one call, which leaves no deadline for each step and no way to
//! tell which step failed.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use lettre::transport::smtp::client::AsyncSmtpConnection;
use tokio::time::{sleep, timeout};

/// Relays limit their connections, and the application may need one too.
const KEEP_IDLE: Duration = Duration::from_secs(2);
/// How long to wait for the answer to QUIT. Short, because no mail depends on it.
const QUIT_WITHIN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with the time of its last mail, the oldest first.
    idle: Vec<(AsyncSmtpConnection, Instant)>,
    /// A task is running [`Pool::close_idle`].
    is_closing: bool,
}

impl Pool {
    /// The connection that was used last, so that the others can grow old when load falls.
    pub fn take(&self) -> Option<AsyncSmtpConnection> {
        self.0.lock().unwrap().idle.pop().map(|(connection, _)| connection)
    }

    pub fn keep(self: &Arc<Self>, connection: AsyncSmtpConnection) {
        let mut state = self.0.lock().unwrap();
        state.idle.push((connection, Instant::now()));
        if !std::mem::replace(&mut state.is_closing, true) {
            tokio::spawn(self.clone().close_idle());
        }
    }

    /// Returns when the pool is empty.
    async fn close_idle(self: Arc<Self>) {
        loop {
            sleep(KEEP_IDLE / 2).await;
            let (old, is_empty) = {
                let mut state = self.0.lock().unwrap();
                let old = state.idle.extract_if(.., |(_, used)| used.elapsed() >= KEEP_IDLE);
                let old = Vec::from_iter(old);
                state.is_closing = !state.idle.is_empty();
                (old, !state.is_closing)
            };
            join_all(old.into_iter().map(|(connection, _)| quit(connection))).await;
            if is_empty {
                return;
            }
        }
    }
}

pub(super) async fn quit(mut connection: AsyncSmtpConnection) {
    let _ = timeout(QUIT_WITHIN, connection.quit()).await;
}
