"""The values inside a trace's records."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.traces.dates import is_date
from dsv41sim.readers.traces.prefixes import ID_BYTES, pack_ids
from dsv41sim.readers.traces.trace import MAX_TIME, MAX_TOKENS
from dsv41sim.spec.record import parse_count

MOONCAKE_BLOCK_TOKENS = 512


def wrapped_records(group: dict[str, Any]) -> list[Any] | None:
    """The records of an export that holds them under a key."""
    for key in ("requests", "data", "records", "items", "rows", "results", "trace"):
        if isinstance(records := group.get(key), list) and records and isinstance(records[0], dict):
            return records
    return None


def flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested values under dotted keys. An empty one may nest in other records, so it is left out."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def read_time(value: Any) -> float | str:
    """A number, or the text of a date."""
    if type(value) is str:
        if is_date(value):
            return value
        with suppress(ValueError):
            value = float(value)
    if type(value) in (int, float) and abs(value) < MAX_TIME:
        return float(value)
    raise ValueError(f"a time must be a number or a date, not {value!r:.40}")


def read_count(value: Any, what: str) -> int:
    if type(value) is int and 0 <= value <= MAX_TOKENS:
        return value
    if type(value) is str:
        with suppress(InputError):
            value = parse_count(value)
    if type(value) in (int, float) and 0 <= value <= MAX_TOKENS and value % 1 == 0:
        return int(value)
    raise ValueError(f"{what} must be a whole number from 0 to {MAX_TOKENS:,}, not {value!r:.40}")


def read_block_ids(ids: Any, block_tokens: int, input_tokens: int) -> bytes:
    try:
        packed = pack_ids(ids or ())
    except (TypeError, OverflowError):
        raise ValueError("hash_ids must be a list of whole numbers from 0 to 2^64") from None
    blocks = len(packed) // ID_BYTES
    if blocks and (blocks - 1) * block_tokens >= input_tokens:
        raise ValueError(
            f"{blocks} blocks of {block_tokens} tokens are more than the {input_tokens} input tokens; "
            "give the trace's block size with --block-size"
        )
    return packed


def explain(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    if isinstance(error, ValueError):
        # The parser counts lines within the one line that it was given.
        return str(error).replace(" at line 1 column", " in the JSON at column")
    return f"not a request record ({error})"
