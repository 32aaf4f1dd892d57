"""Runs a handler so that all of its work is done within the job, or the job fails."""

import gc
import sys
import warnings
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, GeneratorType

# Python warns of these as it frees them, where nothing can catch the warning.
_never_awaited: list[RuntimeWarning] = []


def complete[T](handle: Callable[[T], object], job: T) -> object:
    _never_awaited.clear()
    result = handle(job)
    if isinstance(result, CoroutineType):
        result = _run(result)
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise TypeError("the handler returned a generator, whose work was never done")
    # A coroutine that is still held, by a global or in a cycle, has caused no warning yet.
    for held in gc.get_objects(0):
        if type(held) is CoroutineType and held.cr_frame is not None:
            raise RuntimeError(f"coroutine '{held.__qualname__}' was never awaited")
    if _never_awaited:
        raise _never_awaited[0]
    return result


def _run(coroutine: CoroutineType[object, None, object]) -> object:
    """The SDK's calls block, so an `async def` handler needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    coroutine.close()
    raise RuntimeError("the handler awaits something that needs an event loop, and there is none")


def _keep(report: sys.UnraisableHookArgs) -> None:
    if isinstance(report.exc_value, RuntimeWarning):
        _never_awaited.append(report.exc_value)
    else:
        sys.__unraisablehook__(report)


warnings.filterwarnings("error", "coroutine .* was never awaited", RuntimeWarning)
sys.unraisablehook = _keep
