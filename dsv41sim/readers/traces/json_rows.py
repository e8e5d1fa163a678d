"""Traces in JSON: Mooncake, Bailian and any other records of requests, and Weka's conversations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic_core import from_json

from dsv41sim.errors import InputError
from dsv41sim.readers.table import MAX_COLUMNS
from dsv41sim.readers.traces.columns import (
    IDS_DECIDE,
    cached_above_input,
    find_columns,
    ignored_note,
    listing,
    several_requests,
)
from dsv41sim.readers.traces.dates import dates_s
from dsv41sim.readers.traces.prefixes import prompt_paths
from dsv41sim.readers.traces.times import Clock, TimeOptions, numbers_s
from dsv41sim.readers.traces.trace import NO_SESSION, Floats, Trace, build_trace
from dsv41sim.readers.traces.values import (
    MOONCAKE_BLOCK_TOKENS,
    explain,
    flattened,
    read_block_ids,
    read_count,
    read_time,
    wrapped_records,
)

BAILIAN_BLOCK_TOKENS = 16
WEKA_BLOCK_TOKENS = 64

RECORD_ERRORS = (KeyError, TypeError, ValueError, OverflowError, AttributeError)
WEKA_CLOCK = Clock("t", "s")
MAX_KEY_SETS = 2000
_OPTIONAL = ("cached_tokens", "images", "session", "block_ids", "request_count")


@dataclass(frozen=True, slots=True)
class _Keys:
    """The key of each fact, in records that have one set of keys."""

    input_parts: list[str]
    output_parts: list[str]
    time: str | None
    clock: Clock | None
    is_bailian: bool  # each turn names the one before
    cached_tokens: str | None
    images: str | None
    session: str | None
    block_ids: str | None
    request_count: str | None


@dataclass
class Records:
    """Collects the requests of one or more JSON files, checking each as it comes."""

    block_size: int | None  # overrides the format's own
    options: TimeOptions
    times: list[Any] = field(default_factory=list)  # as written
    clocks: list[Clock | None] = field(default_factory=list)
    input_tokens: list[int] = field(default_factory=list)
    output_tokens: list[int] = field(default_factory=list)
    packed_ids: list[bytes] = field(default_factory=list)
    block_tokens: list[int] = field(default_factory=list)
    scopes: list[int] = field(default_factory=list)
    session: list[int] = field(default_factory=list)
    pause_s: list[float] = field(default_factory=list)
    cached_tokens: dict[int, int] = field(default_factory=dict)  # by request, as few traces have any
    images: dict[int, int] = field(default_factory=dict)
    _keys: dict[tuple[str, ...], _Keys] = field(default_factory=dict)
    _ignored: dict[str, None] = field(default_factory=dict)
    _sums: dict[str, None] = field(default_factory=dict)
    _sessions: dict[object, int] = field(default_factory=dict)

    def add_lines(self, source: str, lines: Iterable[str]) -> None:
        """Add records, or Weka conversations, one a line."""
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                record = from_json(line)
                if "requests" in record or (number == 1 and wrapped_records(record)):
                    self._add_group(f"{source}, line {number}", record)
                else:
                    self._add_record(record)
            except InputError:
                raise
            except RECORD_ERRORS as error:
                raise InputError(f"{source}, line {number}: {explain(error)}") from None

    def add_document(self, source: str, text: str) -> None:
        """Add a JSON document: a Weka conversation, or a list of records or conversations."""
        try:
            document = from_json(text)
        except ValueError as error:
            raise InputError(f"{source}: {explain(error)}") from None
        self._add_group(source, document)

    def _add_group(self, source: str, group: Any) -> None:
        where = source
        try:
            if isinstance(group, dict):
                if _is_conversation(group):
                    self._add_conversation(source, group)
                    return
                group = wrapped_records(group) or [group]
            for number, record in enumerate(group, 1):
                where = f"{source}, record {number}"
                if "requests" in record:
                    self._add_conversation(where, record)
                else:
                    self._add_record(record)
        except InputError:
            raise
        except RECORD_ERRORS as error:
            raise InputError(f"{where}: {explain(error)}") from None

    def _add_conversation(self, source: str, conversation: dict[str, Any]) -> None:
        """Add one Weka conversation with its sub-agents."""
        session = self._sessions[object()] = len(self._sessions)
        scope = 0 if conversation.get("hash_id_scope") == "global" else session + 1
        block = self.block_size or read_count(conversation.get("block_size", WEKA_BLOCK_TOKENS), "block_size")
        requests = sorted(_weka_requests(conversation["requests"], 0.0), key=lambda pair: pair[0])
        answered_s = requests[0][0] if requests else 0.0
        for number, (time_s, request) in enumerate(requests, 1):
            try:
                ids = request.get("hash_ids")
                pause_s = max(0.0, time_s - answered_s)
                self._add(
                    read_time(time_s),
                    WEKA_CLOCK,
                    request["in"],
                    request["out"],
                    ids,
                    block,
                    scope,
                    session,
                    pause_s,
                )
                answered_s = time_s + (request.get("api_time") or 0.0)
            except RECORD_ERRORS as error:
                raise InputError(f"{source}, request {number}: {explain(error)}") from None

    def trace(self, name: str) -> Trace:
        arrival_s, notes = self._arrival_s(name)
        paths = prompt_paths(self.packed_ids, self.input_tokens, self.block_tokens, self.scopes)
        if paths.branches and self.cached_tokens:
            self.cached_tokens.clear()
            notes.append(IDS_DECIDE)
        return build_trace(
            name,
            arrival_s,
            self.input_tokens,
            self.output_tokens,
            cached_tokens=self._column(self.cached_tokens),
            images=self._column(self.images),
            session=self.session,
            pause_s=self.pause_s,
            paths=paths,
            notes=[*notes, *self._sums, *ignored_note(list(self._ignored))],
        )

    def _column(self, values: dict[int, int]) -> Floats:
        column = np.zeros(len(self.times))
        column[list(values)] = list(values.values())
        return column

    def _arrival_s(self, name: str) -> tuple[Floats | None, list[str]]:
        clock = self.clocks[0]
        if self.clocks.count(clock) < len(self.clocks):
            row = next(row for row, other in enumerate(self.clocks) if other != clock)
            raise InputError(
                f"{name}, request {row + 1}: its time is missing or named unlike the first request's. "
                "Write every request alike."
            )
        if clock is None:
            return None, []
        if str in set(map(type, self.times)):
            dates = list(map(str, self.times))
            return dates_s(dates, self.options.date_order, lambda row: f"{name}, request {row + 1}")
        is_published = any(keys.block_ids or keys.is_bailian for keys in self._keys.values())
        clock = replace(clock, is_published=is_published)
        return numbers_s(np.array(self.times, np.float64), clock, self.options, name)

    def _add_record(self, record: dict[str, Any]) -> None:
        keys = self._keys.get(tuple(record))
        if keys is None:
            record = dict(flattened(record))
            keys = self._keys.get(tuple(record)) or self._find_keys(record)
        sessions, block, session, row = self._sessions, MOONCAKE_BLOCK_TOKENS, NO_SESSION, len(self.times)
        if keys.request_count and (count := read_count(record[keys.request_count], "the requests")) > 1:
            raise ValueError(several_requests(keys.request_count, count))
        if keys.is_bailian:
            block, session = BAILIAN_BLOCK_TOKENS, sessions.get(record.get("parent_chat_id"), len(sessions))
            sessions[record["chat_id"]] = session
        elif keys.session and record[keys.session] not in (None, ""):
            session = sessions.setdefault(("session", record[keys.session]), len(sessions))
        self._add(
            read_time(record[keys.time]) if keys.time else None,
            keys.clock,
            _length(record, keys.input_parts),
            _length(record, keys.output_parts),
            record[keys.block_ids] if keys.block_ids else None,
            self.block_size or block,
            0,
            session,
            0.0,
        )
        if keys.cached_tokens and record[keys.cached_tokens]:
            cached = self.cached_tokens[row] = read_count(record[keys.cached_tokens], "the cached tokens")
            if cached > self.input_tokens[row]:
                raise ValueError(cached_above_input(cached, self.input_tokens[row]))
        if keys.images and (images := record[keys.images]):
            self.images[row] = len(images) if isinstance(images, list) else read_count(images, "images")

    def _find_keys(self, record: dict[str, Any]) -> _Keys:
        if len(self._keys) >= MAX_KEY_SETS or len(record) > MAX_COLUMNS:
            raise ValueError("the records have too many different keys; remove those that are not needed")
        columns = find_columns(list(record), "A record")
        key = {fact: columns.names[place] for fact, place in columns.places.items()}
        for fact, usual in (("input_tokens", "input_length"), ("output_tokens", "output_length")):
            if fact not in key:
                raise ValueError(f"the field {usual!r} is missing; the record has {listing(columns.names)}")
        time, is_bailian = (
            key.get("time") or key.get("gap"),
            "chat_id" in record and "parent_chat_id" in record,
        )
        format_unit = None
        if (time, key["input_tokens"]) == ("timestamp", "input_length"):
            is_bailian = "chat_id" in record
            format_unit = "s" if is_bailian else "ms"
        clock = None
        if time:
            clock = Clock(time, columns.time_unit, format_unit, "gap" in key, columns.time_may_be_latency)
        # Records with one clock share one object, so that comparing them is quick.
        clock = next((keys.clock for keys in self._keys.values() if keys.clock == clock), clock)
        self._ignored |= dict.fromkeys(
            name for name in columns.ignored if not (is_bailian and name.endswith("chat_id"))
        )
        self._sums |= dict.fromkeys(columns.sums)
        inputs, outputs = (
            [key[fact] for fact in parts] for parts in (columns.input_parts, columns.output_parts)
        )
        keys = _Keys(inputs, outputs, time, clock, is_bailian, **{fact: key.get(fact) for fact in _OPTIONAL})
        self._keys[tuple(record)] = keys
        return keys

    def _add(
        self,
        time: float | str | None,
        clock: Clock | None,
        input_tokens: object,
        output_tokens: object,
        block_ids: list[int] | None,
        block: int,
        scope: int,
        session: int,
        pause_s: float,
    ) -> None:
        prompt = read_count(input_tokens, "the input length")
        packed = read_block_ids(block_ids, block, prompt)
        self.times.append(time)
        self.clocks.append(clock)
        self.input_tokens.append(prompt)
        self.output_tokens.append(read_count(output_tokens, "the output length"))
        self.packed_ids.append(packed)
        self.block_tokens.append(block)
        self.scopes.append(scope)
        self.session.append(session)
        self.pause_s.append(pause_s)


def _length(record: dict[str, Any], parts: list[str]) -> object:
    if len(parts) == 1:
        return record[parts[0]]
    return sum(read_count(record[part] or 0, part[:40]) for part in parts)


def _is_conversation(group: dict[str, Any]) -> bool:
    return "requests" in group and all("in" in each or "requests" in each for each in group["requests"][:1])


def _weka_requests(entries: list[Any], start_s: float) -> Iterator[tuple[float, dict[str, Any]]]:
    """Requests with their times. A sub-agent is a container whose clock restarts at 0."""
    for entry in entries:
        if entry.get("type") == "subagent":
            yield from _weka_requests(entry.get("requests", []), start_s + entry["t"])
        else:
            yield start_s + entry["t"], entry
