"""Follow-up jobs. They are staged, and exist only once this job has completed."""

from collections.abc import Mapping
from datetime import UTC, datetime

from wit_world.imports import jobs as host

from ._convert import Delay, millis, to_bytes, to_label, to_str
from ._errors import call


def enqueue(
    queue: str,
    payload: object = b"",
    *,
    after: Delay | None = None,
    at: datetime | None = None,
    key: str | None = None,
    replace: bool = False,
    lane: str | None = None,
    priority: int = 0,
    metadata: Mapping[str, str] | None = None,
) -> str:
    """Stages a job and returns its future id. A payload that is not text or bytes is sent as JSON.

    If a job with the same `key` is waiting, the new job is dropped, or takes its place if `replace`
    is set. Jobs that share a `lane` run one at a time, in order. Among due jobs, a higher
    `priority` runs first.
    """
    if isinstance(priority, bool) or not isinstance(priority, int) or not -128 <= priority <= 127:
        raise ValueError("a priority is a whole number from -128 to 127")
    job = host.NewJob(
        queue=to_str(queue),
        payload=to_bytes(payload),
        due=_due(after, at),
        key=None if key is None else to_label(key),
        on_duplicate=host.OnDuplicate.REPLACE if replace else host.OnDuplicate.DROP,
        lane=None if lane is None else to_label(lane),
        priority=priority,
        metadata=[(to_str(name), to_label(value)) for name, value in (metadata or {}).items()],
    )
    return call(host.enqueue, job)


def cancel(queue: str, key: str) -> None:
    """Removes the waiting job with this key, if there is one."""
    call(host.cancel, to_str(queue), to_label(key))


def _due(after: Delay | None, at: datetime | None) -> host.Due:
    if at is None:
        return host.Due_Now() if after is None else host.Due_AfterMs(millis(after))
    if after is not None:
        raise ValueError("give `after` or `at`, not both")
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise ValueError(f"`at` is a datetime with a time zone, not {at!r}")
    return host.Due_AtMs(millis(at - datetime.fromtimestamp(0, UTC)))
