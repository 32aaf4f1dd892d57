"""Values on their way to the host. What cannot be converted faithfully raises.

The bindings trap on a value of the wrong type or range, which no handler could catch.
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
    """Rounded up, so that nothing runs early. A negative delay is over already."""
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
    """For messages, which must get through: a lone surrogate is written as its escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def to_str(text: object) -> str:
    """Raises on another type, and on a lone surrogate, which JSON can hold."""
    if not isinstance(text, str):
        raise TypeError(f"expected text, not a value of type {type(text).__name__}")
    return text.encode().decode()


def to_label(value: object) -> str:
    """A key, a lane, metadata or a header: text, or a plain value such as an id."""
    if isinstance(value, float | Decimal):
        return _json.number(value)
    if isinstance(value, int | date | time | UUID):
        return str(value)
    return to_str(value)


def to_bytes(value: object) -> bytes:
    """Text, bytes, dates and UUIDs as they are; anything else as JSON."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | date | time | UUID):
        return _json.as_text(value).encode()
    return _json.dumps(value).encode()
