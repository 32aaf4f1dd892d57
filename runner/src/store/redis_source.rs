//! List and sorted set sources. The claim script reads them, so they need no task of their own.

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
    /// The unit of a sorted set's scores or the end of a list, as `redis_sources.lua` spells it.
    pub(super) kind: &'static str,
    /// The encoded start of each job's body, to which the script appends the payload.
    pub(super) body: Vec<u8>,
}

impl RedisSource {
    /// Returns `None` for a source that is neither a list nor a sorted set.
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
