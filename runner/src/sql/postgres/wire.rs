//! Sends PostgreSQL protocol messages and reads the replies.

use bytes::BytesMut;
use postgres_protocol::message::{
    backend::{DataRowBody, ErrorResponseBody, Message},
    frontend,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::fallible_iterator::FallibleIterator;

use crate::{
    model::{ErrorKind, HostError},
    sql::{
        SqlError,
        codes::{Codes, Reply},
        error::Result,
    },
    tls::Stream,
};

const READ_SIZE: usize = 8 << 10;
/// A buffer that a large value has grown past this is not kept for the next job.
const KEPT_BUFFER: usize = 64 << 10;

pub(super) struct Wire {
    stream: Box<dyn Stream>,
    input: BytesMut,
    /// Messages that go out with the next exchange.
    pub output: BytesMut,
    /// True during an exchange. If one is cancelled it stays true: the statement may still be running.
    pub is_busy: bool,
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, input: BytesMut::new(), output: BytesMut::new(), is_busy: false }
    }

    /// Sends the output, and returns the first message of the answer.
    pub async fn ask(&mut self) -> Result<Message> {
        self.send().await?;
        match self.receive().await? {
            Message::ErrorResponse(error) => Err(classify(&error)),
            message => Ok(message),
        }
    }

    /// Sends the output, and passes each message to `each` until the server is ready again. The first
    /// error is returned only then, unless `each` has hit a limit, when the rest is not worth reading.
    pub async fn exchange(&mut self, mut each: impl FnMut(Message) -> Result<()>) -> Result<()> {
        if std::mem::replace(&mut self.is_busy, true) {
            return Err(SqlError::Lost("an earlier statement was cut short".into()));
        }
        self.send().await?;
        let mut outcome = Ok(());
        loop {
            match self.receive().await {
                // A server that ends the session sends the reason first, so an earlier error wins.
                Err(error) => return outcome.and(Err(error)),
                Ok(Message::ReadyForQuery(_)) => break,
                Ok(Message::ErrorResponse(error)) => outcome = outcome.and(Err(classify(&error))),
                // Nothing here supplies COPY data, so the server could wait for ever.
                Ok(Message::CopyInResponse(_) | Message::CopyOutResponse(_)) => {
                    return Err(HostError::invalid("COPY cannot use STDIN or STDOUT here").into());
                }
                Ok(_) if outcome.is_err() => {}
                Ok(message) => match each(message) {
                    Err(SqlError::Refused(error)) if error.kind == ErrorKind::Limit => {
                        return Err(error.into());
                    }
                    handled => outcome = handled,
                },
            }
        }
        self.is_busy = false;
        if self.input.is_empty() && self.input.try_reclaim(KEPT_BUFFER) {
            self.input = BytesMut::new();
        }
        outcome
    }

    /// Runs statements that have no parameters, and returns the cells of all their rows.
    pub async fn batch(&mut self, sql: &str) -> Result<Vec<String>> {
        frontend::query(sql, &mut self.output)?;
        let mut texts = Vec::new();
        self.exchange(|message| {
            if let Message::DataRow(row) = message {
                let text = |cell: Option<_>| String::from_utf8_lossy(cell.unwrap_or_default());
                texts.extend(cells(&row)?.into_iter().map(|cell| text(cell).into_owned()));
            }
            Ok(())
        })
        .await?;
        Ok(texts)
    }

    /// Reads and drops the rest of an exchange that was cut short.
    pub async fn drain(&mut self) {
        while !matches!(self.receive().await, Err(_) | Ok(Message::ReadyForQuery(_))) {}
    }

    async fn send(&mut self) -> Result<()> {
        self.stream.write_all(&self.output).await?;
        self.output.clear();
        if self.output.capacity() > KEPT_BUFFER {
            self.output = BytesMut::new();
        }
        Ok(self.stream.flush().await?)
    }

    /// Reads the next message, skipping notices and the others that the server may send at any time.
    async fn receive(&mut self) -> Result<Message> {
        loop {
            match Message::parse(&mut self.input)? {
                Some(
                    Message::NoticeResponse(_)
                    | Message::NotificationResponse(_)
                    | Message::ParameterStatus(_),
                ) => {}
                Some(message) => return Ok(message),
                None => {
                    self.input.reserve(READ_SIZE);
                    if self.stream.read_buf(&mut self.input).await? == 0 {
                        return Err(SqlError::Lost("the server closed the connection".into()));
                    }
                }
            }
        }
    }
}

/// Splits a row into its cells, with `None` for NULL.
pub(super) fn cells(row: &DataRowBody) -> Result<Vec<Option<&[u8]>>> {
    Ok(row.ranges().map(|range| Ok(range.map(|range| &row.buffer()[range]))).collect()?)
}

fn classify(error: &ErrorResponseBody) -> SqlError {
    let field = |name: u8| {
        let found = error.fields().find(|field| Ok(field.type_() == name)).ok()??;
        Some(String::from_utf8_lossy(found.value_bytes()).into_owned())
    };
    let (code, routine) = (field(b'C').unwrap_or_default(), field(b'R').unwrap_or_default());
    // The message, its detail and its hint.
    let message = Vec::from_iter([b'M', b'D', b'H'].into_iter().filter_map(field)).join(": ");
    let words = format!("{message} {routine}");
    Reply { code: &code, state: &code, words: &words }.into_error(Codes::Postgres, &code, message)
}
