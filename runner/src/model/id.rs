use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Random bytes that a runner passes to a script, which uses them as the last part of new job ids.
pub type Nonce = [u8; 6];

/// A job's id: `due ms (6) | sequence (5) | rank (1) | nonce (6)`, shown as hex.
///
/// The first three parts encode the job's original position in the queue, so a waiting job is found
/// by its id without an index entry. The nonce keeps ids unique even if Redis loses the sequence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct JobId([u8; Self::LEN]);

super::text_schema!(JobId, "pattern": "^[0-9a-fA-F]{36}$");

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a job id: an id is 36 hexadecimal digits")]
pub struct InvalidId(String);

impl JobId {
    pub const LEN: usize = 18;

    /// An id for a job that is not in Redis yet, such as a follow-up. Its sequence is random too.
    pub fn random(due_ms: u64, priority: i8) -> Self {
        let mut bytes: [u8; Self::LEN] = rand::random();
        bytes[..6].copy_from_slice(&due_ms.to_be_bytes()[2..]);
        bytes[11] = Self::rank(priority);
        Self(bytes)
    }

    /// The lowest id of any job that is due at this time or later.
    pub fn first_due_at(due_ms: u64) -> Self {
        let mut id = Self::random(due_ms, 0);
        id.0[6..].fill(0);
        id
    }

    /// Maps a priority to the byte that sorts it in Redis. The highest priority gets the lowest rank.
    pub fn rank(priority: i8) -> u8 {
        i8::MAX.abs_diff(priority)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// When the job first fell due, in Unix milliseconds.
    pub fn due_ms(&self) -> u64 {
        self.0[..6].iter().fold(0, |ms, &byte| ms << 8 | u64::from(byte))
    }

    pub fn priority(&self) -> i8 {
        i8::MAX.wrapping_sub_unsigned(self.0[11])
    }

    pub fn nonce(&self) -> Nonce {
        let [.., a, b, c, d, e, f] = self.0;
        [a, b, c, d, e, f]
    }
}

impl FromStr for JobId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let mut bytes = [0; Self::LEN];
        match hex::decode_to_slice(text, &mut bytes) {
            Ok(()) => Ok(Self(bytes)),
            Err(_) => Err(InvalidId(text.chars().take(80).collect())),
        }
    }
}

impl TryFrom<String> for JobId {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        text.parse()
    }
}

impl From<JobId> for String {
    fn from(id: JobId) -> Self {
        let mut digits = vec![0; 2 * JobId::LEN];
        hex::encode_to_slice(id.0, &mut digits).expect("it is twice as long");
        Self::from_utf8(digits).expect("digits are ASCII")
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(*self))
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_id_keeps_its_due_time_and_priority(due_ms in 0..1u64 << 48, priority: i8) {
            let id: JobId = JobId::random(due_ms, priority).to_string().parse().unwrap();
            prop_assert_eq!((id.due_ms(), id.priority()), (due_ms, priority));
            prop_assert!(JobId::first_due_at(due_ms) <= id);
        }

        #[test]
        fn higher_priorities_rank_first(a: i8, b: i8) {
            prop_assert_eq!(a.cmp(&b), JobId::rank(b).cmp(&JobId::rank(a)));
        }
    }
}
