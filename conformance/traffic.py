"""Requests that both sides replay, and the clients that send them to an engine."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush, heapreplace
from itertools import count
from math import inf
from pathlib import Path
from typing import Any

BLOCK_TOKENS = 64
AGENT_TURNS = 8
FIRST_BLOCK_ID = 100  # lower token ids are special, or generated


@dataclass(frozen=True)
class Turn:
    time_s: float  # in a closed loop only the gaps within a conversation count: they are its pauses
    conversation: int
    input_tokens: int
    output_tokens: int
    blocks: tuple[int, ...]  # equal ids are equal text; the last block may be partial

    def tokens(self) -> list[int]:
        return [block for block in self.blocks for _ in range(BLOCK_TOKENS)][: self.input_tokens]


class _Text:
    def __init__(self) -> None:
        self.ids = count(FIRST_BLOCK_ID)

    def extended(self, blocks: tuple[int, ...], tokens: int) -> tuple[int, ...]:
        """These blocks, then new ones up to this length."""
        return blocks + tuple(next(self.ids) for _ in range(-(-tokens // BLOCK_TOKENS) - len(blocks)))


def independent(lengths: list[tuple[int, int]], rate: float | None = None) -> list[Turn]:
    """Requests that share nothing, as (input, output) tokens; Poisson arrivals at `rate` a second."""
    rng, text, time_s, turns = random.Random(0), _Text(), 0.0, []
    for number, (prompt, answer) in enumerate(lengths):
        turns.append(Turn(time_s, number, prompt, answer, text.extended((), prompt)))
        time_s += rng.expovariate(rate) if rate else 0.0
    return turns


def varied(requests: int, prompt: int, answer: int, seed: int = 0) -> list[tuple[int, int]]:
    """Lengths from half to one and a half times these."""
    rng = random.Random(seed)
    return [
        (int(prompt * rng.uniform(0.5, 1.5)), int(answer * rng.uniform(0.5, 1.5))) for _ in range(requests)
    ]


def agents(conversations: int, seed: int = 0) -> list[Turn]:
    """Conversations that share a system prompt and grow from about 24K to 48K tokens."""
    rng, text, turns = random.Random(seed), _Text(), []
    system = text.extended((), 4096)
    for conversation in range(conversations):
        time_s, prompt, blocks = 0.0, rng.randint(12_000, 36_000), system
        for _ in range(AGENT_TURNS):
            blocks = text.extended(blocks, prompt)
            turns.append(Turn(time_s, conversation, prompt, rng.randint(30, 130), blocks))
            blocks = blocks[: prompt // BLOCK_TOKENS]
            time_s, prompt = time_s + rng.uniform(2, 10), prompt + rng.randint(1000, 6000)
    return sorted(turns, key=lambda turn: turn.time_s)


def write_trace(turns: list[Turn], path: Path) -> None:
    """As Weka conversations."""
    requests: dict[int, list[dict[str, Any]]] = {}
    for turn in turns:
        record = {
            "t": turn.time_s,
            "in": turn.input_tokens,
            "out": turn.output_tokens,
            "hash_ids": turn.blocks,
        }
        requests.setdefault(turn.conversation, []).append(record)
    common = {"block_size": BLOCK_TOKENS, "hash_id_scope": "global"}
    path.write_text(json.dumps([common | {"requests": each} for each in requests.values()]))


class Clients:
    """Sends the turns and records what comes back.

    `openings_s` has the start of each client in a closed loop; without it, turns come at their own times.
    `times` is `ours.Times`: a request reaches the scheduler after our time for the API server.
    """

    def __init__(
        self, turns: list[Turn], openings_s: list[float] | None, times: Any, tokenisers: int
    ) -> None:
        self.turns, self.times = turns, times
        self.records: list[dict[str, float]] = [{} for _ in turns]
        self._tokeniser_free_s = [0.0] * tokenisers
        self._ready: list[tuple[float, int]] = []
        self._following: dict[int, int] = {}
        self._unplayed: list[int] = []
        self._sent = [(turn.time_s, index) for index, turn in enumerate(turns)]
        if openings_s:
            first: dict[int, int] = {}
            for index, turn in reversed(list(enumerate(turns))):
                if turn.conversation in first:
                    self._following[index] = first[turn.conversation]
                first[turn.conversation] = index
            self._unplayed = sorted(first.values(), reverse=True)
            self._sent = sorted((time_s, self._unplayed.pop()) for time_s in openings_s)

    @property
    def next_s(self) -> float:
        """When something next happens; inf when all has been sent."""
        return min((heap[0][0] for heap in (self._sent, self._ready) if heap), default=inf)

    def due(self, now_s: float) -> Iterator[int]:
        """The requests that have reached the engine by now."""
        while self._sent and self._sent[0][0] <= now_s:
            time_s, index = heappop(self._sent)
            self.records[index]["arrival_s"] = time_s
            tokenised_s = max(time_s, self._tokeniser_free_s[0]) + self.times.tokenise_s[index]
            heapreplace(self._tokeniser_free_s, tokenised_s)
            heappush(self._ready, (tokenised_s + self.times.other_host_s[index], index))
        while self._ready and self._ready[0][0] <= now_s:
            ready_s, index = heappop(self._ready)
            self.records[index]["ready_s"] = ready_s
            yield index

    def note(self, index: int, name: str, value: float) -> None:
        """Record the first value only: a preempted request is admitted twice."""
        self.records[index].setdefault(name, value)

    def finish(self, index: int, now_s: float) -> None:
        self.note(index, "finish_s", now_s)
        if (following := self._following.get(index)) is not None:
            heappush(self._sent, (now_s + self.turns[following].time_s - self.turns[index].time_s, following))
        elif self._unplayed:
            heappush(self._sent, (now_s, self._unplayed.pop()))
