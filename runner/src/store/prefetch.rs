//! Copies of the jobs that are next in line behind a claimed one. `lua/prefetch.lua` has the rules.

use bytes::{Buf, Bytes};

use crate::model::{DecodeError, Record};

/// A job that Redis still has as waiting, or as an item of its source.
pub struct Prefetched {
    pub record: Record,
    pub due_ms: u64,
    pub handover: Handover,
}

/// What the ack of the job before a prefetched one must carry, to make that one running.
#[derive(Clone)]
pub struct Handover {
    origin: Bytes,
    member: Bytes,
}

impl Prefetched {
    /// Reads the copies that came with `claimed`, up to the first that needs a claim of its own.
    pub(super) fn decode_all(claimed: &Record, origin: Bytes, members: Vec<Vec<u8>>) -> Vec<Self> {
        let can_follow = |Self { record, .. }: &Self| {
            record.lane == claimed.lane && !record.has_failed() && record.flags.are_ordinary()
        };
        let decode = |member: Vec<u8>| Self::decode(origin.clone(), member.into()).ok();
        members.into_iter().map_while(decode).take_while(can_follow).collect()
    }

    /// A member is `rank (1) | due time (6) | sequence number (5) | record`.
    fn decode(origin: Bytes, member: Bytes) -> Result<Self, DecodeError> {
        let mut rest = member.clone();
        let (_, due_ms, _) = (rest.try_get_u8()?, rest.try_get_uint(6)?, rest.try_get_uint(5)?);
        Ok(Self { record: Record::decode(rest)?, due_ms, handover: Handover { origin, member } })
    }
}

impl redis::ToRedisArgs for Handover {
    fn write_redis_args<W: ?Sized + redis::RedisWrite>(&self, out: &mut W) {
        out.write_arg(&self.origin);
        out.write_arg(&self.member);
    }
}
