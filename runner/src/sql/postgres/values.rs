//! Values to and from PostgreSQL. The server does the parsing and printing, so every type that has
//! a text form works, and reads as `psql` would show it.

use bytes::{BufMut, BytesMut};
use postgres_protocol::IsNull;
use tokio_postgres::types::Type;

use crate::{
    model::{ErrorKind, HostError},
    sql::{SqlError, Value, error::Result},
};

const TEXT: i16 = 0;
pub(super) const BINARY: i16 = 1;

pub(super) struct Column {
    pub name: String,
    /// The column's type, or `unknown` if it is not a built-in one.
    pub kind: Type,
    pub format: i16,
}

/// The wire format for a type: text, except for `bytea`, which as text would need escapes.
pub(super) fn format(kind: &Type) -> i16 {
    if *kind == Type::BYTEA { BINARY } else { TEXT }
}

/// A parameter goes as text, for the server to parse as the type that it inferred.
pub(super) fn encode(value: &Value, inferred: &Type, out: &mut BytesMut) -> IsNull {
    let mut put = |text: &str| out.put_slice(text.as_bytes());
    match value {
        Value::Null => return IsNull::Yes,
        Value::Boolean(value) if takes_digits(inferred) => put(if *value { "1" } else { "0" }),
        Value::Boolean(value) => put(&value.to_string()),
        Value::Integer(value) => put(&value.to_string()),
        Value::Real(value) => put(&value.to_string().replace("inf", "Infinity")),
        Value::Decimal(digits) if is_integer(inferred) => put(whole(digits)),
        Value::Decimal(text) | Value::Text(text) => put(text),
        Value::Bytes(bytes) => out.put_slice(bytes),
    }
    IsNull::No
}

/// Refuses a number where a date is expected, unless it looks like 20270131. The server would read
/// the Unix time 1801010101 as the first day of the year 180101.
pub(super) fn check(params: &[Value], inferred: &[Type]) -> Result<(), HostError> {
    for (position, (param, inferred)) in (1..).zip(params.iter().zip(inferred)) {
        let is_date = matches!(*inferred, Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ);
        let number = match param {
            Value::Integer(value) if is_date => *value as f64,
            Value::Real(value) if is_date && value.is_finite() => *value,
            Value::Decimal(digits) if is_date => digits.parse().unwrap_or_default(),
            _ => continue,
        };
        if !(1e7..1e8).contains(&number) {
            return Err(HostError::invalid(format!(
                "parameter {position} is a number where a {inferred} is expected: \
                 for Unix seconds, write to_timestamp(?), and for days, ?::int"
            )));
        }
    }
    Ok(())
}

pub(super) fn is_integer(kind: &Type) -> bool {
    matches!(*kind, Type::INT2 | Type::INT4 | Type::INT8 | Type::OID)
}

/// Whether the type reads 1 and 0, but not `true` and `false`.
fn takes_digits(kind: &Type) -> bool {
    let others = [Type::NUMERIC, Type::FLOAT4, Type::FLOAT8, Type::MONEY, Type::BIT, Type::VARBIT];
    is_integer(kind) || others.contains(kind)
}

/// Drops a fraction that is all zeros. Any other stays, for the server to refuse.
pub(super) fn whole(digits: &str) -> &str {
    match digits.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => digits,
    }
}

pub(super) fn decode(columns: &[Column], cells: Vec<Option<&[u8]>>) -> Result<Vec<Value>> {
    let decode = |(column, cell): (&Column, Option<&[u8]>)| match cell {
        None => Ok(Value::Null),
        Some(_) if column.format != format(&column.kind) => {
            let message = format!("the column {:?} has changed its type", column.name);
            Err(SqlError::Conflict(HostError::new(ErrorKind::Transient, message)))
        }
        Some(bytes) if column.format == BINARY => Ok(Value::Bytes(bytes.into())),
        Some(bytes) => parse(&column.kind, bytes).map_err(|why| {
            let name = &column.name;
            SqlError::unreadable(name, why, &format!("convert_to({name}::text, 'UTF8')"))
        }),
    };
    columns.iter().zip(cells).map(decode).collect()
}

fn parse(kind: &Type, bytes: &[u8]) -> anyhow::Result<Value> {
    let text = str::from_utf8(bytes)?;
    Ok(match *kind {
        Type::BOOL => Value::Boolean(text == "t"),
        _ if is_integer(kind) => Value::Integer(text.parse()?),
        Type::FLOAT4 | Type::FLOAT8 => Value::Real(text.parse()?),
        // A numeric may also be NaN or infinite, and those are returned as text.
        Type::NUMERIC if text.ends_with(|last: char| last.is_ascii_digit()) => {
            Value::Decimal(text.into())
        }
        Type::VOID => Value::Null,
        _ => Value::Text(text.into()),
    })
}
