use std::{fmt, str::FromStr};

use super::Value;

/// An exact decimal number, as for money. It never passes through a float.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal(String);

impl FromStr for Decimal {
    type Err = String;

    /// Normalises the digits, so that equal numbers compare equal: `1.50` and `+01.5` become `1.5`.
    fn from_str(text: &str) -> Result<Self, String> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!("{text:?} is not a decimal such as 12.50"));
        }
        let sign =
            if text.starts_with('-') && digits.contains(|digit| digit != '0') { "-" } else { "" };
        let number = format!(
            "{sign}{:0>1}.{}",
            whole.trim_start_matches('0'),
            fraction.trim_end_matches('0')
        );
        Ok(Self(number.trim_end_matches('.').into()))
    }
}

impl<'de> serde::Deserialize<'de> for Decimal {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        crate::loose::deserialize(input)
    }
}

impl Decimal {
    /// The amount in hundredths, or `None` if it has more than two decimal places or overflows.
    pub fn cents(&self) -> Option<i64> {
        let (whole, fraction) = self.0.split_once('.').unwrap_or((&self.0, ""));
        format!("{whole}{fraction:0<2}").parse().ok().filter(|_| fraction.len() <= 2)
    }

    pub fn from_cents(cents: i64) -> Self {
        let (sign, size) = (if cents < 0 { "-" } else { "" }, cents.unsigned_abs());
        format!("{sign}{}.{:02}", size / 100, size % 100).parse().expect("these are digits")
    }
}

/// A precision, as in `{:.2}`, adds zeros and never rounds.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, fraction) = self.0.split_once('.').unwrap_or((&self.0, ""));
        match f.precision() {
            Some(places @ 1..) => write!(f, "{whole}.{fraction:0<places$}"),
            _ => f.write_str(&self.0),
        }
    }
}

pub trait ToValue {
    fn to_value(&self) -> Value;
}

pub trait FromValue: Sized {
    /// Returns `None` if the value cannot be converted to this type without loss.
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! to_value {
    ($($type:ty => |$it:ident| $value:expr),+ $(,)?) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value {
                let $it = self;
                $value
            }
        }
    )+};
}

to_value! {
    Value => |it| it.clone(),
    bool => |it| Value::Boolean(*it),
    f64 => |it| Value::Real(*it),
    Decimal => |it| Value::Decimal(it.0.clone()),
    str => |it| Value::Text(it.into()),
    String => |it| Value::Text(it.clone()),
    [u8] => |it| Value::Bytes(it.into()),
    Vec<u8> => |it| Value::Bytes(it.clone()),
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value {
        T::to_value(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value {
                i128::from(*self).try_into().map_or_else(|_| Value::Decimal(self.to_string()), Value::Integer)
            }
        }

        impl FromValue for $type {
            fn from_value(value: &Value) -> Option<Self> {
                match value {
                    // Cast directly, because printing a large float rounds its last digits.
                    Value::Real(real) if real.fract() == 0.0 => (*real as i128).try_into().ok(),
                    _ => Decimal::from_value(value)?.0.parse().ok(),
                }
            }
        }
    )+};
}

integers!(i16, i32, i64, u16, u32, u64);

impl FromValue for Decimal {
    fn from_value(value: &Value) -> Option<Self> {
        String::from_value(value)?.parse().ok()
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Text(text) | Value::Decimal(text) => Some(text.clone()),
            Value::Integer(integer) => Some(integer.to_string()),
            Value::Real(real) => Some(real.to_string()),
            Value::Bytes(bytes) => String::from_utf8(bytes.clone()).ok(),
            Value::Null | Value::Boolean(_) => None,
        }
    }
}

/// A fraction converts to the nearest float. An integer that a float would round is refused.
impl FromValue for f64 {
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Real(real) = value {
            return Some(*real);
        }
        let text = String::from_value(value)?;
        let float: f64 = text.parse().ok()?;
        text.parse::<i128>().ok().is_none_or(|whole| float as i128 == whole).then_some(float)
    }
}

impl FromValue for bool {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Boolean(value) => Some(*value),
            Value::Integer(value) => Some(*value != 0),
            _ => None,
        }
    }
}

impl FromValue for Vec<u8> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Bytes(bytes) => Some(bytes.clone()),
            Value::Text(text) => Some(text.clone().into()),
            _ => None,
        }
    }
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Option<Self> {
        Some(value.clone())
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}
