//! Which runners have a tenant in their configuration, and with which database and keys.

use std::collections::BTreeMap;

use redis::{Cmd, RedisResult};
use serde::{Deserialize, Serialize};

use super::{Store, scripts::write_even_if_full};
use crate::redis::Watch;

/// How one runner has configured a tenant. It counts only while that runner is alive.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    /// A digest of the address of the tenant's database, if the tenant has one.
    pub address: Option<String>,
    /// A digest of the identity that the database reports, once it has been asked.
    pub identity: Option<String>,
    pub key_prefix: String,
    /// Whether the runner claims the tenant's jobs, or is about to.
    pub claims: bool,
}

impl Registration {
    /// Whether there is a database whose identity is not known yet.
    pub fn is_unidentified(&self) -> bool {
        self.address.is_some() && self.identity.is_none()
    }

    /// The setting on which two registrations may disagree, if any. Different addresses agree when
    /// both databases report the same identity.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let is_one_server = self.identity.is_some() && self.identity == other.identity;
        if self.address != other.address && !is_one_server {
            Some("database")
        } else {
            (self.key_prefix != other.key_prefix).then_some("key-prefix")
        }
    }
}

/// The tenant's registrations, by runner id. Reading them arms [`watch`].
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
