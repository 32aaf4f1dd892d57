//! Logging. Each line is stored with the attempt and also written to the runner's log.

use std::fmt::Display;

use crate::wit::log::{Level, write};

pub fn debug(message: impl Display) {
    write(Level::Debug, &message.to_string());
}

pub fn info(message: impl Display) {
    write(Level::Info, &message.to_string());
}

pub fn warn(message: impl Display) {
    write(Level::Warn, &message.to_string());
}

pub fn error(message: impl Display) {
    write(Level::Error, &message.to_string());
}
