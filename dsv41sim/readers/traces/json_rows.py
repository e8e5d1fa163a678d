"""Traces with block ids: Mooncake and Bailian (JSON Lines) and Weka (a conversation a file)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from dsv41sim.errors import InputError
from dsv41sim.readers.traces.prefixes import ID_BYTES, pack_ids, prompt_paths
from dsv41sim.readers.traces.trace import MAX_TIME, MAX_TOKENS, NO_SESSION, Trace, build_trace

MOONCAKE_BLOCK_TOKENS = 512
BAILIAN_BLOCK_TOKENS = 16
WEKA_BLOCK_TOKENS = 64

RECORD_ERRORS = (KeyError, TypeError, ValueError, OverflowError, AttributeError)


@dataclass
class Records:
    """Collects the requests of one or more JSON files, checking each as it comes."""

    block_size: int | None  # overrides the format's own
    arrival_s: list[float] = field(default_factory=list)
    input_tokens: list[int] = field(default_factory=list)
    output_tokens: list[int] = field(default_factory=list)
    packed_ids: list[bytes] = field(default_factory=list)
    block_tokens: list[int] = field(default_factory=list)
    scopes: list[int] = field(default_factory=list)
    session: list[int] = field(default_factory=list)
    pause_s: list[float] = field(default_factory=list)
    _sessions: dict[object, int] = field(default_factory=dict)

    def add_lines(self, source: str, lines: Iterable[str]) -> None:
        """Add Mooncake or Bailian records, or Weka conversations, one a line."""
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                record = from_json(line)
                if "requests" in record:
                    self.add_conversation(f"{source}, line {number}", record)
                else:
                    self._add_record(record)
            except InputError:
                raise
            except RECORD_ERRORS as error:
                raise InputError(f"{source}, line {number}: {_explain(error)}") from None

    def add_document(self, source: str, text: str) -> None:
        """Add a JSON document: a Weka conversation, or a list of records or conversations."""
        where = source
        try:
            document = from_json(text)
            if isinstance(document, dict):
                self.add_conversation(source, document)
                return
            for number, record in enumerate(document, 1):
                where = f"{source}, record {number}"
                if "requests" in record:
                    self.add_conversation(where, record)
                else:
                    self._add_record(record)
        except InputError:
            raise
        except RECORD_ERRORS as error:
            raise InputError(f"{where}: {_explain(error)}") from None

    def add_conversation(self, source: str, conversation: dict[str, Any]) -> None:
        """Add one Weka conversation with its sub-agents."""
        session = self._sessions[object()] = len(self._sessions)
        scope = 0 if conversation.get("hash_id_scope") == "global" else session + 1
        block = self.block_size or _count(conversation.get("block_size", WEKA_BLOCK_TOKENS), "block_size")
        requests = sorted(_weka_requests(conversation["requests"], 0.0), key=lambda pair: pair[0])
        answered_s = requests[0][0] if requests else 0.0
        for number, (time_s, request) in enumerate(requests, 1):
            try:
                ids = request.get("hash_ids")
                pause_s = max(0.0, time_s - answered_s)
                self._add(time_s, request["in"], request["out"], ids, block, scope, session, pause_s)
                answered_s = time_s + (request.get("api_time") or 0.0)
            except RECORD_ERRORS as error:
                raise InputError(f"{source}, request {number}: {_explain(error)}") from None

    def trace(self, name: str) -> Trace:
        return build_trace(
            name,
            self.arrival_s,
            self.input_tokens,
            self.output_tokens,
            session=self.session,
            pause_s=self.pause_s,
            paths=prompt_paths(self.packed_ids, self.input_tokens, self.block_tokens, self.scopes),
        )

    def _add_record(self, record: dict[str, Any]) -> None:
        time = record["timestamp"]
        if type(time) not in (int, float):
            raise ValueError(f"timestamp must be a number, not {time!r:.40}")
        if "chat_id" in record:  # Bailian: seconds, and each turn names the one before
            sessions, block = self._sessions, BAILIAN_BLOCK_TOKENS
            session = sessions.get(record.get("parent_chat_id"), len(sessions))
            sessions[record["chat_id"]] = session
        else:  # Mooncake: milliseconds
            time, block, session = time / 1e3, MOONCAKE_BLOCK_TOKENS, NO_SESSION
        lengths, ids = (record["input_length"], record["output_length"]), record.get("hash_ids")
        self._add(time, *lengths, ids, self.block_size or block, 0, session, 0.0)

    def _add(
        self,
        time_s: float,
        input_tokens: object,
        output_tokens: object,
        block_ids: list[int] | None,
        block: int,
        scope: int,
        session: int,
        pause_s: float,
    ) -> None:
        prompt = _count(input_tokens, "the input length")
        if not abs(time_s) < MAX_TIME:
            raise ValueError(f"{time_s} is not a usable time")
        try:
            packed = pack_ids(block_ids or ())
        except (TypeError, OverflowError):
            raise ValueError("hash_ids must be a list of whole numbers from 0 to 2^64") from None
        if packed and (len(packed) // ID_BYTES - 1) * block >= prompt:
            raise ValueError(
                f"{len(packed) // ID_BYTES} blocks of {block} tokens are more than the "
                f"{prompt} input tokens; give the trace's block size with --block-size"
            )
        self.arrival_s.append(time_s)
        self.input_tokens.append(prompt)
        self.output_tokens.append(_count(output_tokens, "the output length"))
        self.packed_ids.append(packed)
        self.block_tokens.append(block)
        self.scopes.append(scope)
        self.session.append(session)
        self.pause_s.append(pause_s)


def _weka_requests(entries: list[Any], start_s: float) -> Iterator[tuple[float, dict[str, Any]]]:
    """Requests with their times. A sub-agent is a container whose clock restarts at 0."""
    for entry in entries:
        if entry.get("type") == "subagent":
            yield from _weka_requests(entry.get("requests", []), start_s + entry["t"])
        else:
            yield start_s + entry["t"], entry


def _count(value: Any, what: str) -> int:
    if type(value) in (int, float) and 0 <= value <= MAX_TOKENS and value % 1 == 0:
        return int(value)
    raise ValueError(f"{what} must be a whole number from 0 to {MAX_TOKENS:,}, not {value!r:.40}")


def _explain(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    if isinstance(error, ValueError):
        # The parser counts lines within the one line that it was given.
        return str(error).replace(" at line 1 column", " in the JSON at column")
    return f"not a request record ({error})"
