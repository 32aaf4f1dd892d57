"""Write a duly handler as one function, `handle` in handler.py.

It takes a `Job`. What it returns is the job's result: text and bytes as they are, `None` as
nothing, anything else as JSON. Its SQL, Redis writes and follow-up jobs happen once if it returns,
and not at all if it raises.
"""

from . import _locale as _locale
from . import config, http, jobs, log, mail, redis, sql
from ._errors import Error, Fatal, Retry, Snooze
from ._job import Job

__all__ = [
    "Error",
    "Fatal",
    "Job",
    "Retry",
    "Snooze",
    "config",
    "http",
    "jobs",
    "log",
    "mail",
    "redis",
    "sql",
]
