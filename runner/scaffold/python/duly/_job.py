from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from . import _json
from ._errors import Fatal


@dataclass(slots=True)
class Job:
    """The job that a handler runs.

    `text`, `parse` and `json` raise `Fatal` if they cannot read the payload, because a retry would
    get the same payload.
    """

    id: str
    """The same on every attempt, so it can serve as an idempotency key."""
    queue: str
    payload: bytes
    key: str | None
    lane: str | None
    metadata: dict[str, str]
    attempt: int
    """The number of this attempt, starting at 1."""
    max_attempts: int
    due_ms: int
    now_ms: int

    @property
    def due(self) -> datetime:
        """When the job first fell due."""
        return datetime.fromtimestamp(self.due_ms / 1000, UTC)

    @property
    def now(self) -> datetime:
        """When this attempt was claimed, by the clock of the queue's Redis."""
        return datetime.fromtimestamp(self.now_ms / 1000, UTC)

    def text(self) -> str:
        """The payload as text, without white space around it."""
        try:
            return self.payload.decode().removeprefix("\ufeff").strip()
        except UnicodeDecodeError:
            raise Fatal("the payload is not UTF-8") from None

    def parse[T](self, parser: Callable[[str], T]) -> T:
        """Parses the payload's text with `parser`: `job.parse(int)`."""
        text = self.text()
        try:
            return parser(text)
        except (ValueError, ArithmeticError, LookupError, TypeError, RecursionError) as error:
            raise Fatal(f"cannot read the payload {text[:80]!r}: {error}") from None

    def json(self) -> Any:
        """Parses the payload as JSON. A fraction becomes a `Decimal`, so money stays exact."""
        return self.parse(_json.loads)
