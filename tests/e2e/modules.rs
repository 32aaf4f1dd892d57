//! Imports point one way. `docs/architecture.md` has the same table.

use std::{fs, path::Path};

use crate::support::repository;

/// A room may import only from earlier rows.
const ROWS: [&[&str]; 12] = [
    &["model", "fair", "tls"],
    &["config"],
    &["redis", "sql"],
    &["store"],
    &["tenant"],
    &["sandbox", "sources"],
    &["deploy"],
    &["worker"],
    &["api"],
    &["server"],
    &["cli"],
    &["lib", "main"],
];

fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// The first name of each path under `crate::`.
fn imports(source: &str) -> Vec<String> {
    let name = |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric()).collect();
    let mut names = Vec::new();
    for rest in source.split("crate::").skip(1) {
        names.push(name(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => names.push(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn each_room_imports_only_from_earlier_rows() {
    let row = |room: &str| ROWS.iter().position(|row| row.contains(&room));
    let mut crossings = 0;
    for entry in fs::read_dir(repository().join("runner/src")).unwrap() {
        let path = entry.unwrap().path();
        let (room, source) = (path.file_stem().unwrap().to_str().unwrap(), source(&path));
        let own_row = row(room).unwrap_or_else(|| panic!("{room} has no row"));
        for other in imports(&source).iter().filter(|other| *other != room && row(other).is_some())
        {
            assert!(row(other) < Some(own_row), "{room} imports {other}");
            crossings += 1;
        }
        assert!(room == "sandbox" || !source.contains("wasmtime"), "{room} names wasmtime");
    }
    assert!(crossings > 100);
}
