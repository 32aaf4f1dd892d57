"""HTTP requests to the hosts in the tenant's `http-hosts`.

A request is sent at once and is not undone if the attempt fails, so send the job's id as an
idempotency key where the server accepts one.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack
from urllib.parse import quote, urlsplit

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams, types

from . import _json
from ._convert import Bytes, Delay, millis, to_bytes, to_label, to_str
from ._errors import Error, Fatal

# WASI allows no more in one blocking write.
_WRITE_SIZE = 4096
_DENIED = (types.ErrorCode_HttpRequestDenied, types.ErrorCode_DestinationIpProhibited)


class Options(TypedDict, total=False):
    headers: Mapping[str, str]
    body: str | Bytes
    json: object
    timeout: Delay
    """Limits connecting and each wait for the server, not the request as a whole."""


@dataclass(slots=True)
class Response:
    status: int
    headers: dict[str, str]
    """Keyed by lower-case name. A repeated header's values are joined with commas."""
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def text(self) -> str:
        """Decodes the body in its declared charset, UTF-8 by default. Raises on invalid bytes."""
        declared = re.search(r'charset="?([\w-]+)', self.headers.get("content-type", ""), re.I)
        return self.body.decode(declared[1] if declared else "utf-8")

    def json(self) -> Any:
        """Parses the body as JSON. A number with a fraction becomes a `Decimal`."""
        return _json.loads(self.body.decode("utf-8-sig"))


def get(url: str, **options: Unpack[Options]) -> Response:
    return request("GET", url, **options)


def post(url: str, **options: Unpack[Options]) -> Response:
    return request("POST", url, **options)


def request(method: str, url: str, **options: Unpack[Options]) -> Response:
    """Sends a request. No status raises, not even 4xx or 5xx, and redirects are not followed."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"`{min(unknown)}` is not an option; use headers, body, json, timeout")
    if "body" in options and "json" in options:
        raise TypeError("give `body` or `json`, not both")
    headers = {
        to_str(name).lower(): value if isinstance(value, bytes) else to_label(value).encode()
        for name, value in options.get("headers", {}).items()
    }
    given = options.get("body")
    body = b"" if given is None else to_bytes(given)
    if "json" in options:
        body = _json.dumps(options["json"]).encode()
        headers.setdefault("content-type", b"application/json")
    if body or method.upper() not in ("GET", "HEAD"):
        headers["content-length"] = b"%d" % len(body)
    try:
        head = _head(to_str(method).upper(), to_str(url), headers)
    except Err, ValueError:
        raise Fatal("the request's URL, method or a header is malformed") from None
    try:
        return _exchange(head, body, options.get("timeout"))
    except Err as failure:
        cause = failure.value
    why = type(cause).__name__.partition("_")[2]
    raise Error("denied" if isinstance(cause, _DENIED) else "transient", "HTTP failed", why)


def _head(method: str, url: str, headers: Mapping[str, bytes]) -> types.OutgoingRequest:
    parts = urlsplit(url)
    scheme: types.Scheme = types.Scheme_Https() if parts.scheme == "https" else types.Scheme_Http()
    if parts.scheme not in ("http", "https"):
        raise ValueError(url)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    fields = types.Fields.from_list(list(headers.items()))
    head = types.OutgoingRequest(fields)
    head.set_method(types.Method_Other(method))
    head.set_scheme(scheme)
    head.set_authority(parts.netloc)
    head.set_path_with_query(quote(target, safe="%/?:@!$&'()*+,;=[]"))
    return head


def _exchange(head: types.OutgoingRequest, body: bytes, timeout: Delay | None) -> Response:
    options = types.RequestOptions()
    if timeout is not None:
        nanoseconds = min(millis(timeout) * 1_000_000, 2**63)
        options.set_connect_timeout(nanoseconds)
        options.set_first_byte_timeout(nanoseconds)
        options.set_between_bytes_timeout(nanoseconds)
    outgoing = head.body()
    with outgoing_handler.handle(head, options) as pending:
        # Write errors are ignored: if the connection has failed, `answer` reports why.
        with suppress(Err), outgoing.write() as stream:
            for start in range(0, len(body), _WRITE_SIZE):
                stream.blocking_write_and_flush(body[start : start + _WRITE_SIZE])
        with suppress(Err):
            types.OutgoingBody.finish(outgoing, None)
        with pending.subscribe() as ready:
            ready.block()
        answer = pending.get()
        assert isinstance(answer, Ok), "it is ready, and is taken once"
        if isinstance(answer.value, Err):
            raise answer.value
        with answer.value.value as response:
            return _read(response)


def _read(response: types.IncomingResponse) -> Response:
    headers: dict[str, str] = {}
    with response.headers() as fields:
        for name, raw in fields.entries():
            value = _header_text(raw)
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    body = bytearray()
    with response.consume() as incoming, incoming.stream() as stream:
        try:
            while True:
                body += stream.blocking_read(1 << 16)
        except Err as end:
            why = end.value
    if isinstance(why, streams.StreamError_LastOperationFailed):
        raise Error("transient", f"the HTTP response broke off: {why.value.to_debug_string()}")
    return Response(response.status(), headers, bytes(body))


def _header_text(raw: bytes) -> str:
    """A header that is not UTF-8 is read as Latin-1, which keeps every byte."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")
