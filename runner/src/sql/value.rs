use bytesize::ByteSize;

use crate::model::HostError;

/// A parameter or a cell. It mirrors `value` in `wit/handler.wit`.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Real(f64),
    Decimal(String),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    /// Widens through the shortest decimal form, so that 0.1 stays 0.1.
    pub(super) fn from_f32(value: f32) -> Self {
        Self::Real(value.to_string().parse().unwrap_or(value.into()))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.content_len()
    }

    /// The length in bytes of the value's text or data, and 0 for a value of fixed size.
    pub(super) fn content_len(&self) -> usize {
        match self {
            Self::Decimal(text) | Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Null | Self::Boolean(_) | Self::Integer(_) | Self::Real(_) => 0,
        }
    }

    /// Refuses a malformed decimal, which a server may turn into 0 with no more than a warning.
    pub(super) fn check(&self) -> Result<(), HostError> {
        let Self::Decimal(text) = self else { return Ok(()) };
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let digits = unsigned.replacen('.', "", 1);
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(());
        }
        Err(HostError::invalid(format!("{text:.80} is not a decimal such as -12.50")))
    }
}

/// What to keep of the rows that a statement returns.
#[derive(Clone, Copy, Debug)]
pub enum KeepRows {
    Nothing,
    UpTo { rows: usize, size: ByteSize },
}

impl KeepRows {
    /// For the host's own statements.
    pub(super) const FOR_HOST: Self = Self::UpTo { rows: 100_000, size: ByteSize::mib(256) };
}

/// What a statement returned and changed.
#[derive(Debug, Default)]
pub struct QueryResult {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    pub rows_affected: u64,
    pub last_insert_id: Option<u64>,
    size: usize,
}

impl QueryResult {
    /// Adds the row that `decode` returns, if rows are kept. Rows stream in, so a statement that
    /// returns too much is stopped before it is all in memory.
    pub(super) fn push<E: From<HostError>>(
        &mut self,
        keep: KeepRows,
        decode: impl FnOnce() -> Result<Vec<Value>, E>,
    ) -> Result<(), E> {
        let KeepRows::UpTo { rows, size } = keep else { return Ok(()) };
        if self.rows.len() >= rows {
            return Err(HostError::limit("the number of rows", "max-rows", rows).into());
        }
        let row = decode()?;
        self.size += row.iter().map(Value::size).sum::<usize>();
        if self.size as u64 > size.as_u64() {
            return Err(HostError::limit("the size of the rows", "max-reply", size).into());
        }
        self.rows.push(row);
        Ok(())
    }
}

/// A value as JSON, for display and scripts. Bytes are shown as an SQL hex literal.
impl From<&Value> for serde_json::Value {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Boolean(value) => (*value).into(),
            Value::Integer(value) => (*value).into(),
            Value::Real(value) => (*value).into(),
            Value::Decimal(text) | Value::Text(text) => text.as_str().into(),
            Value::Bytes(bytes) => format!("x'{}'", hex::encode(bytes)).into(),
        }
    }
}
