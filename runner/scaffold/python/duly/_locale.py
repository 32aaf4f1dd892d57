"""Makes `setlocale` refuse any locale but C. The C library would accept the name and ignore it."""

import locale
from collections.abc import Iterable

_KNOWN = (None, "", "C", "POSIX", "C.UTF-8", "C.utf8")
_set = locale.setlocale


def _set_known(category: int, locale: str | Iterable[str | None] | None = None) -> str:
    name = locale if locale is None or isinstance(locale, str) else next(iter(locale))
    # Also accept the name that `setlocale` returns, which callers pass back to restore a locale.
    if name not in _KNOWN and name != _set(category):
        raise _Error(f"unsupported locale setting {locale!r}: a handler has only the C locale")
    return _set(category, locale)


_Error = locale.Error
locale.setlocale = _set_known
