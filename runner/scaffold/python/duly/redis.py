"""The tenant's Redis keys.

Reads happen at once. Writes are staged, and are applied once, when the job completes. To write
during the attempt, use a `step`.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from wit_world.imports import redis as host

from ._convert import Bytes, Delay, fits_int64, millis, to_bytes, to_str
from ._errors import call

type Arg = str | Bytes | int | float | Decimal
type Command = tuple[str, *tuple[Arg, ...]]
type Comparison = Literal["==", "!=", "<", "<=", ">", ">="]
type Check = tuple[Command, Comparison, int | str | bytes | None]

_COMPARISONS = dict(zip(("==", "!=", "<", "<=", ">", ">="), host.Comparison, strict=True))


@dataclass(slots=True)
class Verdict:
    """The outcome of a `step`. It is truthy if the writes were applied."""

    replies: list[Any]
    """Each write's reply. Strings are `str`, or `bytes` where they are not UTF-8."""
    refused: int | None
    """The index of the first check that did not hold, or `None` if the writes were applied."""

    def __bool__(self) -> bool:
        return self.refused is None


def read(name: str, *args: Arg, binary: bool = False) -> Any:
    """Runs any read command. Strings in the reply are `str`, or `bytes` if `binary` is set."""
    return _reply(call(host.read, _command(name, *args)), bytes if binary else _decode)


def write(name: str, *args: Arg) -> None:
    """Stages any write command: `redis.write("LTRIM", key, 0, 99)`."""
    call(host.write, _command(name, *args))


def step(name: str, *, checks: Iterable[Check] = (), writes: Iterable[Command]) -> Verdict:
    """Writes now, atomically, if the checks hold, and at most once for each job and `name`.

    A later attempt gets the first verdict back, and a failure afterwards does not undo the writes.

        redis.step("take", checks=[(("GET", "stock"), ">", 0)], writes=[("DECR", "stock")])
    """
    tests = [
        host.Check(_command(*read), _COMPARISONS[how], _scalar(to)) for read, how, to in checks
    ]
    verdict = call(host.write_now, to_str(name), tests, [_command(*write) for write in writes])
    if isinstance(verdict, host.Verdict_Refused):
        return Verdict([], verdict.value)
    return Verdict([_reply(reply, _text_or_bytes) for reply in verdict.value], None)


def exists(key: Arg) -> bool:
    return bool(read("EXISTS", key))


def get(key: Arg) -> str | None:
    return _text(read("GET", key))


def hget(key: Arg, field: Arg) -> str | None:
    return _text(read("HGET", key, field))


def hgetall(key: Arg) -> dict[str, str]:
    items = read("HGETALL", key)
    return dict(zip(items[::2], items[1::2], strict=True))


def llen(key: Arg) -> int:
    return int(read("LLEN", key))


def lrange(key: Arg, first: Arg, last: Arg) -> list[str]:
    return list(read("LRANGE", key, first, last))


def scard(key: Arg) -> int:
    return int(read("SCARD", key))


def sismember(key: Arg, member: Arg) -> bool:
    return bool(read("SISMEMBER", key, member))


def smembers(key: Arg) -> list[str]:
    return list(read("SMEMBERS", key))


def zscore(key: Arg, member: Arg) -> float | None:
    score = read("ZSCORE", key, member)
    return None if score is None else float(score)


def delete(key: Arg) -> None:
    write("DEL", key)


def set(key: Arg, value: Arg) -> None:
    write("SET", key, value)


def incrby(key: Arg, amount: Arg) -> None:
    write("INCRBY", key, amount)


def hset(key: Arg, field: Arg, value: Arg) -> None:
    write("HSET", key, field, value)


def hdel(key: Arg, field: Arg) -> None:
    write("HDEL", key, field)


def hincrby(key: Arg, field: Arg, amount: Arg) -> None:
    write("HINCRBY", key, field, amount)


def lpush(key: Arg, element: Arg) -> None:
    write("LPUSH", key, element)


def rpush(key: Arg, element: Arg) -> None:
    write("RPUSH", key, element)


def sadd(key: Arg, member: Arg) -> None:
    write("SADD", key, member)


def srem(key: Arg, member: Arg) -> None:
    write("SREM", key, member)


def zadd(key: Arg, score: Arg, member: Arg) -> None:
    write("ZADD", key, score, member)


def zrem(key: Arg, member: Arg) -> None:
    write("ZREM", key, member)


def expire(key: Arg, after: Delay) -> None:
    write("PEXPIRE", key, millis(after))


def _command(name: str, *args: Arg) -> host.Command:
    if None in args:
        raise TypeError(f"an argument of {name} is None")
    # Only a sorted set has a use for infinity: as a score, or as the end of a range.
    takes_infinity = to_str(name).startswith(("Z", "z"))
    return host.Command(name, [_argument(arg, takes_infinity) for arg in args])


def _argument(arg: Arg, takes_infinity: bool) -> bytes:
    if takes_infinity and isinstance(arg, float) and math.isinf(arg):
        return str(arg).encode()
    return to_bytes(arg)


def _scalar(operand: Arg | None) -> host.Scalar:
    if operand is None:
        return host.Scalar_Nil()
    if isinstance(operand, bool) or not isinstance(operand, int | float | Decimal):
        return host.Scalar_Bytes(to_bytes(operand))
    # Only 64-bit integers compare as numbers. Others would compare as text, where 9.5 is above 10.
    if not math.isfinite(operand) or operand != int(operand) or not fits_int64(int(operand)):
        raise ValueError(f"a check compares with a 64-bit whole number, not {operand}")
    return host.Scalar_Integer(int(operand))


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        error.reason = "the value is not UTF-8: read it with binary=True"
        raise


def _text_or_bytes(data: bytes) -> str | bytes:
    """Falls back to bytes, because raising would lose the replies to writes already made."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _reply(reply: host.Reply, decode: Callable[[bytes], object]) -> Any:
    def plain(scalar: host.Scalar) -> object:
        if isinstance(scalar, host.Scalar_Bytes):
            return decode(scalar.value)
        return None if isinstance(scalar, host.Scalar_Nil) else scalar.value

    if isinstance(reply, host.Reply_One):
        return plain(reply.value)
    if isinstance(reply, host.Reply_Many):
        return [plain(item) for item in reply.value]
    return [[plain(item) for item in items] for items in reply.value]


def _text(reply: object) -> str | None:
    return None if reply is None else str(reply)
