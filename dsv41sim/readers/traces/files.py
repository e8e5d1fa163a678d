"""Opens a trace file or folder, plain or gzipped, and tells its format from its content."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, note_input
from dsv41sim.progress import tracked
from dsv41sim.readers.traces.csv_rows import read_csv_trace
from dsv41sim.readers.traces.json_rows import Records
from dsv41sim.readers.traces.times import TimeOptions
from dsv41sim.readers.traces.trace import Trace, collector_paused

JSON_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz", ".ndjson", ".ndjson.gz")
MAX_RECORD_CHARS = 256 * 2**20  # one line, or one JSON document
MAX_UNZIPPED_BYTES = 4 * 2**30
# Published traces unzip to at most 100 times their size. Below a few MiB, the ratio does no harm.
MAX_EXPANSION, FREE_UNZIPPED_BYTES = 250, 16 * 2**20
MAX_BLANK_CHARS = 4 * 2**20
CHUNK = 2**20


@collector_paused()
def read_trace(
    path: PathLike, block_size: int | None = None, time_unit: str | None = None, date_order: str | None = None
) -> Trace:
    """Read a table or JSON records of requests. A folder is one trace made of its JSON files.

    `block_size` is the tokens per block id, where that is not the format's usual. `time_unit` and
    `date_order` are needed where the trace does not show them.
    """
    options = TimeOptions.parse(time_unit, date_order)
    path = Path(path).expanduser()
    if block_size is not None and block_size < 1:
        raise InputError(f"block_size must be at least 1, not {block_size}")
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.name.lower().endswith(JSON_SUFFIXES))
    for file in files:
        note_input(file)
    records = Records(block_size, options)
    for file in tracked(files, "Reading the trace"):
        with _opened(file) as stream:
            rest, head = _lines(file, stream), []
            for line in rest:
                head.append(line)
                if not line.isspace():
                    break
            first, lines = "".join(head).strip(), chain(head, rest)
            if first.startswith("{") and not first.endswith(("{", "[", ",")):
                records.add_lines(file.name, lines)
            elif re.match(r"\{|\[\s*($|[][{])", first):
                records.add_document(file.name, _document(file, lines))
            elif first and file == path:
                return read_csv_trace(file.name, lines, block_size, options)
            elif first:
                raise InputError(f"{file} is not JSON; a trace folder holds JSON traces only")
    if not records.times:
        raise InputError(f"{path} holds no requests")
    return records.trace(path.resolve().name)


@contextmanager
def _opened(file: Path) -> Iterator[TextIO]:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        if opener is gzip.open:
            _check_expansion(file)
        with opener(file, "rt", encoding="utf-8-sig") as stream:
            yield stream
    except UnicodeDecodeError:
        raise InputError(
            f"{file} is not UTF-8 text; save it as UTF-8, or name it .gz if it is gzipped"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {file}: {getattr(error, 'strerror', 0) or error}") from None


def _check_expansion(file: Path) -> None:
    """Unzip without keeping anything, which is far quicker than parsing."""
    with file.open("rb") as zipped, gzip.open(zipped) as stream:
        while stream.read(CHUNK):
            if stream.tell() > MAX_UNZIPPED_BYTES:
                raise InputError(f"{file} unzips to over {MAX_UNZIPPED_BYTES >> 30} GiB. Give a part of it.")
            if stream.tell() > FREE_UNZIPPED_BYTES + MAX_EXPANSION * zipped.tell():
                raise InputError(
                    f"{file} unzips to over {MAX_EXPANSION} times its size, which is the limit. "
                    "If it is a trace, unzip it first."
                )


def _lines(file: Path, stream: TextIO) -> Iterator[str]:
    return chain.from_iterable(map(io.StringIO, _chunks(file, stream)))


def _chunks(file: Path, stream: TextIO) -> Iterator[str]:
    """Whole lines, many at a time."""
    blank_chars = 0
    while chunk := stream.read(CHUNK) + stream.readline(MAX_RECORD_CHARS):
        _check_length(file, len(chunk))
        blank_chars += len(chunk) if chunk.isspace() else 0
        if blank_chars > MAX_BLANK_CHARS:
            raise InputError(f"{file} has over {MAX_BLANK_CHARS >> 20} MiB of blank lines. Remove them.")
        yield chunk


def _document(file: Path, lines: Iterator[str]) -> str:
    parts, length = [], 0
    while part := "".join(islice(lines, 1000)):
        parts.append(part)
        _check_length(file, length := length + len(part))
    return "".join(parts)


def _check_length(file: Path, chars: int) -> None:
    if chars >= MAX_RECORD_CHARS:
        raise InputError(f"{file} has a record of over 256 MiB; write one request a line")
