"""Runs a handler so that all of its work is done within the job, or the job fails."""

import gc
import warnings
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, GeneratorType

# The names of the coroutines that were freed without having run.
_never_awaited: list[str] = []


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
            _note(held)
    if _never_awaited:
        raise RuntimeError(f"coroutine '{_never_awaited[0]}' was never awaited")
    return result


def _run(coroutine: CoroutineType[object, None, object]) -> object:
    """The SDK's calls block, so an `async def` handler needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    coroutine.close()
    raise RuntimeError("the handler awaits something that needs an event loop, and there is none")


def _note(coroutine: CoroutineType[object, object, object]) -> None:
    _never_awaited.append(coroutine.__qualname__)


# Python calls this hook when it frees a coroutine that was never awaited. Catching the usual
# warning instead would be unreliable, because filters can hide it.
warnings._warn_unawaited_coroutine = _note  # type: ignore[attr-defined]
