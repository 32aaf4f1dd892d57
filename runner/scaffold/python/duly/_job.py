from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from . import _json
from ._errors import Fatal


@dataclass(slots=True)
class Job:
    """A payload that cannot be read never will be, so `text`, `parse` and `json` raise `Fatal`."""

    id: str
    """The same on every attempt: fit for an idempotency key."""
    queue: str
    payload: bytes
    key: str | None
    lane: str | None
    metadata: dict[str, str]
    attempt: int
    """1 on the first run."""
    max_attempts: int
    due_ms: int
    now_ms: int

    @property
    def due(self) -> datetime:
        """When the job first fell due."""
        return datetime.fromtimestamp(self.due_ms / 1000, UTC)

    @property
    def now(self) -> datetime:
        """When this attempt was claimed, by the queue's clock."""
        return datetime.fromtimestamp(self.now_ms / 1000, UTC)

    def text(self) -> str:
        """The payload as text, without white space around it."""
        try:
            return self.payload.decode().removeprefix("\ufeff").strip()
        except UnicodeDecodeError:
            raise Fatal("the payload is not UTF-8") from None

    def parse[T](self, parser: Callable[[str], T]) -> T:
        """The text as a function reads it: `job.parse(int)`."""
        text = self.text()
        try:
            return parser(text)
        except (ValueError, ArithmeticError, LookupError, TypeError, RecursionError) as error:
            raise Fatal(f"cannot read the payload {text[:80]!r}: {error}") from None

    def json(self) -> Any:
        """A number with a fraction is a `Decimal`, so that money stays exact when passed on."""
        return self.parse(_json.loads)
