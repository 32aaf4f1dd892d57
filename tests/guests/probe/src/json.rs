//! The WIT's types as JSON.

use duly::{
    Error, Job,
    redis::{Comparison, Reply, Scalar},
    sql,
    wit::{self, jobs::Due, redis::Command},
};
use serde::Deserialize;
use serde_json::{Value, json};

pub fn job(job: &Job) -> Value {
    json!({
        "id": job.id, "queue": job.queue, "key": job.key, "lane": job.lane, "metadata": job.metadata,
        "attempt": job.attempt, "max_attempts": job.max_attempts, "due_ms": job.due_ms,
        "now_ms": job.now_ms, "size": job.payload.len(),
    })
}

pub fn error(error: &Error) -> Value {
    let kind =
        error.kind().map(|kind| format!("{kind:?}").replace("ErrorKind::", "").to_lowercase());
    json!({ "error": error.to_string(), "kind": kind, "code": error.code() })
}

pub fn params(params: &[Value]) -> Vec<sql::Value> {
    let param = |param: &Value| match param {
        Value::Null => sql::Value::Null,
        Value::Bool(value) => sql::Value::Boolean(*value),
        Value::Number(number) => {
            number.as_i64().map_or(sql::Value::Real(number.as_f64().unwrap()), sql::Value::Integer)
        }
        Value::String(text) => sql::Value::Text(text.clone()),
        Value::Array(_) => sql::Value::Bytes(Vec::deserialize(param).unwrap()),
        // JSON has no infinity and no NaN.
        Value::Object(fields) if fields.contains_key("real") => {
            sql::Value::Real(param["real"].as_str().unwrap().parse().unwrap())
        }
        Value::Object(_) => sql::Value::Decimal(param["decimal"].as_str().unwrap().into()),
    };
    params.iter().map(param).collect()
}

pub fn rows(rows: wit::sql::Rows) -> Value {
    let cell = |cell| match cell {
        sql::Value::Null => Value::Null,
        sql::Value::Boolean(value) => json!(value),
        sql::Value::Integer(value) => json!(value),
        sql::Value::Real(value) => json!(value),
        sql::Value::Decimal(digits) => json!({ "decimal": digits }),
        sql::Value::Text(text) => json!(text),
        sql::Value::Bytes(bytes) => json!(bytes),
    };
    let values: Vec<Value> =
        rows.values.into_iter().map(|row| row.into_iter().map(cell).collect()).collect();
    json!({ "columns": rows.columns, "rows": values })
}

pub fn command(words: &[String]) -> Command {
    Command {
        name: words[0].clone(),
        args: words[1..].iter().map(|word| word.clone().into()).collect(),
    }
}

pub fn check((read, comparison, operand): &(Vec<String>, String, Value)) -> wit::redis::Check {
    let comparison = match comparison.as_str() {
        "=" => Comparison::Equal,
        "!=" => Comparison::NotEqual,
        "<" => Comparison::Less,
        "<=" => Comparison::LessOrEqual,
        ">" => Comparison::Greater,
        ">=" => Comparison::GreaterOrEqual,
        other => panic!("no comparison is written {other}"),
    };
    let operand = operand.as_i64().map(Scalar::from).or(operand.as_str().map(Scalar::from));
    wit::redis::Check { read: command(read), comparison, operand: operand.unwrap_or(Scalar::Nil) }
}

pub fn reply(reply: Reply) -> Value {
    let one = |scalar| match scalar {
        Scalar::Nil => Value::Null,
        Scalar::Integer(integer) => json!(integer),
        Scalar::Bytes(bytes) => json!(String::from_utf8_lossy(&bytes)),
    };
    let many = |scalars: Vec<Scalar>| scalars.into_iter().map(one).collect::<Value>();
    match reply {
        Reply::One(scalar) => one(scalar),
        Reply::Many(scalars) => many(scalars),
        Reply::Nested(lists) => lists.into_iter().map(many).collect(),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NewJob {
    queue: String,
    payload: Value,
    after_ms: Option<u64>,
    at_ms: Option<u64>,
    key: Option<String>,
    replace: bool,
    lane: Option<String>,
    priority: i8,
    metadata: Vec<(String, String)>,
}

impl NewJob {
    pub fn to_wit(&self) -> wit::jobs::NewJob {
        use wit::jobs::OnDuplicate::{Drop, Replace};
        wit::jobs::NewJob {
            queue: self.queue.clone(),
            payload: self.payload.as_str().map_or(self.payload.to_string(), String::from).into(),
            due: self.after_ms.map(Due::AfterMs).or(self.at_ms.map(Due::AtMs)).unwrap_or(Due::Now),
            key: self.key.clone(),
            on_duplicate: if self.replace { Replace } else { Drop },
            lane: self.lane.clone(),
            priority: self.priority,
            metadata: self.metadata.clone(),
        }
    }
}
