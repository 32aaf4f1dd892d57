"""Logging. Each line is stored with the attempt. `print` writes at the level `info`."""

from wit_world.imports import log as host

from ._convert import printable


def debug(*parts: object) -> None:
    _write(host.Level.DEBUG, parts)


def info(*parts: object) -> None:
    _write(host.Level.INFO, parts)


def warn(*parts: object) -> None:
    _write(host.Level.WARN, parts)


def error(*parts: object) -> None:
    _write(host.Level.ERROR, parts)


def _write(level: host.Level, parts: tuple[object, ...]) -> None:
    host.write(level, printable(" ".join(map(str, parts))))
