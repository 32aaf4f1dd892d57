//! Values to and from PostgreSQL. The server does the parsing and printing, so every type that has
//! a text form works, and reads as `psql` would show it.

use std::error::Error;

use bytes::{BufMut, BytesMut};
use tokio_postgres::{
    Client, Column, Row,
    types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked},
};

use super::classify;
use crate::{
    model::ImportError,
    sql::{SqlError, Value, error::Result},
};

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Cells that the server prints in one round trip. A statement has at most 1,664 columns.
const CELLS_AT_ONCE: usize = 1000;

/// A parameter goes as text, for the server to parse as the type that it inferred.
impl ToSql for Value {
    fn to_sql(&self, inferred: &Type, out: &mut BytesMut) -> Fallible<IsNull> {
        let inferred = base(inferred);
        let mut put = |text: &str| out.put_slice(text.as_bytes());
        match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Boolean(value) if takes_digits(inferred) => put(if *value { "1" } else { "0" }),
            Self::Boolean(value) => put(&value.to_string()),
            Self::Integer(value) => put(&value.to_string()),
            Self::Real(value) => put(&value.to_string().replace("inf", "Infinity")),
            Self::Decimal(digits) if is_integer(inferred) => put(whole(digits)),
            Self::Decimal(text) | Self::Text(text) => put(text),
            Self::Bytes(bytes) => out.put_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn encode_format(&self, inferred: &Type) -> Format {
        // As text, its backslashes would be escapes.
        if *base(inferred) == Type::BYTEA { Format::Binary } else { Format::Text }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// Refuses a number where a date is expected, unless it is one such as 20270131. The server would
/// read the Unix time 1801010101 as the first day of the year 180101.
pub(super) fn check(params: &[Value], inferred: &[Type]) -> Result<(), ImportError> {
    for (position, (param, inferred)) in (1..).zip(params.iter().zip(inferred)) {
        let is_date = matches!(*base(inferred), Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ);
        let number = match param {
            Value::Integer(value) if is_date => *value as f64,
            Value::Real(value) if is_date && value.is_finite() => *value,
            Value::Decimal(digits) if is_date => digits.parse().unwrap_or_default(),
            _ => continue,
        };
        if !(1e7..1e8).contains(&number) {
            return Err(ImportError::invalid(format!(
                "parameter {position} is a number where a {inferred} is expected: \
                 for Unix seconds, write to_timestamp(?), and for days, ?::int"
            )));
        }
    }
    Ok(())
}

/// The type under any domains.
fn base(kind: &Type) -> &Type {
    if let Kind::Domain(under) = kind.kind() { base(under) } else { kind }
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

/// A cell as the server sent it.
#[derive(Debug)]
struct Binary<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Binary<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Fallible<Self> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Binary<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Fallible<IsNull> {
        out.put_slice(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// Cells of any but the simplest types stay bytes, until [`render`].
pub(super) fn decode(row: &Row) -> Result<Vec<Value>> {
    let decode = |(index, column): (usize, &Column)| match row
        .try_get::<_, Option<Binary>>(index)
        .map_err(classify)?
    {
        Some(Binary(bytes)) => cell(column.type_(), bytes).map_err(|why| unreadable(column, why)),
        None => Ok(Value::Null),
    };
    row.columns().iter().enumerate().map(decode).collect()
}

fn cell(kind: &Type, bytes: &[u8]) -> Fallible<Value> {
    Ok(match *kind {
        Type::BOOL => Value::Boolean(bool::from_sql(kind, bytes)?),
        Type::INT2 => Value::Integer(i16::from_sql(kind, bytes)?.into()),
        Type::INT4 => Value::Integer(i32::from_sql(kind, bytes)?.into()),
        Type::INT8 => Value::Integer(i64::from_sql(kind, bytes)?),
        Type::OID => Value::Integer(u32::from_sql(kind, bytes)?.into()),
        Type::FLOAT4 => Value::from_f32(f32::from_sql(kind, bytes)?),
        Type::FLOAT8 => Value::Real(f64::from_sql(kind, bytes)?),
        Type::VOID => Value::Null,
        Type::RECORD | Type::RECORD_ARRAY => return Err("it is a row without a type".into()),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => {
            Value::Text(String::from_sql(kind, bytes)?)
        }
        _ => Value::Bytes(bytes.to_vec()),
    })
}

/// Sends the cells that are still in binary form back to the server, to be printed.
pub(super) async fn render(
    client: &Client,
    columns: &[Column],
    rows: &mut [Vec<Value>],
) -> Result<()> {
    let mut cells: Vec<(&Column, &mut Value)> = rows
        .iter_mut()
        .flat_map(|row| columns.iter().zip(row))
        .filter(|(column, cell)| matches!(cell, Value::Bytes(_)) && *column.type_() != Type::BYTEA)
        .collect();
    for chunk in cells.chunks_mut(CELLS_AT_ONCE) {
        let list: Vec<_> = (1..=chunk.len()).map(|n| format!("pg_catalog.concat(${n})")).collect();
        let binaries: Vec<_> = chunk
            .iter()
            .filter_map(|(column, cell)| match cell {
                Value::Bytes(bytes) => Some((Binary(bytes), column.type_().clone())),
                _ => None,
            })
            .collect();
        let params: Vec<_> = binaries
            .iter()
            .map(|(cell, kind)| (cell as &(dyn ToSql + Sync), kind.clone()))
            .collect();
        let printed = client.query_typed_one(&format!("SELECT {}", list.join(", ")), &params).await;
        let printed = printed.map_err(|error| blame(error, chunk))?;
        for (index, (column, cell)) in chunk.iter_mut().enumerate() {
            let text: String = printed.try_get(index).map_err(classify)?;
            let is_number = text.ends_with(|last: char| last.is_ascii_digit());
            let is_decimal = *column.type_() == Type::NUMERIC && is_number;
            **cell = if is_decimal { Value::Decimal(text) } else { Value::Text(text) };
        }
    }
    Ok(())
}

/// Finds the column whose cell the server could not take back: its error names the parameter.
fn blame(error: tokio_postgres::Error, chunk: &[(&Column, &mut Value)]) -> SqlError {
    let place = error.as_db_error().and_then(|error| error.where_()?.rsplit_once('$'));
    let number = place.and_then(|(_, rest)| rest.split(' ').next()?.parse::<usize>().ok());
    match (number.and_then(|number| chunk.get(number.checked_sub(1)?)), classify(error)) {
        (Some((column, _)), SqlError::Refused(why)) => unreadable(column, why),
        (_, error) => error,
    }
}

fn unreadable(column: &Column, why: impl std::fmt::Display) -> SqlError {
    SqlError::unreadable(column.name(), why, &format!("{}::text", column.name()))
}
