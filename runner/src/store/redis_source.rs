//! The sources that are keys in Redis, and so need no task of their own.

use bytes::Bytes;

use crate::{
    config::{End, Source, Unit},
    model::{Body, HostError, KeySpace},
};

/// A list or sorted set that the claim script drains.
#[derive(Clone, Debug)]
pub struct RedisSource {
    pub(super) key: Vec<u8>,
    pub(super) source: Source,
    /// As `redis_sources.lua` spells it.
    pub(super) kind: &'static str,
    /// The body of its jobs, up to the payload.
    pub(super) body: Vec<u8>,
}

impl RedisSource {
    /// `None` for the other kinds of source.
    pub fn new(source: &Source, keys: &KeySpace) -> Result<Option<Self>, HostError> {
        let kind = match source {
            Source::SortedSet { unit: Unit::Seconds, .. } => "s",
            Source::SortedSet { unit: Unit::Milliseconds, .. } => "ms",
            Source::List { push: End::Left, .. } => "left",
            Source::List { push: End::Right, .. } => "right",
            Source::Table(_) | Source::Expiry(_) | Source::Cron(_) => return Ok(None),
        };
        let body = Body { metadata: source.metadata(), payload: Bytes::new() }.encode();
        Ok(Some(Self {
            key: keys.resolve(source.place().as_bytes())?,
            source: source.clone(),
            kind,
            body,
        }))
    }
}
