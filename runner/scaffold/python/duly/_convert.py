"""Converts values to the host's types. A conversion that would change a value raises.

Types and ranges are checked here because the bindings trap on a wrong one, and a handler cannot
catch a trap.
"""

import math
from datetime import date, time, timedelta
from decimal import Decimal
from uuid import UUID

from . import _json

type Delay = timedelta | float | Decimal
"""A `timedelta`, or seconds."""

type Bytes = bytes | bytearray | memoryview

_MAX_MILLIS = 2**53


def millis(delay: Delay) -> int:
    """Converts to milliseconds, rounded up so that nothing runs early. Negatives become 0."""
    if isinstance(delay, timedelta):
        return max(0, -(-delay // timedelta(milliseconds=1)))
    if isinstance(delay, bool) or not isinstance(delay, int | float | Decimal):
        raise TypeError(f"a delay is a timedelta or seconds, not {delay!r}")
    if not math.isfinite(delay) or delay * 1000 > _MAX_MILLIS:
        raise ValueError(f"{delay} is not a number of seconds")
    return max(0, math.ceil(round(float(delay) * 1000, 3)))


def fits_int64(integer: int) -> bool:
    return -(2**63) <= integer < 2**63


def printable(text: str) -> str:
    """Escapes lone surrogates instead of raising, so that logs and errors always get through."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def to_str(text: object) -> str:
    """Returns `text`. Raises on another type, or on a lone surrogate, which JSON can hold."""
    if not isinstance(text, str):
        raise TypeError(f"expected text, not a value of type {type(text).__name__}")
    return text.encode().decode()


def to_label(value: object) -> str:
    """Converts a key, lane, metadata or header value to text, from a number, date or UUID too."""
    if isinstance(value, float | Decimal):
        return _json.number(value)
    if isinstance(value, int | date | time | UUID):
        return str(value)
    return to_str(value)


def to_bytes(value: object) -> bytes:
    """Passes bytes through, encodes text, dates and UUIDs as text, and anything else as JSON."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | date | time | UUID):
        return _json.as_text(value).encode()
    return _json.dumps(value).encode()
