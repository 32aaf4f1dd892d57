//! A MySQL URL, with the `mysql` client's names for its parameters.

use anyhow::{Context, Result, ensure};
use sqlx::{
    ConnectOptions,
    mysql::{MySqlConnectOptions, MySqlSslMode},
};

use crate::{
    config::{TenantConfig, parameters},
    sql::error::MALFORMED_URL,
};

/// The URL parameters that sqlx reads. It also accepts each of the first four without its hyphen.
const PARAMETERS: [&str; 13] = [
    "ssl-mode",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "socket",
    "charset",
    "collation",
    "statement-cache-capacity",
    "tls-sni-servername",
    "sslmode",
    "sslca",
    "sslcert",
    "sslkey",
];

pub(super) fn options(url: &str, config: &TenantConfig) -> Result<MySqlConnectOptions> {
    let given = parameters("database", url, &PARAMETERS)?;
    for name in &PARAMETERS[..4] {
        let is_twice = given.contains_key(name) && given.contains_key(&*name.replace('-', ""));
        ensure!(!is_twice, "`database` has `{name}` twice");
    }
    let get = |name: &str| given.get(name).or(given.get(&*name.replace('-', "")));
    let mode = match get("ssl-mode") {
        Some(mode) => (mode.parse().ok())
            .context("`ssl-mode` is disabled, preferred, required, verify_ca or verify_identity")?,
        // As in the `mysql` client, giving `ssl-ca` turns verification on.
        None if get("ssl-ca").is_some() => MySqlSslMode::VerifyCa,
        None => MySqlSslMode::Preferred,
    };
    // Handlers' text is UTF-8, which the server converts for each column. `utf8` lacks emoji.
    ensure!(
        get("charset").is_none_or(|it| it.to_lowercase().starts_with("utf8"))
            && get("collation").is_none_or(|it| it.to_lowercase().starts_with("utf8mb4")),
        "the connection's `charset` is utf8mb4, whatever the tables have: remove it and `collation`"
    );
    ensure!(
        get("ssl-cert").is_some() == get("ssl-key").is_some(),
        "`database` needs both `ssl-cert` and `ssl-key`"
    );
    for name in ["ssl-ca", "ssl-cert", "ssl-key"] {
        if let Some(file) = get(name) {
            std::fs::File::open(file).with_context(|| format!("cannot read `{name}`, {file}"))?;
        }
    }
    // The driver's own time zone and SQL modes would make a handler see other results than the
    // application does.
    Ok((url.parse::<MySqlConnectOptions>().context(MALFORMED_URL)?)
        .ssl_mode(mode)
        .charset("utf8mb4")
        .timezone(config.time_zone.clone())
        .pipes_as_concat(false)
        .no_engine_substitution(false)
        .disable_statement_logging())
}
