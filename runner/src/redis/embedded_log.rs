//! The private server's log. It is piped through the runner, so that the runner can say why the
//! server exited even when the disk has no space for the log file.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write},
    path::Path,
    time::Duration,
};

use tokio::{sync::watch, time::timeout};

const FILE: &str = "redis.log";
const LAST_LINES: usize = 3;
/// How long to wait for the pipe to close. A fork of the server, such as one that rewrites the
/// append-only file, may keep it open after the server has exited.
const END_WITHIN: Duration = Duration::from_secs(1);

/// The log's last lines, available once the server has closed its output.
pub(super) struct Log(watch::Receiver<Option<Vec<String>>>);

impl Log {
    /// Starts a thread that copies a pipe to `redis.log`, and also returns the pipe's writing end.
    pub fn open(folder: &Path) -> io::Result<(Self, PipeWriter)> {
        let (file, (reader, writer)) = (File::create(folder.join(FILE)), io::pipe()?);
        let (sender, receiver) = watch::channel(None);
        std::thread::Builder::new()
            .spawn(move || sender.send(Some(copy(reader, file.ok()).into())))?;
        Ok((Self(receiver), writer))
    }

    /// The last messages of a server that has ended.
    pub async fn last_lines(&mut self) -> Vec<String> {
        let _ = timeout(END_WITHIN, self.0.wait_for(Option::is_some)).await;
        self.0.borrow().clone().unwrap_or_default()
    }
}

fn copy(output: PipeReader, mut file: Option<File>) -> VecDeque<String> {
    let mut last = VecDeque::new();
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let _ = file.as_mut().map(|file| file.write_all(format!("{line}\n").as_bytes()));
        // A line is a process, a time, a level and a message. The level is `#` for a warning and
        // `*` for normal progress, after which earlier warnings no longer explain an exit.
        let message = line.split_once(" # ").map_or(&*line, |(_, warning)| warning).trim();
        if line.contains(" * ") {
            last.clear();
        } else if !message.is_empty() {
            last.push_back(message.to_owned());
            last.drain(..last.len().saturating_sub(LAST_LINES));
        }
    }
    last
}
