"""A line on standard error that says what long work is at. It shows only on a terminal."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from shutil import get_terminal_size
from threading import Event, Thread
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

QUIET_S = 1.0  # work that ends sooner shows nothing
REDRAW_S = 0.2
_ERASE = "\r\x1b[K"


@dataclass(eq=False)
class _Task:
    label: str
    total: float | None
    done: float = 0

    def advance_to(self, done: float) -> None:
        self.done = done

    def __str__(self) -> str:
        if self.total:
            return f"{self.label} {min(self.done / self.total, 1):.0%}"
        return f"{self.label} {self.done:,.0f}" if self.done else self.label


_tasks: list[_Task] = []  # the outermost first
_drawn = Event()


@contextmanager
def working(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show `label` while the block runs. It gets a cheap function to call with how much is done."""
    task, stop = _Task(label, total), Event()
    drawer = Thread(target=_draw, args=(stop,), daemon=True) if not _tasks and on_terminal() else None
    _tasks.append(task)
    try:
        if drawer:
            drawer.start()
        yield task.advance_to
    finally:
        _tasks.remove(task)
        if drawer:
            stop.set()
            drawer.join()
            erase()


def tracked(items: Iterable[T], label: str, total: float | None = None) -> Iterator[T]:
    """The items, with the share or the number of them that is done."""
    with working(label, len(items) if isinstance(items, Sized) else total) as advance_to:
        for done, item in enumerate(items, 1):
            yield item
            advance_to(done)


def erase() -> None:
    """Clear the line, so that other text can take its place."""
    if _drawn.is_set():
        _drawn.clear()
        _write(_ERASE)


def hide() -> None:
    """For a worker process: its parent owns the terminal."""
    _tasks.append(_Task("", None))


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _draw(stop: Event) -> None:
    start, pause_s = monotonic(), QUIET_S
    while not stop.wait(pause_s):
        line = f"[{monotonic() - start:.0f} s] " + ": ".join(map(str, _tasks[-2:]))
        _drawn.set()
        _write(_ERASE + line[: get_terminal_size().columns - 1])
        pause_s = REDRAW_S


def _write(text: str) -> None:
    """Past `sys.stderr`, whose lock a worker forked at this moment would inherit held."""
    with suppress(OSError):
        os.write(sys.stderr.fileno(), text.encode(errors="replace"))
