//! Checks the parameters after a URL's `?`. Drivers ignore those that they do not know, so a
//! mistyped `ssl-mode` would otherwise leave a connection unverified.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use percent_encoding::percent_decode_str;

/// Returns each parameter's value, and refuses any name but the `known` ones. `setting` is the
/// URL's key in `duly.toml`. No error quotes what may be part of a password.
pub fn parameters(
    setting: &str,
    url: &str,
    known: &[&'static str],
) -> Result<BTreeMap<&'static str, String>> {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    let mut found = BTreeMap::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (given, value) = pair.split_once('=').unwrap_or((pair, ""));
        let Some(&name) = known.iter().find(|&&name| name == given) else {
            let known = known.join(", ");
            if query.contains('@') {
                bail!(
                    "after its `?`, `{setting}` takes only {known} (a `?` in a password needs %XX)"
                );
            }
            bail!("`{setting}` has no parameter {given:?}: it takes {known}");
        };
        let value = percent_decode_str(value).decode_utf8()?.into_owned();
        ensure!(found.insert(name, value).is_none(), "`{setting}` has `{name}` twice");
    }
    Ok(found)
}
