use std::fs;

use wasmparser::{Parser, Payload};

use super::component;

/// A handler that does nothing and succeeds, with more module fields in WebAssembly text.
pub fn handler_module(more: &str) -> Vec<u8> {
    let mut fields = format!(
        r#"(memory (export "memory") 1)
           (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) i32.const 1024)
           (func (export "handle") (param i32) (result i32) i32.const 0)
           {more}"#
    );
    // A module says which WIT it was built against in sections that any real handler has.
    let real = fs::read(component("send-message")).unwrap();
    for payload in Parser::new(0).parse_all(&real) {
        if let Payload::CustomSection(section) = payload.unwrap()
            && section.name().starts_with("component-type")
            && section.name().contains("duly")
        {
            let data: String = section.data().iter().map(|byte| format!("\\{byte:02x}")).collect();
            fields += &format!(r#"(@custom {:?} "{data}")"#, section.name());
        }
    }
    wat::parse_str(format!("(module {fields})")).unwrap()
}
