//! The proxy that a tenant's HTTP requests go through.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::config::{Origin, Secret};

pub struct Proxy {
    pub origin: Origin,
    /// The `Proxy-Authorization` header, if the URL has a login.
    pub login: Option<HeaderValue>,
}

impl Proxy {
    pub fn new(url: &Secret) -> Result<Self> {
        let parse = || {
            let mut url = Url::parse(url.expose()).ok()?;
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login = (login != ":").then(|| Vec::from_iter(percent_decode_str(&login)));
            let login = login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
            url.set_username("").and(url.set_password(None)).ok()?;
            let origin = String::from(url).try_into().ok()?;
            Some(Self { origin, login: login.map(HeaderValue::try_from).transpose().ok()? })
        };
        parse().context(
            "`http-proxy` is written like http://USER:PASSWORD@HOST:3128, with no path or \
             parameter (special characters in a password need %XX)",
        )
    }
}
