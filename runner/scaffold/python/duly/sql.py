"""The tenant's database.

All of an attempt's statements share one transaction, and `?` marks a parameter on every engine.
"""

from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from wit_world.imports import sql as host
from wit_world.imports.sql import Changes as Changes

from ._errors import Retry, call

type Param = bool | int | float | Decimal | str | bytes | date | time | UUID | None
type Row = dict[str, Any]
"""Cells by their columns' names. DECIMAL is a `Decimal`; dates, times and JSON are text."""


def execute(statement: str, *params: Param) -> Changes:
    return call(host.execute, statement, [_to_value(param) for param in params])


def all(statement: str, *params: Param) -> list[Row]:
    rows = call(host.query, statement, [_to_value(param) for param in params])
    return [dict(zip(rows.columns, map(_from_value, row), strict=True)) for row in rows.values]


def optional(statement: str, *params: Param) -> Row | None:
    """The first row, if there is one."""
    return next(iter(all(statement, *params)), None)


def one(statement: str, *params: Param) -> Row:
    """The first row. Without one the job is retried: its producer may not have committed yet."""
    row = optional(statement, *params)
    if row is None:
        raise Retry(f"no row was found by: {statement}")
    return row


def rollback() -> None:
    """Undoes the statements so far. After one fails, the attempt can succeed only after this."""
    host.rollback()


def _to_value(param: Param) -> host.Value:
    match param:
        case None:
            return host.Value_Null()
        case bool():
            return host.Value_Boolean(param)
        case int() if -(2**63) <= param < 2**63:
            return host.Value_Integer(param)
        case int() | Decimal():
            return host.Value_Decimal(format(Decimal(param), "f"))
        case float():
            return host.Value_Real(param)
        case str():
            # A lone surrogate raises here, and would trap in the bindings.
            return host.Value_Text(param.encode().decode())
        case date() | time() | UUID():
            return host.Value_Text(str(param))
        case bytes():
            return host.Value_Bytes(param)
    raise TypeError(f"a {type(param).__name__} cannot be an SQL parameter")


def _from_value(value: host.Value) -> object:
    if isinstance(value, host.Value_Null):
        return None
    return Decimal(value.value) if isinstance(value, host.Value_Decimal) else value.value
