//! Which runners have a tenant in their configuration, and with which database and keys.

use std::collections::BTreeMap;

use redis::{Cmd, RedisResult};
use serde::{Deserialize, Serialize};

use super::{Store, scripts::write_even_if_full};
use crate::redis::Watch;

/// One runner's. It counts only while that runner is alive.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    /// A digest of how it reaches the tenant's database, if it has one.
    pub address: Option<String>,
    /// A digest of what that database said of itself, once it has been asked.
    pub identity: Option<String>,
    pub key_prefix: String,
    /// It claims the tenant's jobs, or is about to.
    pub claims: bool,
}

impl Registration {
    /// Whether it has a database that has not yet said which one it is.
    pub fn is_unidentified(&self) -> bool {
        self.address.is_some() && self.identity.is_none()
    }

    /// The setting on which the two are not known to agree. Two addresses may lead to one database.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let is_one_server = self.identity.is_some() && self.identity == other.identity;
        if self.address != other.address && !is_one_server {
            Some("database")
        } else {
            (self.key_prefix != other.key_prefix).then_some("key-prefix")
        }
    }
}

/// By runner. Reading them arms [`Self::watch_registrations`].
pub async fn all(store: &Store) -> RedisResult<BTreeMap<String, Registration>> {
    let stored: BTreeMap<String, String> =
        store.redis.claims.query(&Cmd::hgetall(&store.keys.runners)).await?;
    let read = |(runner, json): (_, String)| Some((runner, serde_json::from_str(&json).ok()?));
    Ok(stored.into_iter().filter_map(read).collect())
}

pub fn watch(store: &Store) -> Watch {
    store.redis.watch(vec![store.keys.runners.clone().into()])
}

pub async fn add(store: &Store, runner: &str, registration: &Registration) -> RedisResult<()> {
    let json = serde_json::to_string(registration).expect("a registration is plain data");
    write_even_if_full("HSET", &store.keys.runners, (runner, json)).run(&store.redis.claims).await
}

pub async fn remove(store: &Store, runner: &str) -> RedisResult<()> {
    store.redis.claims.query(&Cmd::hdel(&store.keys.runners, runner)).await
}
