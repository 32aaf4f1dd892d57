//! A handler's Redis command, checked against the allow-list and bound to its tenant's keys.

mod syntax;
mod table;
mod variant;

use std::{collections::HashMap, sync::LazyLock};

pub use self::variant::Variant;
use super::{HostError, KeySpace};

/// The most arguments of a handler's command. It is well below the 7,999 that Lua can pass.
const MAX_ARGS: usize = 4096;

/// One command of the allow-list in `table.rs`.
#[derive(Debug, PartialEq)]
struct Spec {
    name: &'static str,
    access: Access,
    on: Type,
    reach: Reach,
    syntax: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Access {
    Read,
    /// A write that cannot fail on a key of the right type.
    Write,
    /// A write that can also fail because of the key's value, as `INCR` does on a non-number.
    Edit,
}

/// The type that a command's keys must have, if they exist.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Type {
    Any,
    Text,
    Hash,
    List,
    Set,
    ZSet,
    Stream,
}

/// How many of a collection's elements a command visits.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reach {
    /// No more than its arguments say.
    Fixed,
    /// Those between two indexes.
    Indexes,
    /// Those between two scores.
    Scores,
    Whole,
}

/// How to learn the number of elements that a command would visit, before running it.
#[derive(Debug, PartialEq)]
pub enum Extent {
    Known(u64),
    /// The reply to this constant-time command.
    Ask(Vec<Vec<u8>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    spec: &'static Spec,
    /// With the tenant's prefix on every key.
    args: Vec<Vec<u8>>,
    shape: syntax::Shape,
}

impl Command {
    pub fn read(name: &str, args: Vec<Vec<u8>>, keys: &KeySpace) -> Result<Self, HostError> {
        Self::parse(name, args, false)?.check_values()?.within(keys)
    }

    pub fn write(name: &str, args: Vec<Vec<u8>>, keys: &KeySpace) -> Result<Self, HostError> {
        Self::parse(name, args, true)?.check_values()?.within(keys)
    }

    /// Parses a write from storage, whose keys already have their prefix. Its job has committed, so
    /// values that Redis will refuse are let through: the job then blocks at this write, and loses
    /// no other.
    pub fn stored(name: &str, args: Vec<Vec<u8>>, keys: &KeySpace) -> Result<Self, HostError> {
        let command = Self::parse(name, args, true)?;
        command.keys().try_for_each(|key| keys.check(key))?;
        Ok(command)
    }

    fn parse(name: &str, args: Vec<Vec<u8>>, write: bool) -> Result<Self, HostError> {
        static BY_NAME: LazyLock<HashMap<&str, &Spec>> =
            LazyLock::new(|| table::COMMANDS.iter().map(|spec| (spec.name, spec)).collect());
        let name: String = name.chars().take(32).map(|c| c.to_ascii_uppercase()).collect();
        // UNLINK is DEL that frees a large value in the background.
        let known = BY_NAME.get(if name == "DEL" { "UNLINK" } else { &name });
        let spec = *known.ok_or_else(|| {
            HostError::denied(format!("{name:?} is not among the Redis commands for handlers"))
        })?;
        if write == (spec.access == Access::Read) {
            let kind = if write { "read" } else { "write" };
            return Err(HostError::invalid(format!("{name} is a {kind}: use redis.{kind}")));
        }
        if args.len() > MAX_ARGS {
            return Err(HostError::invalid(format!("{name} has over {MAX_ARGS} arguments")));
        }
        let shape = syntax::check(spec.syntax, &args).map_err(|why| {
            HostError::invalid(format!("{name}: {why} (it takes {})", spec.syntax))
        })?;
        Ok(Self { spec, args, shape })
    }

    fn check_values(self) -> Result<Self, HostError> {
        match &self.shape.objection {
            Some(why) => Err(HostError::invalid(format!("{}: {why}", self.name()))),
            None => Ok(self),
        }
    }

    fn within(mut self, keys: &KeySpace) -> Result<Self, HostError> {
        for &index in &self.shape.keys {
            self.args[index] = keys.resolve(&self.args[index])?;
        }
        Ok(self)
    }

    pub fn name(&self) -> &'static str {
        self.spec.name
    }

    /// The name, then the arguments.
    pub fn words(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.spec.name.as_bytes()).chain(self.args.iter().map(Vec::as_slice))
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.shape.keys.iter().map(|&index| self.args[index].as_slice())
    }

    /// What `TYPE` must say of each key that exists, or `None` if any type will do.
    pub fn key_type(&self) -> Option<&'static str> {
        match self.spec.on {
            Type::Any => None,
            Type::Text => Some("string"),
            Type::Hash => Some("hash"),
            Type::List => Some("list"),
            Type::Set => Some("set"),
            Type::ZSet => Some("zset"),
            Type::Stream => Some("stream"),
        }
    }

    /// Whether Redis can refuse this write although its keys have the right type.
    pub fn can_fail(&self) -> bool {
        self.spec.access == Access::Edit || !self.shape.options.is_empty()
    }

    pub fn extent(&self) -> Extent {
        if let Some(count) = self.shape.count.filter(|_| !self.shape.is_unlimited) {
            return Extent::Known(count);
        }
        let has = |option| self.shape.options.contains(&option);
        let ask = |name: &str, args: &[usize]| {
            let args = args.iter().map(|&index| self.args[index].clone());
            Extent::Ask(std::iter::once(name.into()).chain(args).collect())
        };
        let ordered =
            if has("REV") || self.name().starts_with("ZREV") { [0, 2, 1] } else { [0, 1, 2] };
        match self.spec.reach {
            Reach::Fixed => Extent::Known(0),
            Reach::Scores => ask("ZCOUNT", &ordered),
            Reach::Indexes if has("BYSCORE") => ask("ZCOUNT", &ordered),
            Reach::Indexes if has("BYLEX") => ask("ZLEXCOUNT", &ordered),
            Reach::Indexes if let Some(span) = self.index_span() => Extent::Known(span),
            Reach::Indexes | Reach::Whole => ask(self.size_command(), &[0]),
        }
    }

    /// The distance between two indexes that count from the same end.
    fn index_span(&self) -> Option<u64> {
        let (first, last) = (syntax::integer(&self.args[1])?, syntax::integer(&self.args[2])?);
        let span = first.abs_diff(last).saturating_add(1);
        // A huge span is a way to say "all", so the collection's own size is the better bound.
        ((first < 0) == (last < 0) && span <= MAX_ARGS as u64).then_some(span)
    }

    fn size_command(&self) -> &'static str {
        match self.spec.on {
            Type::Hash => "HLEN",
            Type::List => "LLEN",
            Type::Set => "SCARD",
            Type::ZSet => "ZCARD",
            Type::Stream => "XLEN",
            Type::Any | Type::Text => "EXISTS",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ErrorKind;

    fn command(line: &str, write: bool) -> Result<Command, HostError> {
        let (name, args) = line.split_once(' ').unwrap_or((line, ""));
        let args = args.split_whitespace().map(Vec::from).collect();
        Command::parse(name, args, write)?.check_values()?.within(&KeySpace::new("t:", []))
    }

    fn line<'a>(words: impl Iterator<Item = &'a [u8]>) -> String {
        words.map(String::from_utf8_lossy).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_key_gets_the_prefix_and_nothing_else_does() {
        for (given, sent) in [
            ("mset a 1 b 2", "MSET t:a 1 t:b 2"),
            ("DEL a b", "UNLINK t:a t:b"),
            ("LMOVE a b left RIGHT", "LMOVE t:a t:b left RIGHT"),
            ("SET a NX px 5 NX", "SET t:a NX px 5 NX"),
            ("ZADD z CH XX -inf m 2.5 n", "ZADD t:z CH XX -inf m 2.5 n"),
            ("XADD s MAXLEN ~ 10 * f v", "XADD t:s MAXLEN ~ 10 * f v"),
        ] {
            assert_eq!(line(command(given, true).unwrap().words()), sent);
        }
    }

    #[test]
    fn every_command_in_the_table_names_a_key_first() {
        for spec in table::COMMANDS {
            assert!(spec.syntax.starts_with("key"), "{}", spec.name);
            for count in 0..8 {
                let shape = syntax::check(spec.syntax, &vec![b"1".to_vec(); count]);
                assert!(shape.is_err() || shape.unwrap().keys[0] == 0, "{}", spec.name);
            }
        }
    }

    #[test]
    fn commands_outside_the_table_are_denied() {
        for line in ["KEYS *", "FLUSHALL", "EVAL x 0", "BLPOP a 0", "SORT a BY b", "SELECT 1"] {
            assert_eq!(command(line, true).unwrap_err().kind, ErrorKind::Denied, "{line}");
        }
    }

    #[test]
    fn mistakes_are_caught_before_they_are_staged() {
        for line in [
            "GET a",
            "SET a",
            "SET a b PX 0",
            "SET a b NX XX",
            "INCRBY a 1.5",
            "INCRBY a +1",
            "HSET h f",
            "ZADD z NX GT 1 m",
            "ZADD z INCR 1 m 2 n",
            "XTRIM s",
            "XADD s f v g",
            "XADD s MAXLEN x * f v",
            "ZADD z nan m",
            "ZADD z 1e999 m",
            "PEXPIRE a 9223372036854775807",
        ] {
            assert_eq!(command(line, true).unwrap_err().kind, ErrorKind::Invalid, "{line}");
        }
        assert!(command("SET a b", false).unwrap_err().message.contains("redis.write"));
    }

    #[test]
    fn a_write_that_no_key_can_take_is_refused_unless_its_job_has_committed() {
        for line in [
            "XADD s 0-0 f v",
            "XADD s 1-2-* f v",
            "DECRBY a -9223372036854775808",
            "ZADD z 1e-999 m",
        ] {
            assert_eq!(command(line, true).unwrap_err().kind, ErrorKind::Invalid, "{line}");
            let (name, args) = line.split_once(' ').unwrap();
            let args = args.split(' ').map(Vec::from).collect();
            assert!(Command::stored(name, args, &KeySpace::new("", [])).is_ok(), "{line}");
        }
    }

    #[test]
    fn a_sample_keeps_the_options_and_drops_the_values() {
        for (given, sample) in [
            ("SET a secret px 5000 GET NX", "SET k 1 NX GET PX 1"),
            ("MSET a b c d", "MSET k 1"),
            ("XADD s MAXLEN ~ 10 7-* f v", "XADD k MAXLEN = 1 1-* 1 1"),
        ] {
            assert_eq!(command(given, true).unwrap().variant().sample("k").join(" "), sample);
        }
    }

    #[test]
    fn the_extent_is_known_or_cheap_to_ask_for() {
        for (given, extent) in [
            ("LRANGE l 0 9", "10"),
            ("LRANGE l -5 -1", "5"),
            ("LRANGE l 0 -1", "LLEN t:l"),
            ("HGETALL h", "HLEN t:h"),
            ("ZRANGEBYSCORE z 1 2 LIMIT 10 5", "15"),
            ("ZRANGEBYSCORE z 1 2 LIMIT 0 -1", "ZCOUNT t:z 1 2"),
            ("SRANDMEMBER s -7", "7"),
            ("ZREVRANGEBYSCORE z 9 (1", "ZCOUNT t:z (1 9"),
            ("ZRANGE z 1 5 BYSCORE", "ZCOUNT t:z 1 5"),
        ] {
            let found = match command(given, false).unwrap().extent() {
                Extent::Known(count) => count.to_string(),
                Extent::Ask(words) => line(words.iter().map(Vec::as_slice)),
            };
            assert_eq!(found, extent, "{given}");
        }
    }
}
