use proc_macro::TokenStream;

/// Exports a `fn(Job) -> Result<T>` as the component's handler. `T` becomes the job's result, and
/// may be `()`, text, bytes or JSON.
#[proc_macro_attribute]
pub fn handler(_: TokenStream, function: TokenStream) -> TokenStream {
    let mut tokens = function.clone().into_iter().skip_while(|token| token.to_string() != "fn");
    let export = match tokens.nth(1) {
        Some(name) => format!("::duly::export_handler!({name});"),
        None => r##"compile_error!("#[handler] belongs on a function");"##.into(),
    };
    function.into_iter().chain(export.parse::<TokenStream>().expect("valid tokens")).collect()
}
