"""Refuses the locales that there is no data for. The C library takes any name, and stays in C."""

import locale
from collections.abc import Iterable

_KNOWN = (None, "", "C", "POSIX", "C.UTF-8", "C.utf8")
_set = locale.setlocale


def _set_known(category: int, locale: str | Iterable[str | None] | None = None) -> str:
    name = locale if locale is None or isinstance(locale, str) else next(iter(locale))
    # What `setlocale` gave may be passed back, to restore it.
    if name not in _KNOWN and name != _set(category):
        raise _Error(f"unsupported locale setting {locale!r}: a handler has only the C locale")
    return _set(category, locale)


_Error = locale.Error
locale.setlocale = _set_known
