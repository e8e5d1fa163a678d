"""Names for the pieces of a forward pass, so that each can be counted or timed by itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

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


class _FlopCounter(TorchDispatchMode):
    """Torch's own FLOP formulas, without the bookkeeping by module that slows FlopCounterMode."""

    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result


@contextmanager
def recording(count_flops: bool = False) -> Iterator[list[Call]]:
    """Every operator that runs inside, with its matmul FLOPs as torch counts them if asked.

    FLOPs outside any operator are listed last, under "other".
    """
    calls: list[Call] = []
    counter = _FlopCounter()

    def record(name: str, run: "partial[Any]") -> Any:
        before = counter.flops
        result = run()
        calls.append(Call(name, run, result, counter.flops - before))
        return result

    token = _recorder.set(record)
    try:
        with counter if count_flops else nullcontext():
            yield calls
    finally:
        _recorder.reset(token)
    if stray := counter.flops - sum(call.flops for call in calls):
        calls.append(Call("other", partial(int), None, stray))
