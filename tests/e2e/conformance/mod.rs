//! Sends every kind of value through every import and back, in each language.
//!
//! `cases.toml` is the table, and `tests/guests/conformance` has a guest for each language. One
//! runner compiles the guest once, and serves it to a tenant for each database.

mod databases;
mod routes;

use serde::Deserialize;

use self::routes::Scene;
use crate::support::*;

#[derive(Deserialize)]
struct Table {
    cases: Vec<Case>,
}

/// `cases.toml` explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    is: (String, String),
    via: String,
    gives: Option<String>,
    hex: Option<String>,
    fails: Option<String>,
    #[serde(default)]
    pushes: Vec<String>,
    only: Option<String>,
    on: Option<String>,
}

impl Case {
    fn routes(&self) -> impl Iterator<Item = &str> {
        let expand =
            |name| if name == "all" { "result follow-up redis step mail http" } else { name };
        self.via.split(' ').map(expand).flat_map(|names| names.split(' '))
    }

    /// Routes that do not depend on the engine are taken once.
    fn tenants(&self, route: &str) -> Vec<&'static str> {
        match route.starts_with("sql:") {
            true => databases::TENANTS.into_iter().filter(|it| lists(&self.on, it)).collect(),
            false => vec!["sqlite"],
        }
    }

    fn is_met_by(&self, outcome: &Result<Vec<u8>, String>) -> bool {
        let (kind, text) = &self.is;
        let expected = match (&self.hex, &self.gives) {
            (Some(digits), _) => hex::decode(digits).unwrap(),
            (_, Some(gives)) => gives.clone().into(),
            _ if kind == "bytes" => hex::decode(text).unwrap(),
            _ => text.clone().into(),
        };
        match (outcome, &self.fails) {
            (Ok(arrived), None) => *arrived == expected,
            (Err(error), Some(part)) => error.to_lowercase().contains(part),
            _ => false,
        }
    }
}

/// A list that is left out has every name.
fn lists(names: &Option<String>, name: &str) -> bool {
    names.as_ref().is_none_or(|names| names.split(' ').any(|listed| listed == name))
}

fn conforms(language: &str, guest: &str) {
    let guest = component("conformance").with_file_name(guest);
    assert!(guest.exists(), "{guest:?} is not built: run scripts/build-handlers --all");
    let scene = Scene::new(&guest);
    let table = std::fs::read_to_string(repository().join("tests/e2e/conformance/cases.toml"));
    let Table { cases } = toml::from_str(&table.unwrap()).unwrap();

    let (mut sent, mut wrong) = (0, Vec::new());
    for case in cases.iter().filter(|case| lists(&case.only, language)) {
        for route in case.routes() {
            for tenant in case.tenants(route) {
                let (outcome, pushed) = scene.send(tenant, &case.is, route);
                sent += 1;
                if !case.is_met_by(&outcome) || pushed != case.pushes {
                    let outcome = outcome.map(|bytes| bytes.escape_ascii().to_string());
                    wrong.push(format!(
                        "{:?} by {route} on {tenant}: {outcome:?} {pushed:?}",
                        case.is
                    ));
                }
            }
        }
    }

    assert!(sent > 300, "only {sent} values were sent");
    assert!(wrong.is_empty(), "{} of {sent} went wrong:\n{}", wrong.len(), wrong.join("\n"));
    assert_eq!(scene.list("sqlite", "strays"), [""; 0], "one job's work ran in another");
}

#[test]
fn rust() {
    conforms("rust", "conformance.wasm");
}

#[test]
fn javascript() {
    let _alone = HEAVY.lock();
    conforms("js", "js/conformance.wasm");
}

#[test]
fn python() {
    let _alone = HEAVY.lock();
    conforms("python", "python/conformance.wasm");
}

/// An older runner cannot load a component that imports it.
#[test]
fn a_rust_handler_imports_sql_time_only_if_it_uses_it() {
    let imports_it = |name| {
        let module = std::fs::read(component(name)).unwrap();
        let wrapped = wit_component::ComponentEncoder::default().module(&module).unwrap().encode();
        let wrapped = wrapped.unwrap();
        wasmparser::Parser::new(0).parse_all(&wrapped).any(|section| match section.unwrap() {
            wasmparser::Payload::ComponentImportSection(imports) => {
                imports.into_iter().any(|import| format!("{import:?}").contains("sql-time"))
            }
            _ => false,
        })
    };
    assert_eq!(["conformance", "send-message"].map(imports_it), [true, false]);
}
