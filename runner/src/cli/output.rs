//! Printing. Payloads, errors and logs are untrusted text, so control characters are escaped.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;

use crate::api::views::Data;

pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the value as JSON, or else as `describe` puts it.
    pub fn show<T: Serialize>(&self, value: &T, describe: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.json {
            // serde_json escapes only ASCII controls. The others occur only inside strings, where
            // `\u` is valid.
            escape(&serde_json::to_string_pretty(value)?, |c| format!("\\u{:04x}", u32::from(c)))
        } else {
            escape_controls(&describe(value))
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

/// Prints the error and returns the exit code. A broken pipe, as from `head`, counts as success.
pub fn failure(error: &anyhow::Error) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    print_error(error);
    ExitCode::FAILURE
}

pub fn print_error(error: &anyhow::Error) {
    eprintln!("error: {}", escape_controls(&format!("{error:#}")));
}

/// Escapes characters that could control a terminal or reorder its text. Newlines and tabs are kept.
pub fn escape_controls(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() && c != '\n' && c != '\t') || reorders(c) {
            out += &spell(c);
        } else {
            out.push(c);
        }
    }
    out
}

/// Aligned columns, with each cell on one line.
pub fn table<H: Display>(header: &[H], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let cell = |text: String| escape_controls(&text).replace(['\n', '\t'], " ");
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(|name| cell(name.to_string())));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(cell)));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// The start of a text that may be long.
pub fn brief(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

pub fn data(data: &Data) -> String {
    match data {
        Data::Text(text) => text.clone(),
        Data::Binary { base64 } => format!("(base64) {base64}"),
    }
}

/// Formats a count of jobs, as in "3 jobs purged".
pub fn jobs(count: u64, what: &str) -> String {
    format!("{count} {} {what}", if count == 1 { "job" } else { "jobs" })
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Formats a time in the local time zone, to the millisecond.
pub fn time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T%.3f %:z").to_string()
}

/// Formats a time for a table: in the local time zone, to the second.
pub fn short_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

/// A progress bar on standard error, drawn only on a terminal. Without a total it shows the time so
/// far.
pub fn progress(message: String, total: Option<usize>) -> Result<ProgressBar> {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total as u64), "{msg} {wide_bar} {human_pos}/{human_len} {eta}")
        }
        None => (ProgressBar::new_spinner(), "{spinner} {msg} {elapsed}"),
    };
    let bar = bar.with_style(ProgressStyle::with_template(template)?).with_message(message);
    bar.enable_steady_tick(Duration::from_millis(100));
    Ok(bar)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_escape_sequence_reaches_the_terminal() {
        assert_eq!(
            escape_controls("a\x1b[2J\u{9b}\r\u{202e}é\n"),
            "a\\u{1b}[2J\\u{9b}\\r\\u{202e}é\n"
        );
        assert_eq!(table(&["A", "B"], [vec!["x\ny".into(), "\x07".into()]]), "A    B\nx y  \\u{7}");
    }
}
