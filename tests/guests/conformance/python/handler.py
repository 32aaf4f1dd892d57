"""Makes the value that its payload describes, and sends it by one route, as ../src/lib.rs does."""

import locale
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Any

from duly import Job, config, http, jobs, log, mail, redis, sql

type Table = dict[str, Callable[[], Any]]

HELD: list[object] = []


def handle(job: Job) -> object:
    if job.queue == "echo":
        is_labelled = job.key is not None and job.key == job.lane == job.metadata.get("note")
        return job.key if is_labelled else job.payload
    order = job.json()
    return send(job, order, make(job, order["kind"], order["text"]))


def make(job: Job, kind: str, text: str) -> Any:
    kinds: Table = {
        "null": lambda: None,
        "boolean": lambda: text == "true",
        "text": lambda: text,
        "bytes": lambda: bytes.fromhex(text),
        "integer": lambda: int(text),
        "float": lambda: float(text),
        "decimal": lambda: Decimal(text),
        "instant": lambda: datetime.fromisoformat(text),
        "now": lambda: job.now,
        "json": lambda: replace(job, payload=text.encode()).json(),
        "cell": lambda: sql.one(text)["v"],
        "stored": lambda: redis.read("GET", text, binary=True),
        "stored-text": lambda: redis.get(text),
        "native": lambda: natives(job)[text](),
    }
    return kinds[kind]()


def send(job: Job, order: dict[str, Any], value: Any) -> object:
    """`to` is a URL, or the statements that write the value and read it back."""
    key, to = f"value:{job.id}", order["to"]
    match order["via"]:
        case "result":
            return value
        case "follow-up":
            return jobs.enqueue("echo", value)
        case "labels":
            return jobs.enqueue("echo", key=value, lane=value, metadata={"note": value})
        case "priority":
            return jobs.enqueue("echo", priority=value)
        case "delay":
            return jobs.enqueue("echo", after=value)
        case "at":
            return jobs.enqueue("echo", at=value)
        case "redis":
            redis.set(key, value)
        case "score":
            redis.step("add", writes=[("ZADD", key, value, "member")])
            return str(redis.zscore(key, "member"))
        case "step":
            redis.step("set", writes=[("SET", key, value)])
            return redis.read("GET", key, binary=True)
        case "check":
            check: redis.Check = (("GET", "ten"), ">", value)
            return bool(redis.step("check", checks=[check], writes=[("SET", key, 1)]))
        case "mail":
            file = mail.Attachment("value", "application/octet-stream", value)
            mail.send("ada@example.org", "A value", "It is attached.", attachments=[file])
        case "http" if order["kind"] == "json":
            return http.post(to[0], json=value).json()
        case "http":
            return http.post(to[0], body=value).body
        case "http-text":
            return http.post(to[0], body=value).text()
        case "config":
            return config.require("value")
        case "log":
            log.info(value)
        case "sql":
            sql.execute(to[0], value)
            return sql.one(to[1])["v"]
        case other:
            raise LookupError(f"{other} is not a route")
    return None


def natives(job: Job) -> Table:
    """Values and habits that only Python has."""

    async def push(item: str) -> None:
        redis.rpush(job.id, item)

    async def push_both() -> None:
        await push("a")
        await push("b")

    def push_lazily() -> Iterator[None]:
        redis.rpush(job.id, "a")
        yield

    def push_unheard() -> None:
        with warnings.catch_warnings(action="ignore"):
            _ = push("a") is None

    return {
        "lone surrogate": lambda: "\ud83d",
        "set": lambda: {1},
        "bytes in JSON": lambda: {"file": job.payload},
        "NaN in JSON": lambda: {"price": Decimal("NaN")},
        "view of bytes": lambda: memoryview(b"\x01\x00\xff\x02")[1:3],
        "buffer": lambda: bytearray(b"\x00\xff"),
        "keys that collide": lambda: {1: "a", "1": "b"},
        "naive datetime": lambda: datetime(2027, 1, 31, 18),
        "time in a zone": lambda: time(18, tzinfo=UTC),
        "unknown option": lambda: http.get("", params={}),  # type: ignore[call-arg]
        "coroutine": push_both,
        "unawaited coroutine": lambda: push("a") is None,
        "held coroutine": lambda: HELD.append(push("a")),
        "coroutine without warnings": push_unheard,
        "generator": push_lazily,
        "number in a locale": lambda: locale.setlocale(locale.LC_ALL, "de_DE.UTF-8"),
        "the C locale": lambda: locale.setlocale(locale.LC_TIME, "C"),
    }
