"""Names for the pieces of a forward pass, so that each can be counted or timed by itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from torch.utils.flop_counter import FlopCounterMode

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Call:
    """One run of an operator. `repeat` runs it again, and holds its arguments."""

    name: str
    repeat: "partial[Any]"
    result: Any
    flops: int


_recorder: ContextVar[Callable[[str, "partial[Any]"], Any] | None] = ContextVar("recorder", default=None)


def operator(name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Mark a function as one operator. Operators do not nest, and running one twice is harmless."""

    def mark(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            recorder = _recorder.get()
            if recorder is None:
                return function(*args, **kwargs)
            result: R = recorder(name, partial(function, *args, **kwargs))
            return result

        return run

    return mark


@contextmanager
def recording(count_flops: bool = False) -> Iterator[list[Call]]:
    """Every operator that runs inside, with its matmul FLOPs as torch counts them if asked.

    FLOPs outside any operator are listed last, under "other".
    """
    calls: list[Call] = []
    counter = FlopCounterMode(display=False)

    def record(name: str, run: "partial[Any]") -> Any:
        before = counter.get_total_flops()
        result = run()
        calls.append(Call(name, run, result, counter.get_total_flops() - before))
        return result

    token = _recorder.set(record)
    try:
        with counter if count_flops else nullcontext():
            yield calls
    finally:
        _recorder.reset(token)
    if stray := counter.get_total_flops() - sum(call.flops for call in calls):
        calls.append(Call("other", partial(int), None, stray))
