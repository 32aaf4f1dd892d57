//! Gathers the `log` import, standard output and standard error into the attempt's log.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime_wasi::{
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult},
};

use crate::model::{Level, Log, LogLine, Secrets};

/// The levels of standard output and standard error.
const LEVELS: [Level; 2] = [Level::Info, Level::Warn];

#[derive(Clone)]
pub struct Console(Arc<Mutex<Lines>>);

struct Lines {
    log: Log,
    /// Each stream's line so far.
    open: [Vec<u8>; 2],
}

impl Lines {
    fn close(&mut self, stream: usize) {
        let line = std::mem::take(&mut self.open[stream]);
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        if !line.is_empty() {
            self.log.push(LEVELS[stream], line.into_owned());
        }
    }
}

impl Console {
    pub fn new(log: Log) -> Self {
        Self(Arc::new(Mutex::new(Lines { log, open: Default::default() })))
    }

    pub fn write(&self, level: Level, message: String) {
        self.0.lock().unwrap().log.push(level, message);
    }

    pub fn streams(&self) -> [Stream; 2] {
        [0, 1].map(|index| Stream { console: self.clone(), index })
    }

    /// Takes all that has been written.
    pub fn drain(&self) -> Vec<LogLine> {
        let mut lines = self.0.lock().unwrap();
        (0..LEVELS.len()).for_each(|stream| lines.close(stream));
        lines.log.drain()
    }
}

/// Standard output or error. It never blocks or fills, so that no guest fails by printing too much.
#[derive(Clone)]
pub struct Stream {
    console: Console,
    index: usize,
}

impl Stream {
    fn take(&self, bytes: &[u8]) {
        let mut lines = self.console.0.lock().unwrap();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            // Over the limit, so that the log sees that the line is cut, and in which secret.
            let space = (lines.log.max_line() + Secrets::LOOKAHEAD)
                .saturating_sub(lines.open[self.index].len());
            lines.open[self.index].extend(&piece[..piece.len().min(space)]);
            if piece.ends_with(b"\n") {
                lines.close(self.index);
            }
        }
    }
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.take(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 << 10)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.take(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
