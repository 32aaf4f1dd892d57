use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Schedule;

/// The most `*` in an expiry pattern. On old Redis versions, each one makes matching slower.
const MAX_STARS: usize = 4;

/// A place that an application already writes to, from which jobs are taken.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", try_from = "Fields")]
pub enum Source {
    /// The member is the payload and the score is the due time.
    SortedSet {
        key: String,
        unit: Unit,
    },
    /// `push` is the end that producers push to.
    List {
        key: String,
        push: End,
    },
    Table(TableSource),
    Expiry(ExpirySource),
    Cron(CronSource),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Unit {
    #[serde(rename = "s")]
    Seconds,
    #[serde(rename = "ms")]
    Milliseconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Left,
    Right,
}

/// A table whose rows become jobs. The names are validated as plain identifiers, so they are safe
/// between any engine's quotes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct TableSource {
    pub table: String,
    pub id_column: String,
    pub payload_column: String,
    pub due_column: Option<String>,
}

/// Makes a job when a Redis key that matches `pattern` expires.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct ExpirySource {
    pub pattern: String,
    pub strip_prefix: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct CronSource {
    pub schedule: String,
    pub time_zone: String,
    pub payload: String,
}

impl Source {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::SortedSet { .. } => "sorted-set",
            Self::List { .. } => "list",
            Self::Table(_) => "table",
            Self::Expiry(_) => "expiry",
            Self::Cron(_) => "cron",
        }
    }

    /// The source's key, table, pattern or schedule.
    pub fn place(&self) -> &str {
        match self {
            Self::SortedSet { key, .. } | Self::List { key, .. } => key,
            Self::Table(source) => &source.table,
            Self::Expiry(source) => &source.pattern,
            Self::Cron(source) => &source.schedule,
        }
    }

    /// The Redis key or pattern that the source reads, inside the tenant's prefix.
    pub fn key(&self) -> Option<&str> {
        (!matches!(self, Self::Table(_) | Self::Cron(_))).then(|| self.place())
    }

    /// Whether both sources drain the same key or table, so that each item reaches only one of them.
    pub fn competes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::SortedSet { key, .. } | Self::List { key, .. },
                Self::SortedSet { key: other, .. } | Self::List { key: other, .. },
            ) => key == other,
            // A table may be named with or without its schema, and on some servers in any case.
            (Self::Table(one), Self::Table(other)) => {
                let mut parts = one.table.rsplit('.').zip(other.table.rsplit('.'));
                parts.all(|(one, other)| one.to_lowercase() == other.to_lowercase())
            }
            _ => false,
        }
    }

    /// The metadata of the jobs that come from this source.
    pub fn metadata(&self) -> Vec<(String, String)> {
        vec![("source".into(), self.place().into())]
    }
}

/// A manifest's `[[sources]]`. `shared` is stored beside each `Source`, not in it, so that setting
/// it changes neither the source's identity nor its stored state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Entry>", into = "Vec<Entry>")]
pub struct SourceList {
    sources: Vec<Source>,
    shared: Vec<bool>,
}

impl SourceList {
    /// The sources that lack `shared = true`.
    pub fn exclusive(&self) -> impl Iterator<Item = &Source> {
        self.iter().zip(&self.shared).filter(|(_, shared)| !**shared).map(|(source, _)| source)
    }
}

impl Deref for SourceList {
    type Target = [Source];

    fn deref(&self) -> &[Source] {
        &self.sources
    }
}

impl From<Vec<Entry>> for SourceList {
    fn from(entries: Vec<Entry>) -> Self {
        let (sources, shared) = entries.into_iter().map(|it| (it.source, it.shared)).unzip();
        Self { sources, shared }
    }
}

impl From<SourceList> for Vec<Entry> {
    fn from(SourceList { sources, shared }: SourceList) -> Self {
        sources.into_iter().zip(shared).map(|(source, shared)| Entry { source, shared }).collect()
    }
}

/// One source as a manifest writes it.
#[derive(Serialize, Deserialize)]
#[serde(try_from = "Fields")]
struct Entry {
    #[serde(flatten)]
    source: Source,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shared: bool,
}

impl TryFrom<Fields> for Entry {
    type Error = String;

    fn try_from(mut fields: Fields) -> Result<Self, String> {
        let can_share = matches!(fields.kind, Kind::SortedSet | Kind::List | Kind::Table);
        let shared = fields.shared.take_if(|_| can_share).unwrap_or(false);
        Ok(Self { source: fields.try_into()?, shared })
    }
}

/// A `[[sources]]` table with the keys of every kind. serde reads a tagged enum through a buffer,
/// so its errors would lose the line of each key.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Fields {
    #[serde(skip_serializing)]
    kind: Kind,
    key: Option<String>,
    unit: Option<Unit>,
    push: Option<End>,
    table: Option<String>,
    id_column: Option<String>,
    payload_column: Option<String>,
    due_column: Option<String>,
    pattern: Option<String>,
    strip_prefix: Option<String>,
    schedule: Option<String>,
    time_zone: Option<String>,
    payload: Option<String>,
    /// Read a list, sorted set or table even if another handler does.
    shared: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    SortedSet,
    List,
    Table,
    Expiry,
    Cron,
}

impl JsonSchema for Source {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Source".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let mut schema = Fields::json_schema(generator);
        schema.insert("description".into(), "Each kind takes some of these keys.".into());
        schema
    }
}

impl TryFrom<Fields> for Source {
    type Error = String;

    fn try_from(mut fields: Fields) -> Result<Self, String> {
        let or = |field: &mut Option<String>, default: &str| field.take().unwrap_or(default.into());
        let source = match fields.kind {
            Kind::SortedSet => Self::SortedSet {
                key: required(&mut fields.key, "key")?,
                unit: fields.unit.take().unwrap_or(Unit::Seconds),
            },
            Kind::List => Self::List {
                key: required(&mut fields.key, "key")?,
                push: fields.push.take().ok_or(
                    "a list source needs `push`: \"right\" if producers RPUSH, \"left\" if they LPUSH",
                )?,
            },
            Kind::Table => Self::Table(TableSource {
                table: identifier(required(&mut fields.table, "table")?)?,
                id_column: identifier(or(&mut fields.id_column, "id"))?,
                payload_column: identifier(or(&mut fields.payload_column, "message"))?,
                due_column: fields.due_column.take().map(identifier).transpose()?,
            }),
            Kind::Expiry => Self::Expiry(ExpirySource {
                pattern: pattern(required(&mut fields.pattern, "pattern")?)?,
                strip_prefix: or(&mut fields.strip_prefix, ""),
            }),
            Kind::Cron => {
                let schedule = required(&mut fields.schedule, "schedule")?;
                let time_zone = or(&mut fields.time_zone, "UTC");
                Schedule::new(&schedule, &time_zone)?;
                Self::Cron(CronSource { schedule, time_zone, payload: or(&mut fields.payload, "") })
            }
        };
        let unused = toml::Table::try_from(fields).map_err(|error| error.to_string())?;
        match unused.keys().next() {
            Some(name) => Err(format!("a source of the kind {} takes no `{name}`", source.kind())),
            None => Ok(source),
        }
    }
}

fn required(field: &mut Option<String>, name: &str) -> Result<String, String> {
    let value = field.take().filter(|value| (1..=256).contains(&value.len()));
    value.ok_or_else(|| format!("this source needs a `{name}` of 1 to 256 bytes"))
}

fn identifier(name: String) -> Result<String, String> {
    let plain = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c))
    };
    match name.split('.').all(plain) {
        true => Ok(name),
        false => {
            Err(format!("{name:?} is not a plain name of a table or column: leave out quotes"))
        }
    }
}

fn pattern(pattern: String) -> Result<String, String> {
    match pattern.matches('*').count() {
        ..=MAX_STARS => Ok(pattern),
        _ => Err(format!("a pattern has at most {MAX_STARS} of `*`")),
    }
}
