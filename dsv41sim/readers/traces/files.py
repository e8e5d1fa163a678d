"""Opens a trace file or folder, plain or gzipped, and tells its format from its content."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.readers.traces.csv_rows import read_csv_trace
from dsv41sim.readers.traces.json_rows import Records
from dsv41sim.readers.traces.trace import Trace, collector_paused

JSON_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")
MAX_RECORD_CHARS = 256 * 2**20  # one line, or one JSON document


@collector_paused()
def read_trace(path: PathLike, block_size: int | None = None) -> Trace:
    """Read a Mooncake, Bailian, Weka, Azure, BurstGPT or plain CSV trace.

    A folder is one trace made of its JSON files. `block_size` is the tokens per block id, where
    that is not the format's usual.
    """
    path = Path(path).expanduser()
    if block_size is not None and block_size < 1:
        raise InputError(f"block_size must be at least 1, not {block_size}")
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.name.lower().endswith(JSON_SUFFIXES))
    records = Records(block_size)
    for file in files:
        with _opened(file) as stream:
            rest, head = _lines(file, stream), []
            for line in rest:
                head.append(line)
                if not line.isspace():
                    break
            first, lines = "".join(head).strip(), chain(head, rest)
            if first.startswith("{") and not first.endswith(("{", "[", ",")):
                records.add_lines(file.name, lines)
            elif first.startswith(("{", "[")):
                records.add_document(file.name, first + "\n" + _limited(file, stream.read(MAX_RECORD_CHARS)))
            elif first and file == path:
                return read_csv_trace(file.name, lines)
            elif first:
                raise InputError(f"{file} is not JSON; a trace folder holds JSON traces only")
    if not records.arrival_s:
        raise InputError(f"{path} holds no requests")
    return records.trace(path.resolve().name)


@contextmanager
def _opened(file: Path) -> Iterator[TextIO]:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opener(file, "rt", encoding="utf-8-sig") as stream:
            yield stream
    except UnicodeDecodeError:
        raise InputError(
            f"{file} is not UTF-8 text; save it as UTF-8, or name it .gz if it is gzipped"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {file}: {getattr(error, 'strerror', 0) or error}") from None


def _lines(file: Path, stream: TextIO) -> Iterator[str]:
    while line := stream.readline(MAX_RECORD_CHARS):
        yield _limited(file, line)


def _limited(file: Path, text: str) -> str:
    if len(text) >= MAX_RECORD_CHARS:
        raise InputError(f"{file} has a record of over 256 MiB; write one request a line")
    return text
