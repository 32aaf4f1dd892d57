from collections.abc import Callable
from typing import Literal

from componentize_py_types import Err
from wit_world.imports import common

from ._convert import Delay, millis, printable

type Kind = Literal["denied", "invalid", "constraint", "limit", "transient", "other"]

_KINDS: tuple[Kind, ...] = ("denied", "invalid", "constraint", "limit", "transient", "other")


class Error(Exception):
    """A call to the host, such as SQL, Redis or mail, failed. If uncaught, the job is retried."""

    def __init__(self, kind: Kind, message: str, code: str | None = None) -> None:
        super().__init__(message if code is None else f"{message} [{code}]")
        self.kind = kind
        self.code = code
        """The error code from the server behind the call, such as MySQL's `1062`."""


class _Postponement(Exception):
    def __init__(self, reason: object, *, after: Delay | None = None) -> None:
        super().__init__(reason)
        self.after_ms = None if after is None else millis(after)


class Retry(_Postponement):
    """Raise to run the job again, until its attempts are used up. `after` replaces the backoff."""


class Snooze(_Postponement):
    """Raise to run the job again without using up an attempt. `after` replaces the backoff."""


class Fatal(Exception):
    """Raise to make the job a dead letter at once, whatever attempts it has left."""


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
