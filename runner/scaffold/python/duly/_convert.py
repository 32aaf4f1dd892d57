import json
import math
from datetime import date, time, timedelta
from decimal import Decimal
from uuid import UUID

type Delay = timedelta | float
"""A `timedelta`, or seconds."""


def millis(delay: Delay) -> int:
    """Kept within a u64, for the bindings trap on anything else."""
    if isinstance(delay, timedelta):
        return max(0, -(-delay // timedelta(milliseconds=1)))
    return math.ceil(min(max(0, round(delay * 1000, 3)), 2**53))


def utf8(text: str) -> str:
    """The bindings trap on a lone surrogate, which JSON can hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def to_bytes(value: object) -> bytes:
    """Text, bytes and exact numbers as they are; anything else as JSON."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, Decimal | UUID | date | time):
        return _as_text(value).encode()
    return to_json(value).encode()


def to_json(value: object) -> str:
    return _ENCODER.encode(value)


def _as_text(value: object) -> str:
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_text
)
