use serde::{Deserialize, Serialize};

/// A place that an application already writes to, from which jobs are taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", try_from = "Table")]
pub enum Source {
    /// The member is the payload and the score is the due time.
    SortedSet { key: String, unit: Unit },
    /// `push` is the end that producers push to.
    List { key: String, push: End },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    #[serde(rename = "s")]
    Seconds,
    #[serde(rename = "ms")]
    Milliseconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Left,
    Right,
}

impl Source {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::SortedSet { .. } => "sorted-set",
            Self::List { .. } => "list",
        }
    }

    /// What the application writes to, as the manifest names it.
    pub fn place(&self) -> &str {
        match self {
            Self::SortedSet { key, .. } | Self::List { key, .. } => key,
        }
    }
}

/// A `[[sources]]` table with the keys of every kind. A tagged enum would be read through a buffer
/// that forgets which line each key was on.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Table {
    kind: Kind,
    key: Option<String>,
    unit: Option<Unit>,
    push: Option<End>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    SortedSet,
    List,
}

impl TryFrom<Table> for Source {
    type Error = String;

    fn try_from(mut table: Table) -> Result<Self, String> {
        let source = match table.kind {
            Kind::SortedSet => Self::SortedSet {
                key: required(&mut table.key, "key")?,
                unit: table.unit.take().unwrap_or(Unit::Seconds),
            },
            Kind::List => Self::List {
                key: required(&mut table.key, "key")?,
                push: table.push.take().ok_or(
                    "a list source needs `push`: \"right\" if producers RPUSH, \"left\" if they LPUSH",
                )?,
            },
        };
        let unused = [("unit", table.unit.is_some()), ("push", table.push.is_some())];
        match unused.into_iter().find(|&(_, given)| given) {
            Some((name, _)) => Err(format!("a {} source takes no `{name}`", source.kind())),
            None => Ok(source),
        }
    }
}

fn required(field: &mut Option<String>, name: &str) -> Result<String, String> {
    let value = field.take().filter(|value| (1..=1024).contains(&value.len()));
    value.ok_or_else(|| format!("this source needs a `{name}` of 1 to 1024 bytes"))
}
