"""The handler's settings.

A missing or malformed setting retries the job instead of failing it permanently, so that no job is
lost while the setting is being fixed.
"""

from collections.abc import Callable

from wit_world.imports import config as host

from ._convert import to_str
from ._errors import Retry


def get(name: str) -> str | None:
    return host.get(to_str(name))


def require(name: str) -> str:
    value = get(name)
    if value is None:
        raise Retry(f'the setting "{name}" is missing')
    return value


def parse[T](name: str, parser: Callable[[str], T], default: T) -> T:
    """Parses a setting, or returns `default` if it is unset: `config.parse("limit", int, 100)`."""
    value = get(name)
    try:
        return default if value is None else parser(value.strip())
    except (ValueError, ArithmeticError) as error:
        raise Retry(f'the setting "{name}" is malformed: {error}') from None
