from collections.abc import Callable
from typing import Literal

from componentize_py_types import Err
from wit_world.imports import common

from ._convert import Delay, millis, printable

type Kind = Literal["denied", "invalid", "constraint", "limit", "transient", "other"]

_KINDS: tuple[Kind, ...] = ("denied", "invalid", "constraint", "limit", "transient", "other")


class Error(Exception):
    """The host refused a call. Left uncaught, it is a retry."""

    def __init__(self, kind: Kind, message: str, code: str | None = None) -> None:
        super().__init__(message if code is None else f"{message} [{code}]")
        self.kind = kind
        self.code = code
        """The server's own, such as MySQL's `1062`."""


class _Postponement(Exception):
    def __init__(self, reason: object, *, after: Delay | None = None) -> None:
        super().__init__(reason)
        self.after_ms = None if after is None else millis(after)


class Retry(_Postponement):
    """Run again, `after` this long or the handler's backoff, until the attempts are used up."""


class Snooze(_Postponement):
    """Run again without using up an attempt."""


class Fatal(Exception):
    """Go straight to the dead letters."""


def call[*Args, T](function: Callable[[*Args], T], *args: *Args) -> T:
    try:
        return function(*args)
    except Err as refusal:
        error: common.Error = refusal.value
    raise Error(_KINDS[error.kind.value], error.message, error.code)


def to_failure(error: Retry | Snooze | Fatal) -> common.Failure:
    reason = printable(str(error))
    if isinstance(error, Fatal):
        return common.Failure_Fatal(reason)
    then = common.Failure_Snooze if isinstance(error, Snooze) else common.Failure_Retry
    return then(common.Postponement(reason, error.after_ms))
