//! An attempt's staged Redis writes, follow-up jobs and result.
//!
//! Receipts, the ack script and a blocked job's remaining effects all use one encoding:
//! `format (1) | (verb (1) | count (2) | (length (4) | bytes)*)*`.
//!
//! A later release may append fields, which older readers skip. A new verb needs a new layout.

use bytes::{Buf, BufMut, Bytes};
use bytesize::ByteSize;

use super::{
    Body, DecodeError, Due, HostError, JobId, KeySpace, Name, NewJob, command::Command, take,
};

const FORMAT: u8 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Write(Command),
    Enqueue { queue: Name, id: JobId, job: NewJob },
    Cancel { queue: Name, key: String },
    Result(Bytes),
}

/// The tenant's ceilings on what one attempt may stage.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub writes: usize,
    pub follow_ups: usize,
    pub staged: ByteSize,
    pub payload: ByteSize,
    pub result: ByteSize,
}

impl Limits {
    const NONE: Self = Self {
        writes: usize::MAX,
        follow_ups: usize::MAX,
        staged: ByteSize(u64::MAX),
        payload: ByteSize(u64::MAX),
        result: ByteSize(u64::MAX),
    };
}

/// Committed effects that cannot be applied: the first that the tenant's current settings refuse,
/// and all after it.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The effects, encoded without a format byte.
    pub rest: Bytes,
    pub why: HostError,
}

/// Effects that have passed the tenant's checks, in the order in which they were staged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effects {
    /// The encoding, without its format byte.
    encoded: Vec<u8>,
    writes: usize,
    follow_ups: usize,
    queues: Vec<Name>,
    refusal: Option<Box<Refusal>>,
}

impl Effects {
    /// Adds an effect if it is within the limits. A refusal leaves the staged effects unchanged.
    pub fn stage(&mut self, effect: &Effect, limits: &Limits) -> Result<(), HostError> {
        self.admit(effect, limits)?;
        let before = self.encoded.len();
        effect.encode(&mut self.encoded);
        if self.encoded.len() as u64 > limits.staged.as_u64() {
            self.encoded.truncate(before);
            return Err(HostError::limit("what is staged", "max-staged", limits.staged));
        }
        match effect {
            Effect::Write(_) => self.writes += 1,
            Effect::Enqueue { queue, .. } | Effect::Cancel { queue, .. } => {
                self.follow_ups += 1;
                if !self.queues.contains(queue) {
                    self.queues.push(queue.clone());
                }
            }
            Effect::Result(_) => {}
        }
        Ok(())
    }

    fn admit(&self, effect: &Effect, limits: &Limits) -> Result<(), HostError> {
        match effect {
            Effect::Write(_) if self.writes >= limits.writes => {
                Err(HostError::limit("the number of writes", "max-writes", limits.writes))
            }
            Effect::Enqueue { .. } | Effect::Cancel { .. }
                if self.follow_ups >= limits.follow_ups =>
            {
                let what = "the number of follow-ups";
                Err(HostError::limit(what, "max-follow-ups", limits.follow_ups))
            }
            Effect::Result(result) if result.len() as u64 > limits.result.as_u64() => {
                Err(HostError::limit("the result", "max-result", limits.result))
            }
            Effect::Enqueue { job, .. } => job.check(limits.payload),
            Effect::Cancel { key, .. } => NewJob::check_label("key", key),
            Effect::Write(_) | Effect::Result(_) => Ok(()),
        }
    }

    /// Decodes stored effects. A tenant can write to its receipts, so each effect is checked again.
    /// One that would be valid under other settings becomes the [`Self::refusal`], with all that
    /// follows it. One that no runner could have staged is an error.
    pub fn decode(mut bytes: Bytes, keys: &KeySpace, limits: &Limits) -> Result<Self, HostError> {
        DecodeError::check_format(bytes.try_get_u8().map_err(DecodeError::from)?, FORMAT)?;
        let mut effects = Self::default();
        while bytes.has_remaining() {
            let rest = bytes.clone();
            let effect = Effect::decode(&mut bytes, &KeySpace::new("", []))?;
            effects.admit(&effect, &Limits::NONE)?;
            if effects.refusal.is_none()
                && let Err(why) =
                    effect.check_keys(keys).and_then(|()| effects.stage(&effect, limits))
            {
                effects.refusal = Some(Box::new(Refusal { rest, why }));
            }
        }
        Ok(effects)
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        self.refusal.as_deref()
    }

    /// Whether the ack has nothing to apply or to keep.
    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty() && self.refusal.is_none()
    }

    pub fn encode(&self) -> Vec<u8> {
        [&[FORMAT], &self.encoded[..]].concat()
    }

    /// How many writes and follow-ups there are: a measure of the work for Redis.
    pub fn count(&self) -> usize {
        self.writes + self.follow_ups
    }

    pub fn follow_ups(&self) -> usize {
        self.follow_ups
    }

    pub fn size(&self) -> usize {
        self.encoded.len()
    }

    /// The start of each text that the error of a blocked job could quote: an effect's first two
    /// arguments, and the reason for a refusal.
    pub fn quotable(&self) -> impl Iterator<Item = String> {
        let mut rest = Bytes::copy_from_slice(&self.encoded);
        let effects = std::iter::from_fn(move || get(&mut rest).ok());
        let arguments = effects.flat_map(|(_, fields)| fields.into_iter().skip(1).take(2));
        let start = |text: Bytes| String::from_utf8_lossy(&text[..text.len().min(1024)]).into();
        arguments.map(start).chain(self.refusal().map(|refusal| refusal.why.to_string()))
    }

    /// The queues that follow-ups and cancellations name.
    pub fn queues(&self) -> &[Name] {
        &self.queues
    }
}

impl Effect {
    fn check_keys(&self, keys: &KeySpace) -> Result<(), HostError> {
        let Self::Write(command) = self else { return Ok(()) };
        command.keys().try_for_each(|key| keys.check(key))
    }

    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Write(command) => put(out, b'W', &command.words().collect::<Vec<_>>()),
            Self::Enqueue { queue, id, job } => {
                let [due, key, replace, lane, body] = job.fields();
                let fields = [queue.as_bytes(), id.as_bytes(), &due, &key, &replace, &lane, &body];
                put(out, b'E', &fields);
            }
            Self::Cancel { queue, key } => put(out, b'C', &[queue.as_bytes(), key.as_bytes()]),
            Self::Result(result) => put(out, b'R', &[result]),
        }
    }

    fn decode(bytes: &mut Bytes, keys: &KeySpace) -> Result<Self, HostError> {
        let (verb, fields) = get(bytes)?;
        Ok(match (verb, &fields[..]) {
            (b'W', [name, args @ ..]) => {
                let args = args.iter().map(|arg| arg.to_vec()).collect();
                Self::Write(Command::stored(&parse::<String>(name)?, args, keys)?)
            }
            (b'E', [queue, id, due, key, replace, lane, body, ..]) => {
                let id = JobId::from_bytes(id).ok_or(DecodeError::Malformed)?;
                let label = |bytes: &Bytes| (!bytes.is_empty()).then(|| parse(bytes)).transpose();
                let job = NewJob {
                    body: Body::decode(body.clone())?,
                    due: match due.split_first() {
                        Some((b'+', ms)) => Due::AfterMs(parse(ms)?),
                        Some((b'@', ms)) => Due::AtMs(parse(ms)?),
                        _ => return Err(DecodeError::Malformed.into()),
                    },
                    key: label(key)?,
                    replace: &replace[..] == b"replace",
                    lane: label(lane)?,
                    priority: id.priority(),
                };
                Self::Enqueue { queue: parse(queue)?, id, job }
            }
            (b'C', [queue, key, ..]) => Self::Cancel { queue: parse(queue)?, key: parse(key)? },
            (b'R', [result, ..]) => Self::Result(result.clone()),
            _ => return Err(DecodeError::Malformed.into()),
        })
    }
}

impl NewJob {
    /// The job as the scripts' `add_job` takes it: due, key, what a duplicate does, lane and body.
    pub fn fields(&self) -> [Vec<u8>; 5] {
        let due = match self.due {
            Due::AfterMs(ms) => format!("+{ms}"),
            Due::AtMs(ms) => format!("@{ms}"),
        };
        let label = |label: &Option<String>| label.clone().unwrap_or_default().into_bytes();
        let on_duplicate = if self.replace { "replace" } else { "drop" };
        [due.into(), label(&self.key), on_duplicate.into(), label(&self.lane), self.body.encode()]
    }
}

impl From<DecodeError> for HostError {
    fn from(error: DecodeError) -> Self {
        Self::invalid(error.to_string())
    }
}

fn put(out: &mut Vec<u8>, verb: u8, fields: &[&[u8]]) {
    out.put_u8(verb);
    out.put_u16(fields.len() as u16);
    for field in fields {
        out.put_u32(field.len() as u32);
        out.put_slice(field);
    }
}

fn get(bytes: &mut Bytes) -> Result<(u8, Vec<Bytes>), DecodeError> {
    let (verb, count) = (bytes.try_get_u8()?, bytes.try_get_u16()?);
    let field = |_| {
        let len = bytes.try_get_u32()?;
        take(bytes, len as usize)
    };
    Ok((verb, (0..count).map(field).collect::<Result<_, _>>()?))
}

fn parse<T: std::str::FromStr>(bytes: &[u8]) -> Result<T, DecodeError> {
    str::from_utf8(bytes).ok().and_then(|text| text.parse().ok()).ok_or(DecodeError::Malformed)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*};

    use super::*;
    use crate::model::{ErrorKind, job::tests::body};

    const LIMITS: Limits = Limits {
        writes: 8,
        follow_ups: 8,
        staged: ByteSize::kib(8),
        payload: ByteSize::b(64),
        result: ByteSize::b(64),
    };

    fn keys(prefix: &str) -> KeySpace {
        KeySpace::new(prefix, [])
    }

    fn push(value: Vec<u8>) -> Effect {
        Effect::Write(Command::write("RPUSH", vec![b"list".into(), value], &keys("a:")).unwrap())
    }

    fn effect() -> impl Strategy<Value = Effect> {
        let queue = || "[a-z]{1,4}".prop_map(|name| name.parse::<Name>().unwrap());
        let label = || option::of(".{1,8}");
        let due = prop_oneof![
            (0..1u64 << 40).prop_map(Due::AfterMs),
            (0..1u64 << 44).prop_map(Due::AtMs)
        ];
        prop_oneof![
            vec(any::<u8>(), 0..32).prop_map(push),
            (queue(), ".{1,8}").prop_map(|(queue, key)| Effect::Cancel { queue, key }),
            vec(any::<u8>(), 0..32).prop_map(|result| Effect::Result(result.into())),
            (queue(), body(), due, label(), label(), any::<(bool, i8)>()).prop_map(
                |(queue, body, due, key, lane, (replace, priority))| Effect::Enqueue {
                    queue,
                    id: JobId::random(1, priority),
                    job: NewJob { body, due, key, replace, lane, priority },
                }
            ),
        ]
    }

    fn staged(list: &[Effect]) -> Effects {
        let mut effects = Effects::default();
        list.iter().for_each(|effect| effects.stage(effect, &LIMITS).unwrap());
        effects
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_effect_reads_back(effect in effect()) {
            let mut encoded = Vec::new();
            effect.encode(&mut encoded);
            prop_assert_eq!(Effect::decode(&mut encoded.into(), &keys("a:")), Ok(effect));
        }

        #[test]
        fn tampered_effects_are_refused_or_stay_in_the_tenant(
            list in vec(effect(), 1..8), at: prop::sample::Index, byte: u8,
        ) {
            let effects = staged(&list);
            let mut bytes = effects.encode();
            prop_assert_eq!(Effects::decode(bytes.clone().into(), &keys("a:"), &LIMITS), Ok(effects));
            *at.get_mut(&mut bytes) = byte;
            if let Ok(effects) = Effects::decode(bytes.into(), &keys("a:"), &LIMITS) {
                let mut rest = Bytes::from(effects.encoded);
                while rest.has_remaining() {
                    let (verb, fields) = get(&mut rest).unwrap();
                    prop_assert!(verb != b'W' || fields[1].starts_with(b"a:"));
                }
            }
        }
    }

    #[test]
    fn another_tenants_effects_are_refused() {
        let bytes = staged(&[push(b"x".into())]).encode();
        let effects = Effects::decode(bytes.into(), &keys("b:"), &LIMITS).unwrap();
        assert_eq!((effects.size(), effects.refusal().unwrap().why.kind), (0, ErrorKind::Denied));
    }

    #[test]
    fn a_limit_that_was_lowered_since_the_commit_loses_no_effect() {
        let committed = staged(&[1, 2, 3].map(|n| push(vec![n])));
        let lowered = Limits { writes: 2, ..LIMITS };
        let effects = Effects::decode(committed.encode().into(), &keys("a:"), &lowered).unwrap();
        let Refusal { rest, why } = effects.refusal().unwrap();
        assert!(why.message.contains("`max-writes`") && effects.count() == 2, "{why}");
        assert_eq!([&effects.encode(), &rest[..]].concat(), committed.encode());
    }

    #[test]
    fn further_fields_are_passed_over() {
        let mut bytes = vec![FORMAT];
        put(&mut bytes, b'C', &[b"queue", b"key", b"from a later release"]);
        let cancel = Effect::Cancel { queue: "queue".parse().unwrap(), key: "key".into() };
        assert_eq!(Effects::decode(bytes.into(), &keys(""), &LIMITS), Ok(staged(&[cancel])));
    }

    #[test]
    fn a_refused_effect_names_its_setting_and_changes_nothing() {
        let mut effects = staged(&[push(b"x".into())]);
        let before = effects.clone();
        let error = effects.stage(&push(vec![0; 9000]), &LIMITS).unwrap_err();
        assert!(error.message.contains("`max-staged`"), "{error}");
        assert_eq!(effects, before);
    }
}
