/// Why a host import refused a handler's call. It mirrors `error` in `wit/handler.wit`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct HostError {
    pub kind: ErrorKind,
    /// The server's most specific code, such as MySQL's `1062`.
    pub code: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Denied,
    Invalid,
    Constraint,
    Limit,
    Transient,
    Other,
}

impl HostError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, code: None, message: message.into() }
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// A limit was passed. `setting` is the key in `duly.toml` that raises it.
    pub fn limit(what: &str, setting: &str, value: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Limit, format!("{what} is over the tenant's `{setting}` of {value}"))
    }

    pub fn with_code(self, code: impl Into<String>) -> Self {
        Self { code: Some(code.into()), ..self }
    }
}
