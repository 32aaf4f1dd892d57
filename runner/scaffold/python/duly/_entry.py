"""The component's export. Every module imported here is in the instances' start-up snapshot."""

# The standard library imports these lazily, which would fail at run time, when there are no files.
import _strptime  # type: ignore[import-not-found,unused-ignore]  # noqa: F401
import encodings.ascii
import encodings.cp437
import encodings.idna
import encodings.latin_1
import encodings.unicode_escape
import encodings.utf_8_sig
import encodings.utf_16  # noqa: F401
import gc
import os
import random
import sys
import traceback
from collections.abc import Callable

import handler
import wit_world
from componentize_py_types import Err
from wit_world.imports import common

from . import _work, log
from ._convert import printable, to_bytes
from ._errors import Fatal, Retry, Snooze, to_failure
from ._job import Job

_SDK = os.path.dirname(__file__) + "/"
_PROJECT = os.path.dirname(handler.__file__) + "/"
_HANDLE: Callable[[Job], object] = handler.handle


class WitWorld(wit_world.WitWorld):
    def handle(self, job: common.Job) -> bytes:
        # Reseed, because every instance starts with the random state that the build left.
        random.seed(int.from_bytes(os.urandom(16)))
        try:
            result = _work.complete(_HANDLE, _job(job))
            return b"" if result is None else to_bytes(result)
        except (Retry, Snooze, Fatal) as error:
            failure = to_failure(error)
        except BaseException as error:
            failure = _uncaught(error)
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
        raise Err(failure)


def _job(job: common.Job) -> Job:
    return Job(
        id=job.id,
        queue=job.queue,
        payload=job.payload,
        key=job.key,
        lane=job.lane,
        metadata=dict(job.metadata),
        attempt=job.attempt,
        max_attempts=job.max_attempts,
        due_ms=job.due_ms,
        now_ms=job.now_ms,
    )


def _uncaught(error: BaseException) -> common.Failure:
    frames = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_SDK)
    ]
    message = f"{type(error).__name__}: {error}"
    trace = [f"  at {name} ({file.removeprefix(_PROJECT)}:{line})" for file, line, name in frames]
    log.error("\n".join([message, *trace[:-21:-1]]))
    for file, line, _ in reversed(frames):
        if file.startswith(_PROJECT):
            message += f" ({file.removeprefix(_PROJECT)}:{line})"
            break
    return common.Failure_Retry(common.Postponement(printable(message), None))


# Empty the youngest GC generation before the snapshot, because `_work` scans it after each job.
gc.collect()
