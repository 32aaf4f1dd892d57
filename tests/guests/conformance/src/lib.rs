//! Makes the value that its payload describes, and sends it by one route. `js/` and `python/` do the
//! same, and `tests/e2e/conformance/cases.toml` says what must come of it.

use std::time::Duration;

use duly::{
    prelude::*,
    redis::{Arg, Comparison, Reply, Scalar, Verdict},
    sql::{Decimal, Row, Value},
};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Order {
    kind: String,
    text: String,
    via: String,
    /// A URL, or the statements that write the value and read it back.
    to: Vec<String>,
}

#[handler]
fn handle(job: Job) -> Result<Vec<u8>> {
    if job.queue == "echo" {
        return Ok(echo(job));
    }
    let order: Order = job.json()?;
    let (key, text) = (&format!("value:{}", job.id), &*order.text);
    let value = || argument(&job, &order);
    Ok(match &*order.via {
        "result" => value()?.to_bytes(),
        "follow-up" => jobs::new("echo", &*value()?).enqueue()?.into(),
        "labels" => {
            jobs::new("echo", "").key(text).lane(text).metadata("note", text).enqueue()?.into()
        }
        "priority" => jobs::new("echo", "").priority(text.parse()?).enqueue()?.into(),
        "delay" => jobs::new("echo", "")
            .after(Duration::try_from_secs_f64(text.parse()?)?)
            .enqueue()?
            .into(),
        "at" => jobs::new("echo", "").at_ms(text.parse()?).enqueue()?.into(),
        "redis" => redis::set(key, &*value()?).map(|()| Vec::new())?,
        "score" => {
            redis::step("add").write("ZADD", (key, &*value()?, "member")).run()?;
            redis::zscore(key, "member")?.unwrap().to_bytes()
        }
        "step" => {
            redis::step("set").write("SET", (key, &*value()?)).run()?;
            stored(key)?
        }
        "check" => {
            let step = redis::step("check").write("SET", (key, 1));
            let verdict = step.check("GET", ("ten",), Comparison::Greater, text.parse::<i64>()?);
            matches!(verdict.run()?, Verdict::Applied(_)).to_string().into()
        }
        "mail" => {
            let mut message = mail::new("ada@example.org", "A value", "It is attached.");
            message.attachments.push(mail::Attachment {
                name: "value".into(),
                content_type: "application/octet-stream".into(),
                body: value()?.to_bytes(),
            });
            message.send().map(|()| Vec::new())?
        }
        "http" => http::post(&order.to[0], &*value()?).send()?.body,
        "config" => config::require("value")?.into(),
        "log" => {
            log::info(text);
            Vec::new()
        }
        "sql" => {
            sql::execute(&order.to[0], (parameter(&job, &order)?,))?;
            cell(&order.to[1])?
        }
        other => panic!("{other} is not a route"),
    })
}

fn echo(job: Job) -> Vec<u8> {
    let note = job.metadata.iter().find(|(name, _)| name == "note");
    match (note, &job.key, &job.lane) {
        (Some((_, note)), Some(key), Some(lane)) if note == key && key == lane => note.to_bytes(),
        _ => job.payload,
    }
}

fn argument(job: &Job, Order { kind, text, .. }: &Order) -> Result<Box<dyn Arg>> {
    Ok(match &**kind {
        "text" => Box::new(text.clone()),
        "bytes" => Box::new(from_hex(text)?),
        "integer" if text.starts_with('-') => Box::new(text.parse::<i64>()?),
        "integer" => Box::new(text.parse::<u64>()?),
        "float" => Box::new(text.parse::<f64>()?),
        "decimal" => Box::new(text.parse::<Decimal>().map_err(fatal)?),
        "json" => {
            Box::new(Job { payload: text.to_bytes(), ..job.clone() }.json::<Box<RawValue>>()?)
        }
        "cell" => Box::new(cell(text)?),
        "stored" => Box::new(stored(text)?),
        "stored-text" => Box::new(redis::get(text)?.unwrap()),
        "native" => native(text)?,
        other => panic!("{other} is not a kind of argument"),
    })
}

fn parameter(job: &Job, order: &Order) -> Result<Value> {
    use sql::ToValue;
    let text = &order.text;
    Ok(match &*order.kind {
        "null" => Value::Null,
        "boolean" => text.parse::<bool>()?.to_value(),
        "text" => text.to_value(),
        "integer" if text.starts_with('-') => text.parse::<i64>()?.to_value(),
        "integer" => text.parse::<u64>()?.to_value(),
        "float" => text.parse::<f64>()?.to_value(),
        "decimal" | "json" => text.parse::<Decimal>().map_err(fatal)?.to_value(),
        "instant" => sql::time_from_str(text)?,
        "now" => sql::time(job.now())?,
        _ => argument(job, order)?.to_bytes().to_value(),
    })
}

fn native(name: &str) -> Result<Box<dyn Arg>> {
    Ok(match name {
        "large integer as a float" => {
            Box::new(sql::one::<(f64,)>("SELECT 9007199254740993", ())?.0)
        }
        "large float as an integer" => {
            Box::new(sql::one::<(i64,)>("SELECT ?", (2f64.powi(60),))?.0)
        }
        "fraction as an integer" => Box::new(sql::one::<(i64,)>("SELECT 1.5", ())?.0),
        other => panic!("{other} is not a native value"),
    })
}

fn cell(query: &str) -> Result<Vec<u8>> {
    Ok(match sql::one::<Row>(query, ())?.get("v")? {
        Value::Null => Vec::new(),
        Value::Boolean(value) => value.to_string().into(),
        Value::Integer(value) => value.to_bytes(),
        Value::Real(value) => value.to_bytes(),
        Value::Decimal(text) | Value::Text(text) => text.into(),
        Value::Bytes(bytes) => bytes,
    })
}

fn stored(key: &str) -> Result<Vec<u8>> {
    match redis::read("GET", (key,))? {
        Reply::One(Scalar::Bytes(bytes)) => Ok(bytes),
        other => Err(fatal(format!("{key} holds {other:?}"))),
    }
}

fn from_hex(hex: &str) -> Result<Vec<u8>> {
    (0..hex.len()).step_by(2).map(|at| Ok(u8::from_str_radix(&hex[at..at + 2], 16)?)).collect()
}
