"""The tenant's database.

All of an attempt's statements share one transaction, and `?` marks a parameter on every engine.
"""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from wit_world.imports import sql as host
from wit_world.imports import sql_time
from wit_world.imports.sql import Changes as Changes

from . import _json
from ._convert import Bytes, fits_int64, to_str
from ._errors import Retry, call

type Param = bool | int | float | Decimal | str | Bytes | date | time | UUID | None
"""An aware `datetime` stands for its instant. A naive one is read in the session's time zone."""
type Row = dict[str, Any]
"""A row, keyed by column name. DECIMAL is a `Decimal`; dates, times and JSON are text."""


def execute(statement: str, *params: Param) -> Changes:
    return call(host.execute, to_str(statement), [_to_value(param) for param in params])


def all(statement: str, *params: Param) -> list[Row]:
    rows = call(host.query, to_str(statement), [_to_value(param) for param in params])
    return [_to_row(rows.columns, cells) for cells in rows.values]


def optional(statement: str, *params: Param) -> Row | None:
    """Returns the first row, or `None` if there is none."""
    return next(iter(all(statement, *params)), None)


def one(statement: str, *params: Param) -> Row:
    """Returns the first row, or raises `Retry`: the job's producer may not have committed yet."""
    row = optional(statement, *params)
    if row is None:
        raise Retry(f"no row was found by: {statement}")
    return row


def rollback() -> None:
    """Undoes the attempt's statements so far.

    Call it to carry on after a statement has failed; otherwise the attempt cannot succeed.
    """
    host.rollback()


def _to_value(param: Param) -> host.Value:
    match param:
        case None:
            return host.Value_Null()
        case bool():
            return host.Value_Boolean(param)
        case int() if fits_int64(param):
            return host.Value_Integer(int(param))
        case int() | Decimal():
            return host.Value_Decimal(_json.number(param))
        case float():
            return host.Value_Real(float(param))
        case str():
            return host.Value_Text(to_str(param))
        case datetime() if param.utcoffset() is not None:
            return host.Value_Text(call(sql_time.to_session, param.astimezone(UTC).isoformat()))
        case time() if param.tzinfo is not None:
            raise ValueError("a database would drop the zone of a time without a date")
        case date() | time() | UUID():
            return host.Value_Text(str(param))
        case bytes() | bytearray() | memoryview():
            return host.Value_Bytes(bytes(param))
    raise TypeError(f"a {type(param).__name__} cannot be an SQL parameter")


def _to_row(columns: list[str], cells: list[host.Value]) -> Row:
    row = dict(zip(columns, map(_from_value, cells), strict=True))
    if len(row) < len(columns):
        for name, cell in zip(columns, cells, strict=True):
            # A join may return its key twice, so a repeated name fails only if the values differ.
            if repr(_from_value(cell)) != repr(row[name]):
                raise ValueError(f'two columns are named "{name}": rename one with AS')
    return row


def _from_value(value: host.Value) -> object:
    if isinstance(value, host.Value_Null):
        return None
    return Decimal(value.value) if isinstance(value, host.Value_Decimal) else value.value
