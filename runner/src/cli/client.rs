//! Talks to a runner's API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Serialize, de::DeserializeOwned};
use ureq::{
    Agent,
    http::{HeaderValue, Method, Request, Response},
    tls::{Certificate, TlsConfig},
};
use url::Url;

use super::{Global, environment};
use crate::{api::views::Problem, config::Secret, model::TraceContext};

/// A larger body is sent with `Expect: 100-continue`, so that a refusal arrives before the upload
/// starts.
const ASK_FIRST: usize = 64 << 10;

pub struct Client {
    agent: Agent,
    base: String,
    tenant: String,
    token: Secret,
}

/// A query parameter that is sent if it has a value.
pub type Param<'a> = (&'a str, Option<String>);

impl Client {
    pub fn new(global: &Global) -> Result<Self> {
        let data_dir = global.data_dir();
        let folder = data_dir.path().display();
        let base = environment("DULY_URL").map_or_else(|| data_dir.url(), |url| Ok(Some(url)))?;
        let base = base.with_context(|| {
            format!(
                "no runner is using the data folder {folder}: start one with `duly serve`, \
                 or set DULY_URL and DULY_TOKEN"
            )
        })?;
        let token = global.token().map_or_else(|| data_dir.token(), |token| Ok(Some(token)))?;
        let token =
            token.with_context(|| format!("there is no token in {folder}: set DULY_TOKEN"))?;
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(10)))
            .max_redirects(0)
            .proxy(None);
        if base.starts_with("https:") {
            let roots = rustls_native_certs::load_native_certs().certs;
            let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
            config = config.tls_config(TlsConfig::builder().root_certs(roots.into()).build());
        }
        let base = if base.contains("://") { base } else { format!("http://{base}") };
        let (base, tenant) = (base.trim_end_matches('/').into(), global.tenant.to_string());
        Ok(Self { agent: config.build().into(), base, tenant, token })
    }

    /// The dashboard's URL with the token in its fragment, which a browser never sends to a server.
    pub fn sign_in_link(&self) -> String {
        let mut login = url::form_urlencoded::Serializer::new(String::new());
        login.extend_pairs([("token", self.token.expose()), ("tenant", &self.tenant)]);
        format!("{}/#{}", self.base, login.finish())
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &[Param]) -> Result<T> {
        self.json(Method::GET, path, query, &[])
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, query: &[Param]) -> Result<T> {
        self.json(Method::POST, path, query, &[])
    }

    pub fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.json(Method::DELETE, path, &[], &[])
    }

    pub fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.json(method, path, &[], &serde_json::to_vec(body)?)
    }

    fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        query: &[Param],
        body: &[u8],
    ) -> Result<T> {
        serde_json::from_slice(self.request(method, path, query, body)?.body())
            .with_context(|| format!("{} did not answer as a duly runner does", self.base))
    }

    /// Sends a request. A `path` with no leading slash is relative to the tenant. A response that
    /// is not a success becomes an error.
    pub fn request(
        &self,
        method: Method,
        path: &str,
        query: &[Param],
        body: &[u8],
    ) -> Result<Response<Vec<u8>>> {
        let Self { base, tenant, .. } = self;
        let query = query.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let within =
            if path.starts_with('/') { String::new() } else { format!("/v1/tenants/{tenant}/") };
        let url = Url::parse_with_params(&format!("{base}{within}{path}"), query)
            .with_context(|| format!("DULY_URL is not a URL: {base}"))?;
        let mut request = Request::builder()
            .method(method)
            .uri(url.as_str())
            .header("authorization", format!("Bearer {}", self.token.expose()));
        // OpenTelemetry's way to hand a trace to a child process.
        for name in TraceContext::FIELDS {
            if let Some(Ok(value)) = environment(&name.to_uppercase()).map(HeaderValue::try_from) {
                request = request.header(name, value);
            }
        }
        if body.len() > ASK_FIRST {
            request = request.header("expect", "100-continue");
        }
        let response = self.agent.run(request.body(body)?).map_err(|error| {
            let fix = crate::tls::fix(&error.to_string()).unwrap_or("Is `duly serve` running?");
            anyhow!("cannot reach the runner at {base}: {error}. {fix}")
        })?;
        let (head, mut body) = response.into_parts();
        let body = body.with_config().read_to_vec()?;
        match serde_json::from_slice(&body) {
            _ if head.status.is_success() => Ok(Response::from_parts(head, body)),
            Ok(Problem { error, .. }) if head.status == 401 => {
                bail!(
                    "the runner at {base} refuses this token: {error}; check DULY_TOKEN and --tenant"
                )
            }
            Ok(Problem { error, id: Some(id) }) => bail!("job {id}: {error}"),
            Ok(Problem { error, id: None }) => bail!("{error}"),
            Err(_) => bail!("{base} answered {}", head.status),
        }
    }
}
