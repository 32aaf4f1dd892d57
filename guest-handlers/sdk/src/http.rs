//! HTTP requests to the hosts in the tenant's `http-hosts`. A request is sent at once and is not
//! undone if the attempt fails, so send the job's id as an idempotency key where the server accepts
//! one.

use std::io::{Read, Write};

use wasip2::http::{
    outgoing_handler,
    types::{Fields, IncomingResponse, Method, OutgoingBody, OutgoingRequest, Scheme},
};

use crate::{
    Result, fatal,
    redis::{Arg, finite_bytes},
    retry,
};

#[must_use = "nothing happens until `send`"]
pub struct Request {
    method: String,
    url: String,
    headers: Vec<Result<(String, Vec<u8>)>>,
    body: Option<Result<Vec<u8>>>,
}

pub struct Response {
    pub status: u16,
    /// Name and value pairs, with the names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

pub fn request(method: &str, url: &str) -> Request {
    Request { method: method.into(), url: url.into(), headers: Vec::new(), body: None }
}

pub fn get(url: &str) -> Request {
    request("GET", url)
}

pub fn post(url: &str, body: impl Arg) -> Request {
    request("POST", url).body(body)
}

impl Request {
    pub fn header(mut self, name: &str, value: impl Arg) -> Self {
        self.headers.push(finite_bytes(value).map(|value| (name.into(), value)));
        self
    }

    pub fn body(self, body: impl Arg) -> Self {
        Self { body: Some(finite_bytes(body)), ..self }
    }

    /// Sends the request. Every status is `Ok`, even 4xx and 5xx, and redirects are not followed.
    pub fn send(self) -> Result<Response> {
        let content = self.body.transpose()?;
        let mut headers: Vec<_> = self.headers.into_iter().collect::<Result<_>>()?;
        headers
            .retain(|(name, _)| content.is_none() || !name.eq_ignore_ascii_case("content-length"));
        headers.extend(content.iter().map(|it| ("content-length".into(), it.len().to_bytes())));
        let request = Self::head(&self.method, &self.url, &headers)
            .ok_or_else(|| fatal("the request's URL, method or a header is malformed"))?;
        let body = request.body().expect("it is taken once");
        let answer = outgoing_handler::handle(request, None)?;
        // Write errors are ignored: if the connection has failed, `answer` reports why.
        let _ = Write::write_all(
            &mut body.write().expect("it is taken once"),
            &content.unwrap_or_default(),
        );
        let _ = OutgoingBody::finish(body, None);
        answer.subscribe().block();
        let answer = answer.get().expect("it is ready").expect("it is taken once");
        Response::read(&answer.map_err(|code| retry(format!("the HTTP request failed: {code:?}")))?)
    }

    fn head(method: &str, url: &str, headers: &[(String, Vec<u8>)]) -> Option<OutgoingRequest> {
        let (scheme, rest) = url.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let request = OutgoingRequest::new(Fields::from_list(headers).ok()?);
        request.set_method(&Method::Other(method.into())).ok()?;
        request.set_scheme(Some(&Scheme::Other(scheme.into()))).ok()?;
        request.set_authority(Some(authority)).ok()?;
        request
            .set_path_with_query(Some(&format!("/{}", path.strip_prefix('/').unwrap_or(path))))
            .ok()?;
        Some(request)
    }
}

impl Response {
    fn read(response: &IncomingResponse) -> Result<Self> {
        let text = |(name, value)| (name, header_text(value));
        let headers = response.headers().entries().into_iter().map(text).collect();
        let (incoming, mut body) = (response.consume().expect("it is taken once"), Vec::new());
        incoming.stream().expect("it is taken once").read_to_end(&mut body)?;
        Ok(Self { status: response.status(), headers, body })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(found, _)| found.eq_ignore_ascii_case(name))
            .map(|(_, value)| &**value)
    }
}

/// A header that is not UTF-8 is read as Latin-1, which keeps every byte.
fn header_text(value: Vec<u8>) -> String {
    String::from_utf8(value)
        .unwrap_or_else(|error| error.into_bytes().into_iter().map(char::from).collect())
}
