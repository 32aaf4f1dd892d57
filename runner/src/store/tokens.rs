//! A tenant's API tokens. Only their hashes are stored.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use redis::{Cmd, RedisResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Store, scripts::write_even_if_full};

const ID_LEN: usize = 12;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Add jobs, and wait for their results
    Enqueue,
    /// Look at queues, jobs and handlers
    Read,
    /// Deploy, roll back and configure handlers
    Deploy,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    /// The start of the token's hash.
    pub id: String,
    pub name: Option<String>,
    /// Without a scope, the token may do anything within its tenant.
    pub scope: Option<Scope>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
}

/// A token is 192 random bits, so a fast hash is as good as a slow one.
fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

/// Creates a token and returns its secret, which is not stored and so cannot be shown again.
pub async fn create(
    store: &Store,
    name: Option<String>,
    scope: Option<Scope>,
    expires_at: Option<Timestamp>,
) -> RedisResult<(String, Token)> {
    let secret = format!("duly_{}", hex::encode(rand::random::<[u8; 24]>()));
    let hash = hash(&secret);
    let token =
        Token { id: hash[..ID_LEN].into(), name, scope, created_at: Timestamp::now(), expires_at };
    let json = serde_json::to_string(&token).expect("a token is plain data");
    write_even_if_full("HSET", &store.keys.tokens, (hash, json))
        .write::<()>(&store.redis.jobs)
        .await?;
    Ok((secret, token))
}

/// The token with this secret, unless it has expired or been revoked.
pub async fn by_secret(store: &Store, secret: &str) -> RedisResult<Option<Token>> {
    let json: Option<String> =
        store.redis.jobs.query(&Cmd::hget(&store.keys.tokens, hash(secret))).await?;
    let token = json.and_then(|json| serde_json::from_str::<Token>(&json).ok());
    Ok(token.filter(|token| token.expires_at.is_none_or(|end| Timestamp::now() < end)))
}

pub async fn list(store: &Store) -> RedisResult<Vec<Token>> {
    let stored = stored(store).await?;
    let mut tokens: Vec<Token> =
        stored.values().filter_map(|json| serde_json::from_str(json).ok()).collect();
    tokens.sort_by_key(|token| token.created_at);
    Ok(tokens)
}

/// Returns `false` if no token has this id.
pub async fn revoke(store: &Store, id: &str) -> RedisResult<bool> {
    match stored(store).await?.into_keys().find(|hash| hash.get(..ID_LEN) == Some(id)) {
        Some(hash) => store.redis.jobs.write(&Cmd::hdel(&store.keys.tokens, hash)).await,
        None => Ok(false),
    }
}

async fn stored(store: &Store) -> RedisResult<BTreeMap<String, String>> {
    store.redis.jobs.query(&Cmd::hgetall(&store.keys.tokens)).await
}

impl Token {
    /// The id of the token with this secret.
    pub fn id_of(secret: &str) -> String {
        hash(secret)[..ID_LEN].into()
    }
}
