//! Makes the OpenAPI document. Parameters and answers come from the handlers' own types.

use aide::{
    axum::ApiRouter,
    generate,
    openapi::{OpenApi, Operation, PathItem, ReferenceOr, SecurityScheme},
    transform::{TransformOperation, TransformPathItem},
};
use axum::Json;
use serde_json::json;

use super::views::Problem;

const SCHEME: &str = "token";

pub fn document<S: Clone + Send + Sync + 'static>(routes: fn() -> ApiRouter<S>) -> OpenApi {
    // Making the routes is what collects the schemas, in this thread's context.
    generate::reset_context();
    let bearer = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: None,
        extensions: Default::default(),
    };
    let mut document = OpenApi::default();
    let _ = routes().finish_api_with(&mut document, |api| {
        (api.title("duly").version(env!("CARGO_PKG_VERSION")))
            .description(env!("CARGO_PKG_DESCRIPTION"))
            .security_scheme(SCHEME, bearer)
            .security_requirement(SCHEME)
            .default_response_with::<Json<Problem>, _>(|it| it.description("The cause and the fix"))
    });
    for (path, item) in document.paths.iter_mut().flat_map(|paths| &mut paths.paths) {
        item.as_item_mut().into_iter().for_each(|item| declare_parameters(path, item));
    }
    document
}

/// Declares each path parameter as a string, because the extractors in `access.rs` declare none. An
/// operation's own typed parameter takes precedence.
fn declare_parameters(path: &str, item: &mut PathItem) {
    for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
        let parameter =
            json!({ "in": "path", "name": name, "required": true, "schema": { "type": "string" } });
        item.parameters.extend(serde_json::from_value(parameter).map(ReferenceOr::Item));
    }
}

pub fn about(
    id: &'static str,
    summary: &'static str,
) -> impl FnOnce(TransformOperation) -> TransformOperation {
    move |operation| operation.id(id).summary(summary)
}

pub fn needs(token: String) -> impl FnMut(TransformPathItem) -> TransformPathItem {
    move |item| each(item, |operation| operation.description = Some(format!("Needs {token}.")))
}

pub fn open(item: TransformPathItem) -> TransformPathItem {
    each(item, |operation| operation.security = vec![Default::default()])
}

fn each(mut item: TransformPathItem, change: impl FnMut(&mut Operation)) -> TransformPathItem {
    let PathItem { get, put, post, delete, .. } = item.inner_mut();
    [get, put, post, delete].into_iter().flatten().for_each(change);
    item
}
