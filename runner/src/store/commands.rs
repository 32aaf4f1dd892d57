//! Runs a handler's Redis reads and `write-now` steps, and checks its writes before they are staged.

use std::collections::{BTreeSet, HashMap};

use bytesize::ByteSize;
use redis::{RedisError, Value};

use super::{FencedId, Queue, scripts};
use crate::{
    model::{
        ErrorKind, HostError,
        command::{Command, Extent, Variant},
    },
    redis::{Call, Script, is_outage},
};

/// The tenant's ceilings on one read, one step, or one attempt's staged writes.
#[derive(Clone, Copy)]
pub struct CommandLimits {
    pub elements: u64,
    pub reply: ByteSize,
}

/// An estimate of the work that a series of commands causes Redis, in collection elements.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// An upper bound on the elements that the commands add, which later commands may then visit.
    added: u64,
    visited: u64,
}

impl Cost {
    fn with(self, command: &Command, visited: u64) -> Self {
        let values = command.words().count() - 1 - command.keys().count();
        Self { added: self.added + values as u64, visited: self.visited.saturating_add(visited) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Nil,
    Integer(i64),
    Bytes(Vec<u8>),
}

#[derive(Debug)]
pub enum Reply {
    One(Scalar),
    Many(Vec<Scalar>),
    /// Stream entries, each as its id and then its fields and values.
    Nested(Vec<Vec<Scalar>>),
}

/// A `write-now` step: its writes happen at once, and only if all its checks hold.
pub struct Step {
    pub name: String,
    pub checks: Vec<Check>,
    pub writes: Vec<Command>,
}

pub struct Check {
    pub read: Command,
    pub comparison: Comparison,
    pub operand: Scalar,
}

/// The orderings for which a check holds: some of `<`, `=` and `>`.
pub type Comparison = &'static str;

pub enum Verdict {
    Applied(Vec<Reply>),
    /// The index of the check that did not hold.
    CheckFailed(u32),
}

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Refused(#[from] HostError),
    /// Redis is unreachable or full, or the job has a new owner. None of these is the handler's fault.
    #[error("the connection to Redis was lost")]
    Interrupted,
}

impl From<RedisError> for CommandError {
    fn from(error: RedisError) -> Self {
        if is_outage(&error) {
            return Self::Interrupted;
        }
        HostError::new(ErrorKind::Other, error.to_string()).into()
    }
}

pub async fn read(
    queue: &Queue,
    command: &Command,
    limits: CommandLimits,
) -> Result<Reply, CommandError> {
    let mut call = call_with_limits(queue, &scripts::READ, limits);
    limits.add(&mut call, command)?;
    limits.outcome(call.run(&queue.redis().guests).await?, &[]).map(Reply::from)
}

/// Refuses a write that this server would refuse on any key. While Redis is unreachable the write
/// is let through, because a job needs no Redis to reach its commit.
pub async fn check_write(
    queue: &Queue,
    write: &Command,
    limits: CommandLimits,
) -> Result<(), CommandError> {
    let (variant, accepted) = (write.variant(), &queue.store.accepted);
    if !accepted.needs_asking(&variant) {
        return Ok(());
    }
    let (mut call, scratch) =
        (call_with_limits(queue, &scripts::CHECK_WRITE, limits), queue.keys.scratch());
    let sample = variant.sample(&scratch);
    call.arg((&scratch, sample.len(), sample));
    let reply = call.run(&queue.redis().guests).await.map_err(CommandError::from);
    match reply.and_then(|reply| limits.outcome(reply, std::slice::from_ref(&variant))) {
        Ok(_) => {
            accepted.insert(variant);
            Ok(())
        }
        Err(CommandError::Interrupted) => Ok(()),
        Err(refused) => {
            accepted.remove(&variant);
            Err(refused)
        }
    }
}

/// Adds a write's cost to `cost`. Refuses the write if the total passes `max-elements`, because one
/// script applies all staged writes and blocks Redis meanwhile. Sizes are those at the time of the
/// call.
pub async fn add_cost(
    queue: &Queue,
    write: &Command,
    cost: &mut Cost,
    limits: CommandLimits,
) -> Result<(), CommandError> {
    let visited = match write.extent() {
        Extent::Known(elements) => elements,
        Extent::Ask(words) => {
            match queue.redis().guests.query::<u64>(redis::Cmd::new().arg(words)).await {
                // The key may have the right type by the time that the write is applied.
                Err(error) if error.code() == Some("WRONGTYPE") => cost.added,
                size => size? + cost.added,
            }
        }
    };
    let heavier = cost.with(write, visited);
    limits.check(heavier.added.saturating_add(heavier.visited))?;
    *cost = heavier;
    Ok(())
}

/// Runs a `write-now` step. Without a `job`, as in a dry run, only the checks are made, and each
/// write's reply is nil.
pub async fn write_now(
    queue: &Queue,
    job: Option<FencedId>,
    Step { name, checks, writes }: &Step,
    limits: CommandLimits,
) -> Result<Verdict, CommandError> {
    let mut call = call_with_limits(queue, &scripts::WRITE_NOW, limits);
    let known = |command: &Command| {
        if let Extent::Known(elements) = command.extent() { elements } else { 0 }
    };
    let commands = checks.iter().map(|check| &check.read).chain(writes);
    let cost = commands.fold(Cost::default(), |cost, command| cost.with(command, known(command)));
    limits.check(cost.added.saturating_add(cost.visited))?;
    let scratch = queue.keys.scratch();
    call.arg((&scratch, name, checks.len()));
    for check in checks {
        limits.add(&mut call, &check.read)?;
        match &check.operand {
            Scalar::Nil => call.arg((check.comparison, "nil", "")),
            Scalar::Integer(operand) => call.arg((check.comparison, "integer", operand)),
            Scalar::Bytes(operand) => call.arg((check.comparison, "bytes", operand)),
        };
    }
    let (typed, restored) = keys_to_check_and_back_up(writes);
    call.arg((typed.len(), typed)).arg((restored.len(), Vec::from_iter(restored)));
    call.arg(writes.len());
    for write in writes {
        limits.add(&mut call, write)?;
    }
    let mut variants = Vec::from_iter(writes.iter().map(Command::variant));
    variants.dedup();
    call.arg(variants.len());
    for sample in variants.iter().map(|variant| variant.sample(&scratch)) {
        call.arg((sample.len(), sample));
    }
    call.arg(job);
    Ok(match limits.outcome(call.write(&queue.redis().guests).await?, &variants)? {
        Value::Array(replies) => Verdict::Applied(replies.into_iter().map(Reply::from).collect()),
        index => Verdict::CheckFailed(redis::from_redis_value(index).map_err(RedisError::from)?),
    })
}

fn call_with_limits(queue: &Queue, script: &'static Script, limits: CommandLimits) -> Call {
    let mut call = script.call(queue.keys.all());
    call.arg((limits.elements, limits.reply.as_u64()));
    call
}

fn refusal(message: String) -> CommandError {
    // Redis 6.2 puts the script's line before the errors that it raises before running a command.
    let unwrapped = message.strip_prefix("@user_script").and_then(|rest| rest.split_once(": -"));
    let message = unwrapped.map_or(message.clone(), |(_, error)| error.into());
    let code = message.split(' ').next().unwrap_or_default();
    if ["OOM", "READONLY", "MISCONF", "NOREPLICAS"].contains(&code) {
        return CommandError::Interrupted;
    }
    let code = code.bytes().all(|byte| byte.is_ascii_uppercase()).then(|| code.to_owned());
    HostError { kind: ErrorKind::Invalid, code, message }.into()
}

impl CommandLimits {
    fn check(self, elements: u64) -> Result<(), HostError> {
        if elements <= self.elements { Ok(()) } else { Err(self.too_many()) }
    }

    /// Reads the reply of a script that uses `commands.lua`. `variants` are those whose samples it
    /// was sent, in the same order.
    fn outcome(self, reply: Vec<Value>, variants: &[Variant]) -> Result<Value, CommandError> {
        let mut reply = reply.into_iter();
        let text = |value: Value| redis::from_redis_value::<String>(value).unwrap_or_default();
        let (kind, detail) =
            (text(reply.next().unwrap_or_default()), reply.next().unwrap_or_default());
        match kind.as_str() {
            "stale" => Err(CommandError::Interrupted),
            "limit" if text(detail.clone()) == "max-elements" => Err(self.too_many().into()),
            "limit" => Err(HostError::limit("the reply", "max-reply", self.reply).into()),
            "forbidden" => {
                let (name, why) =
                    (text(detail), "its account's ACL or a `rename-command` forbids it");
                Err(HostError::denied(format!("the runner cannot use {name} in Redis: {why}"))
                    .into())
            }
            "unsupported" => {
                let index: usize = redis::from_redis_value(detail).map_err(RedisError::from)?;
                let message = format!("{} needs Redis 7.0 or later", variants[index]);
                Err(HostError::invalid(message).into())
            }
            "error" => Err(refusal(text(detail))),
            _ => Ok(detail),
        }
    }

    fn too_many(self) -> HostError {
        HostError::limit("the number of elements in reach", "max-elements", self.elements)
    }

    fn add(self, call: &mut Call, command: &Command) -> Result<(), HostError> {
        let words: Vec<_> = command.words().collect();
        call.arg((words.len(), words));
        match command.extent() {
            Extent::Known(elements) => self.check(elements).map(|()| call.arg(0))?,
            Extent::Ask(words) => call.arg((words.len(), words)),
        };
        Ok(())
    }
}

/// A key and the type that it must have. With "", any type will do and only access to the key is
/// checked.
type TypedKey<'a> = (&'a [u8], &'static str);

/// Redis has no rollback, so two precautions make a step all-or-nothing. Returns the keys whose
/// type is checked before any write, and the keys to back up because a later write can still fail.
fn keys_to_check_and_back_up(writes: &[Command]) -> (Vec<TypedKey<'_>>, BTreeSet<&[u8]>) {
    let mut typed = Vec::new();
    let mut last_type = HashMap::new();
    let mut last_risk = 0;
    for (index, write) in writes.iter().enumerate() {
        let mut risky = write.can_fail();
        for key in write.keys() {
            match (last_type.insert(key, write.key_type()), write.key_type()) {
                (None, wanted) => typed.push((key, wanted.unwrap_or_default())),
                (Some(earlier), Some(wanted)) => risky |= earlier != Some(wanted),
                (Some(_), None) => {}
            }
        }
        if risky {
            last_risk = index;
        }
    }
    (typed, writes[..last_risk].iter().flat_map(Command::keys).collect())
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        fn flatten(value: Value) -> Vec<Scalar> {
            match value {
                Value::Array(items) => items.into_iter().flat_map(flatten).collect(),
                value => vec![value.into()],
            }
        }
        match value {
            Value::Array(items) if matches!(items.first(), Some(Value::Array(_))) => {
                Self::Nested(items.into_iter().map(flatten).collect())
            }
            Value::Array(items) => Self::Many(items.into_iter().map(Scalar::from).collect()),
            value => Self::One(value.into()),
        }
    }
}

impl From<Value> for Scalar {
    fn from(value: Value) -> Self {
        match value {
            Value::Int(integer) => Self::Integer(integer),
            Value::BulkString(bytes) => Self::Bytes(bytes),
            Value::SimpleString(text) => Self::Bytes(text.into()),
            Value::Okay => Self::Bytes(b"OK".into()),
            _ => Self::Nil,
        }
    }
}
