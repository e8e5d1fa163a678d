"""What reaches the terminal: the answer, errors and notes."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from dsv41sim import progress
from dsv41sim.errors import InputError
from dsv41sim.report.grid import RULE
from dsv41sim.report.wrap import prose, terminal_columns


def print_answer(text: str) -> None:
    try:
        _write(sys.stdout, text)
    except BrokenPipeError:  # a reader such as `head` has all that it wants
        pass
    except OSError as error:
        raise InputError(f"Cannot print the answer: {error.strerror}. Send it somewhere else.") from None


def print_message(text: str) -> None:
    """On standard error. It stays one line where that is a log, unless COLUMNS is set."""
    progress.erase()
    if "COLUMNS" in os.environ or progress.on_terminal():
        text = prose(text, terminal_columns())
    with suppress(OSError):
        _write(sys.stderr, text + "\n")


@contextmanager
def printing_notes() -> Iterator[None]:
    """Show the package's logged warnings as messages."""
    logger, handler = logging.getLogger("dsv41sim"), _Notes()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Notes(logging.Handler):
    """Each note once, however often its file is read."""

    def __init__(self) -> None:
        super().__init__()
        self.printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) not in self.printed:
            self.printed.add(note)
            print_message(note)


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    if not RULE.encode(encoding, "ignore"):
        text = text.replace(RULE, "-")
    try:
        stream.write(text.encode(encoding, "replace").decode(encoding))
        stream.flush()
    except OSError:
        with open(os.devnull, "w") as nowhere:  # or Python would flush again at exit, and fail aloud
            os.dup2(nowhere.fileno(), stream.fileno())
        raise
