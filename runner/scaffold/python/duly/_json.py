"""JSON in which a number keeps its digits: a fraction is read as a `Decimal`, and written back."""

import json
import math
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any, NoReturn
from uuid import UUID

# A larger exponent stays in scientific notation, because writing out its zeros could fill memory.
_MAX_ZEROS = 1000


def loads(text: str) -> Any:
    return _DECODER.decode(text)


def dumps(value: object) -> str:
    """Writes JSON. A lone surrogate is escaped, so that one read from JSON round-trips."""
    return _write(value).encode(errors="backslashreplace").decode()


def number(value: int | float | Decimal) -> str:
    """Returns the number's digits. A numeric enum's member is written as its value."""
    if isinstance(value, int):
        return int.__repr__(value)
    if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
        raise ValueError(f"{value} is not a finite number")
    if isinstance(value, float):
        return float.__repr__(value)
    return format(value, "f") if abs(value.adjusted()) <= _MAX_ZEROS else str(value)


def as_text(value: str | date | time | UUID) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    return value if isinstance(value, str) else str(value)


# The standard encoder has no way to write a `Decimal` as a number.
def _write(value: object) -> str:
    match value:
        case str() | date() | time() | UUID():
            return _quote(as_text(value))
        case None:
            return "null"
        case bool():
            return "true" if value else "false"
        case int() | float() | Decimal():
            return number(value)
        case list() | tuple():
            return f"[{','.join(map(_write, value))}]"
        case Mapping():
            members = {_key(key): _write(item) for key, item in value.items()}
            if len(members) < len(value):
                raise ValueError("two keys of a dict are the same key in JSON")
            return f"{{{','.join(f'{key}:{item}' for key, item in members.items())}}}"
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")


def _key(key: object) -> str:
    written = _write(key)
    if written.startswith(("[", "{")):
        raise TypeError(f"a {type(key).__name__} cannot be a key in JSON")
    return written if written.startswith('"') else f'"{written}"'


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse)
_quote = json.JSONEncoder(ensure_ascii=False).encode
