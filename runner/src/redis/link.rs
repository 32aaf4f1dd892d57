//! A connection that replaces itself.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionInfo, ErrorKind, FromRedisValue, PushInfo,
    RedisError, RedisResult, aio::MultiplexedConnection,
};
use tokio::runtime::Handle;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Hears what the server sends unasked.
#[async_trait]
pub trait Listener: Send + Sync + 'static {
    /// Prepares each new connection before any other command is sent on it.
    async fn connected(&self, connection: &mut MultiplexedConnection) -> RedisResult<()>;
    fn pushed(&self, push: PushInfo);
}

type Connecting = Shared<BoxFuture<'static, RedisResult<MultiplexedConnection>>>;

/// Commands are sent at most once. After an error that [`is_outage`], the command may or may not
/// have run, and the next one gets a new connection.
pub struct Link {
    address: ConnectionInfo,
    timeout: Duration,
    listener: Option<Arc<dyn Listener>>,
    runtime: Handle,
    /// The connection in use, and how many came before it.
    current: Arc<Mutex<(u64, Option<Connecting>)>>,
}

impl Link {
    pub(super) fn new(
        address: ConnectionInfo,
        timeout: Duration,
        listener: Option<Arc<dyn Listener>>,
    ) -> Self {
        Self { address, timeout, listener, runtime: Handle::current(), current: Arc::default() }
    }

    pub async fn ping(&self) -> RedisResult<()> {
        self.query(&redis::cmd("PING")).await
    }

    /// Redis's clock, which is the only one that decides anything.
    pub async fn now_ms(&self) -> RedisResult<u64> {
        let (seconds, micros): (u64, u64) = self.query(&redis::cmd("TIME")).await?;
        Ok(seconds * 1000 + micros / 1000)
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let (generation, connecting) = {
            let (generation, connecting) = &mut *self.current.lock().unwrap();
            (*generation, connecting.get_or_insert_with(|| self.connect(*generation)).clone())
        };
        let (result, broken) = match connecting.await {
            Ok(mut connection) => {
                let result = command.query_async(&mut connection).await;
                let broken = result.as_ref().is_err_and(is_outage);
                (result, broken)
            }
            Err(error) => (Err(error), true),
        };
        if broken {
            forget(&self.current, generation);
        }
        result
    }

    fn connect(&self, generation: u64) -> Connecting {
        let (address, listener) = (self.address.clone(), self.listener.clone());
        let (current, heard_by) = (Arc::downgrade(&self.current), self.listener.clone());
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(self.timeout))
            .set_push_sender(move |push: PushInfo| {
                // Forgotten at once, so that the first command after a restart does not fail.
                if push.kind == redis::PushKind::Disconnection
                    && let Some(current) = current.upgrade()
                {
                    forget(&current, generation);
                }
                heard_by.iter().for_each(|listener| listener.pushed(push.clone()));
                Ok::<(), ()>(())
            });
        // Spawned, so that the connection's driver does not run among guests.
        let task = self.runtime.spawn(async move {
            let client = Client::open(address)?;
            let mut connection =
                client.get_multiplexed_async_connection_with_config(&config).await?;
            if let Some(listener) = listener {
                listener.connected(&mut connection).await?;
            }
            Ok(connection)
        });
        task.map(|joined| joined.map_err(std::io::Error::from)?).boxed().shared()
    }
}

fn forget(current: &Mutex<(u64, Option<Connecting>)>, generation: u64) {
    let mut current = current.lock().unwrap();
    if current.0 == generation {
        *current = (generation + 1, None);
    }
}

/// Whether the server is away or cannot serve for now, as opposed to refusing this one command.
pub fn is_outage(error: &RedisError) -> bool {
    const AWAY: [&str; 8] = [
        "LOADING",
        "READONLY",
        "MASTERDOWN",
        "BUSY",
        "MISCONF",
        "NOREPLICAS",
        "TRYAGAIN",
        "CLUSTERDOWN",
    ];
    error.is_io_error()
        || error.kind() == ErrorKind::AuthenticationFailed
        || error.code().is_some_and(|code| AWAY.contains(&code))
}
