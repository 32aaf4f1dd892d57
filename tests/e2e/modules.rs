//! Imports point one way, between modules and within them. `docs/architecture.md` has the same table.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use crate::support::repository;

/// A module may import only from earlier rows.
const ROWS: [&[&str]; 12] = [
    &["model", "fair", "gate", "health", "tls"],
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
        Err(_) => {
            let text = fs::read_to_string(path).unwrap();
            text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
        }
    }
}

/// The first name of each path that follows the prefix.
fn imports(source: &str, prefix: &str) -> Vec<String> {
    let is_in_name = |c: &char| c.is_alphanumeric() || *c == '_';
    let name = |text: &str| text.trim_start().chars().take_while(is_in_name).collect();
    let mut names = Vec::new();
    for rest in source.split(prefix).skip(1) {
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
fn each_module_imports_only_from_earlier_rows() {
    let row = |module: &str| ROWS.iter().position(|row| row.contains(&module));
    let mut crossings = 0;
    for entry in fs::read_dir(repository().join("runner/src")).unwrap() {
        let path = entry.unwrap().path();
        let (module, source) = (path.file_stem().unwrap().to_str().unwrap(), source(&path));
        let own_row = row(module).unwrap_or_else(|| panic!("{module} has no row"));
        for other in imports(&source, "crate::")
            .iter()
            .filter(|other| *other != module && row(other).is_some())
        {
            assert!(row(other) < Some(own_row), "{module} imports {other}");
            crossings += 1;
        }
        assert!(module == "sandbox" || !source.contains("wasmtime"), "{module} names wasmtime");
    }
    assert!(crossings > 100);
}

/// Each file or folder of a module, with those of the others that it imports.
fn imports_within(module: &str) -> BTreeMap<String, BTreeSet<String>> {
    let folder = repository().join("runner/src").join(module);
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let stem = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let mut sources = BTreeMap::from_iter(paths.map(|path| (stem(&path), source(&path))));

    // In `mod.rs`, each name that is re-exported follows that of its file.
    let (exports, mut file_of, mut file) = (sources.remove("mod").unwrap(), BTreeMap::new(), "");
    for name in exports.split(|c: char| !c.is_alphanumeric() && c != '_') {
        file = if sources.contains_key(name) { name } else { file };
        file_of.insert(name, file);
    }
    let imported = |(own, source): (&String, &String)| {
        let names = [imports(source, "super::"), imports(source, &format!("{module}::"))].concat();
        let names = names.iter().filter(|name| !["", "self"].contains(&name.as_str()));
        let files = names.filter_map(|name| file_of.get(name.as_str())).filter(|file| *file != own);
        (own.clone(), files.map(|file| file.to_string()).collect())
    };
    sources.iter().map(imported).collect()
}

#[test]
fn no_files_of_these_modules_import_in_a_circle() {
    for module in ["sandbox", "sql", "store", "worker"] {
        let mut left = imports_within(module);
        assert!(left.values().flatten().count() > 20, "{module}: {left:?}");
        // Takes away files that import none of those that are left. Only a circle can remain.
        while let Some(leaf) =
            left.keys().find(|file| left[*file].iter().all(|it| !left.contains_key(it)))
        {
            left.remove(&leaf.clone());
        }
        assert!(left.is_empty(), "{module} has a circle among {left:#?}");
    }
}
