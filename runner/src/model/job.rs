//! A job, its states, and the record that Redis keeps of it.

use std::fmt;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HostError, JobId, Server};

/// Where a job is. `docs/architecture.md` draws the arrows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Entered by an enqueue, a failed attempt or an operator's retry; left by a claim, a cancel or
    /// a purge. Delayed jobs and those behind a busy lane are waiting too.
    Waiting,
    /// Entered by a claim; left only by an ack that carries the current fence. A job whose lease
    /// ran out stays here, in doubt, until its new owner has settled it.
    Running,
    /// Entered when the attempts are used up or on a fatal failure; left by an operator's retry or
    /// purge, or after the tenant's `dead-retention` if it has one.
    Dead,
    /// Entered when the job has committed and one of its effects is refused; left only by an
    /// operator's retry, skip or purge.
    Blocked,
    /// Entered when the job's effects are applied. Final.
    Done,
    /// Entered by a cancel: at once from waiting, and from running unless the attempt commits. Final.
    Cancelled,
}

impl State {
    pub const ALL: [Self; 6] =
        [Self::Running, Self::Waiting, Self::Blocked, Self::Dead, Self::Done, Self::Cancelled];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The proof of owning a running job. Every claim of a job carries a higher one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fence(pub i64);

/// When a job is to run, by Redis's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    AfterMs(u64),
    AtMs(u64),
}

impl Due {
    pub const NOW: Self = Self::AfterMs(0);
    pub const MAX_DELAY_MS: u64 = 100 * 365 * 86_400_000;
    /// The year 9000.
    const LATEST_MS: u64 = 221_845_392_000_000;

    fn in_range(self) -> bool {
        match self {
            Self::AfterMs(ms) => ms <= Self::MAX_DELAY_MS,
            Self::AtMs(ms) => ms <= Self::LATEST_MS,
        }
    }
}

/// A job as a producer describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewJob {
    pub body: Body,
    pub due: Due,
    pub key: Option<String>,
    /// Whether it replaces a waiting job with the same key, or is dropped in its favour.
    pub replace: bool,
    pub lane: Option<String>,
    pub priority: i8,
}

impl NewJob {
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self {
            body: Body { metadata: Vec::new(), payload: payload.into() },
            due: Due::NOW,
            key: None,
            replace: false,
            lane: None,
            priority: 0,
        }
    }

    /// Checks that the job fits a record and the tenant's `max-payload`.
    pub fn check(&self, max_payload: bytesize::ByteSize) -> Result<(), HostError> {
        if self.body.payload.len() as u64 > max_payload.as_u64() {
            return Err(HostError::limit("the payload", "max-payload", max_payload));
        }
        if !self.due.in_range() {
            return Err(HostError::invalid("the due time is too far in the future"));
        }
        self.key.iter().try_for_each(|key| Self::check_label("key", key))?;
        self.lane.iter().try_for_each(|lane| Self::check_label("lane", lane))?;
        self.body.check_metadata()
    }

    pub fn check_label(what: &str, label: &str) -> Result<(), HostError> {
        match label.len() {
            1..=255 => Ok(()),
            len => Err(HostError::invalid(format!("a {what} is 1 to 255 bytes, not {len}"))),
        }
    }
}

/// A job's metadata and payload, which scripts treat as opaque:
/// `pairs (1) | (length (2) | text)* | payload`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Body {
    pub metadata: Vec<(String, String)>,
    pub payload: Bytes,
}

impl Body {
    const MAX_PAIRS: usize = 64;
    const MAX_METADATA: usize = 16 * 1024;

    fn check_metadata(&self) -> Result<(), HostError> {
        let size: usize = self.metadata.iter().map(|(name, value)| name.len() + value.len()).sum();
        if self.metadata.len() > Self::MAX_PAIRS || size > Self::MAX_METADATA {
            let (pairs, bytes) = (Self::MAX_PAIRS, Self::MAX_METADATA);
            return Err(HostError::invalid(format!(
                "metadata is at most {pairs} pairs and {bytes} bytes"
            )));
        }
        Ok(())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(1 + self.payload.len());
        out.put_u8(self.metadata.len() as u8);
        for text in self.metadata.iter().flat_map(|(name, value)| [name, value]) {
            out.put_u16(text.len() as u16);
            out.put_slice(text.as_bytes());
        }
        out.put_slice(&self.payload);
        out
    }

    pub fn decode(mut bytes: Bytes) -> Result<Self, DecodeError> {
        let pairs = usize::from(bytes.try_get_u8()?);
        if pairs > Self::MAX_PAIRS {
            return Err(DecodeError::Malformed);
        }
        let mut next = || {
            let len = bytes.try_get_u16()?;
            take_text(&mut bytes, len.into())
        };
        let metadata =
            (0..pairs).map(|_| Ok((next()?, next()?))).collect::<Result<_, DecodeError>>()?;
        Ok(Self { metadata, payload: bytes })
    }
}

/// The flags in a record that the runner reads. `prelude/record.lua` defines them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u32);

impl Flags {
    /// The body is large, and is stored beside the record.
    pub const SPILLED: Self = Self(1);
    /// A producer waits for the result.
    const AWAITED: Self = Self(2);
    /// More of the job is stored beside the record.
    const DETAILED: Self = Self(4);
    /// The lease ran out, so nobody knows yet whether the attempt committed.
    pub const IN_DOUBT: Self = Self(8);
    /// The job committed, but one of its effects was refused. Only the rest remain to be applied.
    pub const COMMITTED: Self = Self(32);
    const AWAITS_DATABASE: Self = Self(256);
    const AWAITS_REDIS: Self = Self(512);
    const AWAITS_RELAY: Self = Self(1024);

    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// Whether they say only what they can say of a job that has never run.
    pub fn are_ordinary(self) -> bool {
        self.0 & !(Self::SPILLED.0 | Self::AWAITED.0 | Self::DETAILED.0) == 0
    }

    /// The server whose outage ended the last attempt. It is probed before the handler runs again.
    pub fn awaited_server(self) -> Option<Server> {
        let flags = [
            (Self::AWAITS_DATABASE, Server::Database),
            (Self::AWAITS_REDIS, Server::Redis),
            (Self::AWAITS_RELAY, Server::Relay),
        ];
        flags.into_iter().find(|&(flag, _)| self.has(flag)).map(|(_, server)| server)
    }
}

/// A stored job. Only `prelude/record.lua` writes these. Format 1 is
/// `id | format | flags | attempts (2) | transient failures | key length | lane length`, followed
/// by `key | lane | body`.
///
/// Format 2 has `more flags (2) | length (2) | fields` before the body. The fields are reserved for
/// what a later release adds to a job: a reader skips them, and the scripts preserve them.
#[derive(Clone, Debug)]
pub struct Record {
    pub id: JobId,
    pub flags: Flags,
    /// Attempts used up before the one that may be running.
    pub attempts: u16,
    /// Transient failures, such as deadlocks and lost connections, since the last attempt was used up.
    pub transient_failures: u8,
    pub key: Option<String>,
    pub lane: Option<String>,
    /// An encoded [`Body`]. Empty if the body is [`Flags::SPILLED`].
    pub body: Bytes,
}

impl Record {
    pub fn new(id: JobId) -> Self {
        Self {
            id,
            flags: Flags::default(),
            attempts: 0,
            transient_failures: 0,
            key: None,
            lane: None,
            body: Bytes::new(),
        }
    }

    /// Whether an earlier run has failed, since the job was enqueued or an operator retried it.
    pub fn has_failed(&self) -> bool {
        self.attempts > 0 || self.transient_failures > 0 || self.flags.awaited_server().is_some()
    }

    /// The number of the attempt that is running or is next, from 1.
    pub fn attempt(&self) -> u32 {
        u32::from(self.attempts) + 1
    }

    pub fn decode(mut bytes: Bytes) -> Result<Self, DecodeError> {
        let id = JobId::from_bytes(&take(&mut bytes, JobId::LEN)?).ok_or(DecodeError::Malformed)?;
        let (format, mut flags) = (bytes.try_get_u8()?, Flags(bytes.try_get_u8()?.into()));
        let (attempts, transient_failures) = (bytes.try_get_u16()?, bytes.try_get_u8()?);
        let (key_len, lane_len) = (bytes.try_get_u8()?, bytes.try_get_u8()?);
        let mut label = |len: u8| {
            let label = take(&mut bytes, len.into())?;
            Ok::<_, DecodeError>((len > 0).then(|| String::from_utf8_lossy(&label).into_owned()))
        };
        let (key, lane) = (label(key_len)?, label(lane_len)?);
        match format {
            1 => {}
            2 => {
                flags.0 |= u32::from(bytes.try_get_u16()?) << 8;
                let fields = bytes.try_get_u16()?;
                take(&mut bytes, fields.into())?;
            }
            newer => return Err(DecodeError::Format(newer)),
        }
        Ok(Self { id, flags, attempts, transient_failures, key, lane, body: bytes })
    }
}

/// Stored bytes that cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it is cut short or malformed")]
    Malformed,
    #[error("it is in format {0}, which this version of duly does not know")]
    Format(u8),
}

impl DecodeError {
    pub fn check_format(found: u8, known: u8) -> Result<(), Self> {
        if found == known { Ok(()) } else { Err(Self::Format(found)) }
    }
}

impl From<TryGetError> for DecodeError {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

/// Splits off the first `len` bytes.
pub fn take(bytes: &mut Bytes, len: usize) -> Result<Bytes, DecodeError> {
    if len <= bytes.len() { Ok(bytes.split_to(len)) } else { Err(DecodeError::Malformed) }
}

fn take_text(bytes: &mut Bytes, len: usize) -> Result<String, DecodeError> {
    String::from_utf8(take(bytes, len)?.into()).map_err(|_| DecodeError::Malformed)
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    pub fn body() -> impl Strategy<Value = Body> {
        (vec((".{0,8}", ".{0,8}"), 0..4), vec(any::<u8>(), 0..64))
            .prop_map(|(metadata, payload)| Body { metadata, payload: payload.into() })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_body_reads_back(body in body()) {
            prop_assert_eq!(Body::decode(body.encode().into()), Ok(body));
        }

        #[test]
        fn a_record_reads_whole_or_not_at_all(
            attempts: u16, key in ".{1,20}", lane in ".{1,20}", body in body(), cut in 0..200usize,
        ) {
            let id = JobId::random(7, 0);
            let lengths = [0, key.len() as u8, lane.len() as u8];
            let labels = [key.as_bytes(), lane.as_bytes()].concat();
            let head = [id.as_bytes(), &[1, 8], &attempts.to_be_bytes(), &lengths, &labels].concat();
            let record = Record::decode([&head[..], &body.encode()].concat().into()).unwrap();
            prop_assert!(record.flags.has(Flags::IN_DOUBT) && !record.flags.has(Flags::SPILLED));
            prop_assert_eq!((record.id, record.attempts), (id, attempts));
            prop_assert_eq!((record.key, record.lane), (Some(key), Some(lane)));
            prop_assert_eq!(Body::decode(record.body), Ok(body));
            prop_assert!(Record::decode(head[..cut % head.len()].to_vec().into()).is_err());
        }
    }

    #[test]
    fn unknown_flags_and_fields_are_passed_over() {
        let (head, extension) = ([2, 8, 0, 0, 0, 0, 0], [0x80, 1, 0, 3, 9, 9, 9]);
        let bytes = [JobId::random(7, 0).as_bytes(), &head, &extension, b"body"].concat();
        let Record { flags, body, .. } = Record::decode(bytes.into()).unwrap();
        assert!(flags.has(Flags::IN_DOUBT));
        assert_eq!((flags.awaited_server(), &body[..]), (Some(Server::Database), &b"body"[..]));
    }

    #[test]
    fn a_newer_record_is_refused() {
        let bytes = [JobId::random(7, 0).as_bytes(), &[3, 0, 0, 0, 0, 0, 0, 0]].concat();
        assert_eq!(Record::decode(bytes.into()).unwrap_err(), DecodeError::Format(3));
    }
}
