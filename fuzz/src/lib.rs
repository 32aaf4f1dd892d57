//! What must hold for any input to the runner's own parsers.
//!
//! Their sources are included by path, so that fuzzing builds neither wasmtime nor a driver.

#![allow(dead_code, unused_imports, reason = "the runner uses the rest of these modules")]

#[path = "../../runner/src/model/mod.rs"]
mod model;

#[path = "../../runner/src/sql"]
mod sql {
    mod forbidden;
    pub mod lexer;
    pub mod script;
    pub mod statement;
    mod value;

    pub use value::Value;
}

use bytes::Bytes;
use bytesize::ByteSize;

use crate::{
    model::{Body, Effect, Effects, KeySpace, Record, command::Command, effects::Limits},
    sql::{
        Value,
        lexer::{self, Dialect},
        statement::Statement,
    },
};

const PREFIX: &str = "t:";
const LIMITS: Limits = Limits {
    writes: 100,
    follow_ups: 100,
    staged: ByteSize::mib(1),
    payload: ByteSize::kib(1),
    result: ByteSize::kib(1),
};

fn keys() -> KeySpace {
    KeySpace::new(PREFIX, [])
}

/// Tokens lie in order within the text, and a statement that passes is exactly one.
pub fn sql(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let [escaping, plain] = [true, false].map(|backslashes| Dialect::MySql { backslashes });
    for dialect in [escaping, plain, Dialect::Postgres, Dialect::Sqlite] {
        let mut end = 0;
        for token in lexer::tokens(text, dialect).unwrap_or_default() {
            assert!(token.at >= end && text[token.at..].starts_with(token.text));
            end = token.end();
        }
        let script = sql::script::statements(text, dialect);
        assert!(script.iter().flatten().all(|statement| !statement.is_empty()));
        if let Ok(body) = Statement::trusted(text, dialect) {
            drop((body.targets(), body.targets_within(), body.sources()));
        }
        let Ok(statement) = Statement::checked(text, dialect) else { continue };
        assert_eq!(script.unwrap().len(), 1);
        if let Dialect::MySql { .. } = dialect {
            let booleans = vec![Value::Boolean(true); statement.parameters];
            let filled = statement.with_boolean_literals(&booleans);
            let tokens = lexer::tokens(&filled, dialect).unwrap();
            assert_eq!(tokens.len(), lexer::tokens(text, dialect).unwrap().len());
            assert!(!tokens.iter().any(|token| token.is("?")));
        }
    }
}

/// A command that passes names only the tenant's keys. A write reads back from a receipt, and its
/// sample is a write of the same variant.
pub fn command(input: &[u8]) {
    let mut words = input.split(|&byte| byte == b' ');
    let name = String::from_utf8_lossy(words.next().unwrap_or_default());
    let args = Vec::from_iter(words.map(Vec::from));
    let write = Command::write(&name, args.clone(), &keys());
    for command in [&Command::read(&name, args, &keys()), &write].into_iter().flatten() {
        assert!(command.keys().count() > 0);
        assert!(command.keys().all(|key| key.starts_with(PREFIX.as_bytes())));
        command.extent();
    }
    let Ok(write) = write else { return };
    let sample = write.variant().sample("key");
    let args = sample[1..].iter().map(|&word| word.into()).collect();
    assert_eq!(Command::write(sample[0], args, &keys()).unwrap().variant(), write.variant());

    let mut staged = Effects::default();
    staged.stage(&Effect::Write(write), &LIMITS).unwrap();
    assert_eq!(Effects::decode(staged.encode().into(), &keys(), &LIMITS), Ok(staged));
}

/// A record is read or refused, and a body that is read is written back the same.
pub fn record(input: &[u8]) {
    let Ok(record) = Record::decode(Bytes::copy_from_slice(input)) else { return };
    assert_eq!(record.id.to_string().parse().ok(), Some(record.id));
    if let Ok(body) = Body::decode(record.body.clone()) {
        assert_eq!(body.encode(), record.body);
    }
}

/// A tenant can forge its receipts. What is read from one, with any refused rest, reads back the same.
pub fn effects(input: &[u8]) {
    if let Ok(effects) = Effects::decode(Bytes::copy_from_slice(input), &keys(), &LIMITS) {
        let refused = effects.refusal().map_or(&[][..], |refusal| &refusal.rest);
        let stored = [&effects.encode(), refused].concat();
        assert_eq!(Effects::decode(stored.into(), &keys(), &LIMITS), Ok(effects));
    }
}
