//! Prepares and runs statements.
//!
//! Behind a pooler, the next transaction may run on another server connection, among other clients'
//! statements. There a statement has no name and is parsed again each time that it runs; only its
//! types are remembered, on this side.

use std::sync::mpsc;

use postgres_protocol::{
    Oid,
    message::{
        backend::{Message, RowDescriptionBody},
        frontend::{self, BindError},
    },
};
use tokio_postgres::{fallible_iterator::FallibleIterator, types::Type};

use super::{
    values::{self, Column},
    wire::{self, Wire},
};
use crate::{
    model::HostError,
    sql::{KeepRows, QueryResult, Value, error::Result},
};

const STATEMENT: u8 = b'S';
const PORTAL: u8 = b'P';

pub(super) struct Client {
    pub wire: Wire,
    pub is_pooled: bool,
    /// The names of dropped statements, which the next `prepare` closes on the server.
    dropped: (mpsc::Sender<String>, mpsc::Receiver<String>),
}

pub(super) struct Prepared {
    /// The statement's name on the server. Empty behind a pooler.
    name: String,
    /// The parameters' types as the server reports them, which may be domains.
    pub declared: Vec<Oid>,
    /// The built-in type underlying each parameter, or `unknown`.
    pub params: Vec<Type>,
    pub columns: Vec<Column>,
    dropped: mpsc::Sender<String>,
}

impl Drop for Prepared {
    fn drop(&mut self) {
        if !self.name.is_empty() {
            let _ = self.dropped.send(std::mem::take(&mut self.name));
        }
    }
}

impl Client {
    pub fn new(wire: Wire, is_pooled: bool) -> Self {
        Self { wire, is_pooled, dropped: mpsc::channel() }
    }

    /// Prepares a statement. The server infers the type of each parameter that is not in `declared`.
    pub async fn prepare(&mut self, sql: &str, declared: &[Oid]) -> Result<Prepared> {
        let name = match self.is_pooled {
            true => String::new(),
            false => format!("duly_{:016x}", rand::random::<u64>()),
        };
        let output = &mut self.wire.output;
        self.dropped.1.try_iter().try_for_each(|name| frontend::close(STATEMENT, &name, output))?;
        frontend::parse(&name, sql, declared.iter().copied(), output)?;
        frontend::describe(STATEMENT, &name, output)?;
        frontend::sync(output);

        let (declared, params, columns) = Default::default();
        let dropped = self.dropped.0.clone();
        let mut prepared = Prepared { name, declared, params, columns, dropped };
        let described = self.wire.exchange(|message| {
            match message {
                Message::ParameterDescription(it) => {
                    prepared.declared = it.parameters().collect()?
                }
                Message::RowDescription(it) => prepared.columns = columns_of(&it)?,
                _ => {}
            }
            Ok(())
        });
        described.await?;
        for index in 0..prepared.declared.len() {
            let built_in = self.built_in_type(prepared.declared[index]).await?;
            prepared.params.push(built_in);
        }
        Ok(prepared)
    }

    /// Follows a domain down to its built-in base type. Any other custom type is `unknown`.
    async fn built_in_type(&mut self, mut oid: Oid) -> Result<Type> {
        while oid != 0 {
            if let Some(built_in) = Type::from_oid(oid) {
                return Ok(built_in);
            }
            let base = format!("SELECT typbasetype FROM pg_catalog.pg_type WHERE oid = {oid}");
            oid = self.wire.batch(&base).await?.concat().parse().unwrap_or(0);
        }
        Ok(Type::UNKNOWN)
    }

    /// `sql` is the text that the statement was prepared from.
    pub async fn run(
        &mut self,
        sql: &str,
        prepared: &Prepared,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        self.enqueue(sql, prepared, params)?;
        self.result(keep).await
    }

    /// Adds a run of the statement to the output, so that more can be sent along with it.
    pub fn enqueue(&mut self, sql: &str, prepared: &Prepared, params: &[Value]) -> Result<()> {
        let Prepared { name, declared, params: types, columns, .. } = prepared;
        let output = &mut self.wire.output;
        if name.is_empty() {
            frontend::parse("", sql, declared.iter().copied(), output)?;
        }
        // Formats are left out where all are text, so that a `SELECT *` still runs after its table
        // has gained a column.
        let formats = Vec::from_iter(columns.iter().map(|column| values::format(&column.kind)));
        let formats = if formats.contains(&values::BINARY) { formats } else { Vec::new() };
        let bound = frontend::bind(
            "",
            name,
            types.iter().map(values::format),
            params.iter().zip(types),
            |(value, kind), output| Ok(values::encode(value, kind, output)),
            formats,
            output,
        );
        if let Err(BindError::Conversion(_) | BindError::Serialization(_)) = bound {
            output.clear();
            return Err(HostError::invalid("the parameters are too many or too large").into());
        }
        frontend::describe(PORTAL, "", output)?;
        frontend::execute("", 0, output)?;
        frontend::sync(output);
        Ok(())
    }

    /// Sends the output, and reads the result of the statement that was enqueued.
    pub async fn result(&mut self, keep: KeepRows) -> Result<QueryResult> {
        let (mut answer, mut columns) = (QueryResult::default(), Vec::new());
        let ran = self.wire.exchange(|message| {
            match message {
                Message::RowDescription(it) => columns = columns_of(&it)?,
                Message::DataRow(row) => {
                    answer.push(keep, || values::decode(&columns, wire::cells(&row)?))?;
                }
                Message::CommandComplete(done) => {
                    let count = done.tag()?.rsplit(' ').next().unwrap_or_default();
                    answer.rows_affected = count.parse().unwrap_or(0);
                }
                _ => {}
            }
            Ok(())
        });
        ran.await?;
        answer.columns = columns.into_iter().map(|column| column.name).collect();
        Ok(answer)
    }
}

fn columns_of(description: &RowDescriptionBody) -> Result<Vec<Column>> {
    let columns = description.fields().map(|field| {
        let kind = Type::from_oid(field.type_oid()).unwrap_or(Type::UNKNOWN);
        Ok(Column { name: field.name().into(), kind, format: field.format() })
    });
    Ok(columns.collect()?)
}
