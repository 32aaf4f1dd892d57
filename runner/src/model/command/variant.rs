//! The parts of a command that decide whether a server supports it, whatever its keys and values.

use std::fmt;

use super::{Command, syntax::OPEN_SEQUENCE};

/// A command's name and options. A server can lack one because of its version, a `rename-command`
/// or the account's ACL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    name: &'static str,
    syntax: &'static str,
    options: Vec<&'static str>,
}

impl Command {
    pub fn variant(&self) -> Variant {
        let mut options = self.shape.options.clone();
        options.sort_unstable();
        Variant { name: self.spec.name, syntax: self.spec.syntax, options }
    }
}

impl Variant {
    /// A minimal command of this variant on `key`, with which to test whether the server accepts it.
    pub fn sample<'a>(&self, key: &'a str) -> Vec<&'a str> {
        let word = |form| match form {
            "key" => key,
            "near" => "=",
            "end" => "LEFT",
            "new-id" if self.options.contains(&OPEN_SEQUENCE) => "1-*",
            _ => "1",
        };
        let mut words = vec![self.name];
        for term in self.syntax.split(' ') {
            if !term.starts_with('[') {
                words.extend(term.trim_end_matches(['.', '?']).split(',').map(word));
                continue;
            }
            for option in term.trim_matches(['[', ']']).split('|') {
                let mut parts = option.split(':');
                if let Some(name) = parts.next().filter(|name| self.options.contains(name)) {
                    words.push(name);
                    words.extend(parts.map(word));
                }
            }
        }
        words
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.options.iter().try_for_each(|option| write!(f, " {option}"))
    }
}
