//! Values in MySQL's binary protocol.

use sqlx::{
    Arguments, Column, Encode, MySql, Row, Type, TypeInfo, ValueRef,
    encode::IsNull,
    error::BoxDynError,
    mysql::{MySqlArguments, MySqlColumn, MySqlRow, MySqlTypeInfo},
};

use crate::{
    model::HostError,
    sql::{SqlError, Value, error::Result},
};

/// The most digits in a DECIMAL. The server would round a longer one, or clip it to nines.
const MAX_DIGITS: usize = 65;

/// Booleans are left out, because they are written into the statement's text.
pub(super) fn encode(params: &[Value], decimal: &MySqlTypeInfo) -> Result<MySqlArguments> {
    let mut arguments = MySqlArguments::default();
    for param in params {
        let added = match param {
            Value::Null => arguments.add(None::<&str>),
            Value::Boolean(_) => continue,
            Value::Integer(value) => arguments.add(value),
            Value::Real(value) if !value.is_finite() => Err(format!("MySQL has no {value}").into()),
            Value::Real(value) => arguments.add(value),
            Value::Decimal(digits) if digits.matches(char::is_numeric).count() > MAX_DIGITS => {
                Err(format!("MySQL has no decimal of over {MAX_DIGITS} digits").into())
            }
            Value::Decimal(digits) => match digits.parse::<u64>() {
                Ok(unsigned) if i64::try_from(unsigned).is_err() => arguments.add(unsigned),
                _ => arguments.add(Decimal(digits, decimal)),
            },
            Value::Text(text) => arguments.add(text.as_str()),
            Value::Bytes(bytes) => arguments.add(bytes.as_slice()),
        };
        added.map_err(|error| HostError::invalid(error.to_string()))?;
    }
    Ok(arguments)
}

/// The most bytes that a parameter takes in a packet, with its type and its length.
pub(super) fn size(param: &Value) -> usize {
    12 + param.content_len()
}

struct Decimal<'a>(&'a str, &'a MySqlTypeInfo);

impl Type<MySql> for Decimal<'_> {
    fn type_info() -> MySqlTypeInfo {
        <str as Type<MySql>>::type_info()
    }
}

impl Encode<'_, MySql> for Decimal<'_> {
    fn encode_by_ref(&self, buffer: &mut Vec<u8>) -> Result<IsNull, BoxDynError> {
        <&str as Encode<MySql>>::encode_by_ref(&self.0, buffer)
    }

    fn produces(&self) -> Option<MySqlTypeInfo> {
        Some(self.1.clone())
    }
}

pub(super) fn decode(row: &MySqlRow, mariadb: bool) -> Result<Vec<Value>> {
    let decode = |column: &MySqlColumn| {
        let name = column.name();
        if mariadb && column.type_info().name() == "BIT" && column.origin().table_column().is_none()
        {
            let why = "MariaDB sends a computed BIT as digits or as bits, and does not say which";
            return Err(SqlError::unreadable(name, why, &format!("{name} + 0")));
        }
        cell(row, column)
            .map_err(|why| SqlError::unreadable(name, why, &format!("CAST({name} AS BINARY)")))
    };
    row.columns().iter().map(decode).collect()
}

fn cell(row: &MySqlRow, column: &MySqlColumn) -> sqlx::Result<Value> {
    let (index, kind) = (column.ordinal(), column.type_info());
    let unsigned = |value: u64| {
        i64::try_from(value).map_or_else(|_| Value::Decimal(value.to_string()), Value::Integer)
    };
    // sqlx reports a zero date as NULL, but only a real NULL has no bytes.
    let bytes = row.try_get_unchecked::<&[u8], _>(index);
    if bytes.is_err() && row.try_get_raw(index)?.is_null() {
        return Ok(Value::Null);
    }
    Ok(match kind.name() {
        // TINYINT(1) is named BOOLEAN whatever it holds, signed or not.
        "BOOLEAN" if <u8 as Type<MySql>>::compatible(kind) => {
            unsigned(row.try_get_unchecked(index)?)
        }
        "BOOLEAN" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "BIGINT" => {
            Value::Integer(row.try_get_unchecked(index)?)
        }
        name if name.ends_with(" UNSIGNED") => unsigned(row.try_get_unchecked(index)?),
        "YEAR" | "BIT" => unsigned(row.try_get_unchecked(index)?),
        "FLOAT" => Value::from_f32(row.try_get_unchecked(index)?),
        "DOUBLE" => Value::Real(row.try_get_unchecked(index)?),
        "DECIMAL" => Value::Decimal(row.try_get_unchecked(index)?),
        "DATE" => Value::Text(date(&fields(bytes?))),
        "DATETIME" | "TIMESTAMP" => Value::Text(datetime(&fields(bytes?))),
        "TIME" => Value::Text(time(&fields(bytes?))),
        "JSON" | "ENUM" | "SET" => Value::Text(row.try_get_unchecked(index)?),
        // Only the collation tells text from bytes: `_bin` text is named VARBINARY too.
        _ if <str as Type<MySql>>::compatible(kind) => Value::Text(row.try_get_unchecked(index)?),
        _ => Value::Bytes(bytes?.to_vec()),
    })
}

/// A date or time is a length byte and then its fields, without the trailing ones that are zero.
fn fields(bytes: &[u8]) -> [u8; 12] {
    std::array::from_fn(|index| bytes.get(index + 1).copied().unwrap_or(0))
}

fn date(&[low, high, month, day, ..]: &[u8; 12]) -> String {
    format!("{:04}-{month:02}-{day:02}", u16::from_le_bytes([low, high]))
}

fn datetime(fields: &[u8; 12]) -> String {
    let &[_, _, _, _, hour, minute, second, a, b, c, d, _] = fields;
    format!("{} {}", date(fields), clock(hour.into(), minute, second, [a, b, c, d]))
}

fn time(&[negative, w, x, y, z, hour, minute, second, a, b, c, d]: &[u8; 12]) -> String {
    let hours = u64::from(u32::from_le_bytes([w, x, y, z])) * 24 + u64::from(hour);
    let sign = if negative == 0 { "" } else { "-" };
    format!("{sign}{}", clock(hours, minute, second, [a, b, c, d]))
}

fn clock(hours: u64, minute: u8, second: u8, micros: [u8; 4]) -> String {
    match u32::from_le_bytes(micros) {
        0 => format!("{hours:02}:{minute:02}:{second:02}"),
        micros => format!("{hours:02}:{minute:02}:{second:02}.{micros:06}"),
    }
}

/// One of the host's own statements, with each `?` replaced by its value. Text and bytes are written
/// in hex, which needs no escaping. `None` for any other kind of value.
pub(super) fn with_literals(sql: &str, params: &[Value]) -> Option<String> {
    let mut parts = sql.split('?');
    let mut text = parts.next()?.to_owned();
    for (param, part) in params.iter().zip(parts) {
        text += &match param {
            Value::Integer(integer) => integer.to_string(),
            Value::Text(string) => format!("x'{}'", hex::encode(string)),
            Value::Bytes(bytes) => format!("x'{}'", hex::encode(bytes)),
            _ => return None,
        };
        text += part;
    }
    Some(text)
}
