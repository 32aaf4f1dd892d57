//! Brings a job's result to the producer that waits for it, whichever runner ran the job.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use bytes::Bytes;
use redis::{PushInfo, PushKind, RedisResult, Value, aio::MultiplexedConnection};
use tokio::sync::oneshot;

use super::scripts::parse_word;
use crate::{
    model::{JobId, Nonce, State},
    redis::{Listener, Redis, Server, Subscription},
};

/// The producers that wait on this runner. Each Redis primary has its own subscriber, so that no
/// tenant depends on another's shard.
#[derive(Default)]
pub(super) struct Waiters(Mutex<HashMap<String, Arc<Subscriber>>>);

struct Subscriber {
    server: Server,
    link: Subscription,
    inbox: Arc<Inbox>,
}

#[derive(Default)]
struct Inbox {
    /// The channels that the current connection is subscribed to.
    channels: Mutex<HashSet<String>>,
    /// The waiting producers, keyed by nonce because a producer must listen before it learns its
    /// job's id.
    waiting: Mutex<HashMap<Nonce, oneshot::Sender<(State, Bytes)>>>,
}

impl Waiters {
    /// Starts to listen on a queue's channel, for the result of a job that is yet to be enqueued.
    pub async fn add(&self, redis: &Redis, channel: &str) -> RedisResult<Waiter> {
        let subscriber = self.subscriber(redis).await?;
        let (nonce, (sender, result)) = (rand::random(), oneshot::channel());
        subscriber.inbox.waiting.lock().unwrap().insert(nonce, sender);
        let waiter = Waiter { nonce, result, subscriber };
        let Subscriber { link, inbox, .. } = &*waiter.subscriber;
        if !inbox.channels.lock().unwrap().contains(channel) {
            link.query::<()>(redis::cmd("SUBSCRIBE").arg(channel)).await?;
            inbox.channels.lock().unwrap().insert(channel.into());
        }
        Ok(waiter)
    }

    async fn subscriber(&self, redis: &Redis) -> RedisResult<Arc<Subscriber>> {
        let (server, place) = (redis.server().await?, redis.place());
        let mut subscribers = self.0.lock().unwrap();
        if let Some(known) = subscribers.get(&place).filter(|known| known.server.is(&server)) {
            return Ok(known.clone());
        }
        subscribers.retain(|_, subscriber| !subscriber.server.is_demoted());
        let inbox = Arc::new(Inbox::default());
        let subscriber =
            Arc::new(Subscriber { link: server.subscribe(inbox.clone()), server, inbox });
        subscribers.insert(place, subscriber.clone());
        Ok(subscriber)
    }
}

#[async_trait]
impl Listener for Inbox {
    async fn connected(&self, _: &mut MultiplexedConnection) -> RedisResult<()> {
        self.channels.lock().unwrap().clear();
        Ok(())
    }

    fn pushed(&self, mut push: PushInfo) {
        match (push.kind, push.data.pop()) {
            (PushKind::Message, Some(Value::BulkString(message))) => {
                _ = self.deliver(message.into())
            }
            (PushKind::Disconnection, _) => self.channels.lock().unwrap().clear(),
            _ => {}
        }
    }
}

impl Inbox {
    /// The message is `id | state | space | result`.
    fn deliver(&self, message: Bytes) -> Option<()> {
        let (id, rest) = message.split_at_checked(JobId::LEN)?;
        let producer = self.waiting.lock().unwrap().remove(&JobId::from_bytes(id)?.nonce())?;
        let space = rest.iter().position(|&byte| byte == b' ')?;
        let state = parse_word(str::from_utf8(&rest[..space]).ok()?).ok()?;
        producer.send((state, message.slice_ref(&rest[space + 1..]))).ok()
    }
}

/// A producer's wait for one job's result. The result is missed if the connection breaks.
pub struct Waiter {
    nonce: Nonce,
    result: oneshot::Receiver<(State, Bytes)>,
    subscriber: Arc<Subscriber>,
}

impl Waiter {
    pub(super) fn nonce(&self) -> Nonce {
        self.nonce
    }

    /// The job's last state and its result.
    pub async fn result(&mut self) -> Option<(State, Bytes)> {
        (&mut self.result).await.ok()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.subscriber.inbox.waiting.lock().unwrap().remove(&self.nonce);
    }
}
