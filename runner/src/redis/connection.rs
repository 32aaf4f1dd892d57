//! A connection to one server, which reconnects after its socket fails.

use std::{
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionInfo, FromRedisValue, PushInfo, RedisResult,
    aio::{ConnectionLike, MultiplexedConnection},
};

use super::{
    dialer::Dialer,
    errors::{is_outage, is_redirect, unwrapped},
    replication::Confirmed,
};

pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Receives a connection's RESP3 pushes: invalidations, pub/sub messages and disconnections.
#[async_trait]
pub trait Listener: Send + Sync + 'static {
    /// Prepares each new connection before any other command is sent on it.
    async fn connected(&self, _: &mut MultiplexedConnection) -> RedisResult<()> {
        Ok(())
    }

    fn pushed(&self, push: PushInfo);
}

/// For a connection whose pushes are of no interest.
pub struct NoListener;

impl Listener for NoListener {
    fn pushed(&self, _: PushInfo) {}
}

type Connecting = Shared<BoxFuture<'static, RedisResult<ReplicatedSocket>>>;

/// Sends each command at most once. After an error for which [`is_outage`] is true, the command may
/// or may not have run, and the next one gets a new socket.
pub(super) struct Connection {
    pub address: ConnectionInfo,
    timeout: Duration,
    listener: Option<Arc<dyn Listener>>,
    dialer: Dialer,
    /// A generation number and the socket in use. The number keeps a late error on an old socket
    /// from discarding its replacement.
    current: Arc<Mutex<(u64, Option<Connecting>)>>,
}

/// One socket, and how much of what was written on it a replica has confirmed.
#[derive(Clone)]
pub(super) struct ReplicatedSocket {
    socket: MultiplexedConnection,
    confirmed: Arc<tokio::sync::Mutex<Confirmed>>,
}

impl Connection {
    pub fn new(
        address: ConnectionInfo,
        timeout: Duration,
        listener: Option<Arc<dyn Listener>>,
        dialer: Dialer,
    ) -> Self {
        Self { address, timeout, listener, dialer, current: Arc::default() }
    }

    /// Another connection to the same server.
    pub fn sibling(&self, timeout: Duration, listener: Arc<dyn Listener>) -> Self {
        Self::new(self.address.clone(), timeout, Some(listener), self.dialer.clone())
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        Ok(self.send(command, false).await?.0)
    }

    /// Returns the reply and the socket that carried it. `asking` sends `ASKING` first, for a key
    /// that a cluster is migrating to this node.
    pub async fn send<T: FromRedisValue>(
        &self,
        command: &Cmd,
        asking: bool,
    ) -> RedisResult<(T, ReplicatedSocket)> {
        let (generation, connecting) = {
            let (generation, connecting) = &mut *self.current.lock().unwrap();
            (*generation, connecting.get_or_insert_with(|| self.connect(*generation)).clone())
        };
        let mut socket = connecting.await.inspect_err(|_| forget(&self.current, generation))?;
        let reply = match asking {
            false => command.query_async(&mut socket.socket).await,
            true => Box::pin(socket.ask(command)).await,
        };
        let reply = reply.map_err(unwrapped);
        if reply.as_ref().is_err_and(|error| is_outage(error) && !is_redirect(error)) {
            forget(&self.current, generation);
        }
        Ok((reply?, socket))
    }

    fn connect(&self, generation: u64) -> Connecting {
        let (address, listener) = (self.address.clone(), self.listener.clone());
        let (current, heard_by) = (Arc::downgrade(&self.current), self.listener.clone());
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(self.timeout))
            .set_push_sender(move |push: PushInfo| {
                // Discard the socket at once, so that the first command after a restart does not fail.
                if push.kind == redis::PushKind::Disconnection
                    && let Some(current) = current.upgrade()
                {
                    forget(&current, generation);
                }
                heard_by.iter().for_each(|listener| listener.pushed(push.clone()));
                Ok::<(), ()>(())
            });
        let dialer = self.dialer.clone();
        let task = self.dialer.runtime.spawn(async move {
            let mut socket = dialer.dial(address, config).await?;
            if let Some(listener) = listener {
                listener.connected(&mut socket).await?;
            }
            Ok(ReplicatedSocket { socket, confirmed: Arc::new(Confirmed::nothing().into()) })
        });
        task.map(|joined| joined.map_err(io::Error::from)?).boxed().shared()
    }
}

impl ReplicatedSocket {
    /// Sends `ASKING` and the command in one pipeline, so that no other command comes between them.
    async fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        let mut both = redis::pipe();
        both.cmd("ASKING").add_command(command.clone());
        let reply = self.socket.req_packed_commands(&both, 1, 1).await?.pop().unwrap_or_default();
        Ok(redis::from_redis_value(reply.extract_error()?)?)
    }

    /// Whether a replica has every write answered on this socket so far, waiting for one if need
    /// be. Callers that arrive during a `WAIT` share the next one.
    pub async fn is_replicated(&mut self) -> RedisResult<bool> {
        let wanted = Instant::now();
        self.confirmed.lock().await.reach(wanted, &mut self.socket).await
    }
}

fn forget(current: &Mutex<(u64, Option<Connecting>)>, generation: u64) {
    let mut current = current.lock().unwrap();
    if current.0 == generation {
        *current = (generation + 1, None);
    }
}
