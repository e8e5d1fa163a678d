"""`simulate` gives what the engine's scheduler gives, on the same requests and with the same step times."""

import os
from functools import partial

import pytest

from conformance.replays import JUDGED, replay
from conformance.traffic import agents, independent, varied

TOLERANCE = 0.05
SHIFT_S = float(os.environ.get("CONFORMANCE_SHIFT_MS", 0)) / 1e3
GB = 10**9


def waves(requests=256):
    return [independent([(8000, 200)] * requests)]


def steady():
    return [independent(varied(1500, 2000, 100), rate=8)]


def long_among_short():
    lengths = varied(480, 1000, 100)
    lengths[20::40] = [(100_000, 100)] * 12
    return [independent(lengths, rate=5)]


def long_answers(runs=6):
    return [independent(varied(192, 300, 1000, seed)) for seed in range(runs)]


def sessions(conversations, runs=1):
    """One run of agents is chaotic near the cliff, so that the engine would differ from itself."""
    return [agents(conversations, seed) for seed in range(runs)]


SERVER = {"gpu": "b200", "tp": 4, "max_context": 131_072, "max_batched_tokens": 8192}
VLLM = SERVER | {"engine": "vllm", "kv_cache_bytes": 16 * GB}
SGLANG = SERVER | {"engine": "sglang", "max_kv_tokens": 8_000_000}
SMALL = VLLM | {"kv_cache_bytes": 3 * GB}
DRAFTS = {"draft_tokens": 5, "accept_length": 3}
RANKS = {"tp": 1, "dp": 4, "ep": 4}
HOPPER = {"gpu": "h200", "tp": 8}
TIGHT = VLLM | {"max_context": 8192, "max_batched_tokens": 2048, "kv_cache_bytes": GB // 5}

# The scenario, its requests, and its clients if the loop is closed.
CASES = {
    "vllm-waves": (VLLM, waves, 64),
    "vllm-waves-over-the-request-cap": (VLLM | {"max_requests": 24}, waves, 64),
    "vllm-steady": (VLLM, steady, None),
    "vllm-long-among-short": (VLLM, long_among_short, None),
    "vllm-drafts-in-waves": (VLLM | DRAFTS, waves, 64),
    "vllm-drafts-steady": (VLLM | DRAFTS, steady, None),
    "vllm-preemption": (TIGHT, long_answers, 64),
    "vllm-agents-32": (SMALL, partial(sessions, 96, 4), 32),
    "vllm-agents-56": (SMALL, partial(sessions, 168, 3), 56),
    "vllm-agents-72": (SMALL, partial(sessions, 144, 3), 72),
    "vllm-agents-96": (SMALL, partial(sessions, 192), 96),
    "vllm-agents-without-window-replay": (SMALL | {"bounded_replay": False}, partial(sessions, 96, 4), 32),
    "vllm-cliff-without-window-replay": (SMALL | {"bounded_replay": False}, partial(sessions, 128, 6), 64),
    "vllm-ranks-in-waves": (VLLM | RANKS, waves, 64),
    "vllm-ranks-behind-several-api-servers": (VLLM | RANKS | {"rust_frontend": False}, waves, 64),
    "vllm-agents-over-ranks": (VLLM | RANKS, partial(sessions, 192), 64),
    "vllm-agents-on-hopper": (SMALL | HOPPER, partial(sessions, 128), 64),
    "sglang-waves": (SGLANG, partial(waves, 128), 32),
    "sglang-waves-over-the-request-cap": (SGLANG | {"max_requests": 12}, partial(waves, 128), 32),
    "sglang-steady": (SGLANG, steady, None),
    "sglang-long-among-short": (SGLANG, long_among_short, None),
    "sglang-preemption": (
        SGLANG | {"max_context": 8192, "max_kv_tokens": 40_000},
        partial(long_answers, 2),
        64,
    ),
    "sglang-agents-24": (SGLANG | {"max_kv_tokens": 1_500_000}, partial(sessions, 48, 3), 24),
    "sglang-agents-64": (SGLANG | {"max_kv_tokens": 1_500_000}, partial(sessions, 128, 3), 64),
    "sglang-agents-with-some-tails": (
        SGLANG | {"max_requests": 16, "swa_prefix_tails": 48},
        partial(sessions, 48, 6),
        24,
    ),
    "sglang-agents-with-few-tails": (
        SGLANG | {"max_requests": 16, "swa_prefix_tails": 8},
        partial(sessions, 64, 8),
        32,
    ),
}

# Figures with a wider bound than TOLERANCE. docs/conformance.md gives the reason for each.
BOUNDS = {
    "vllm-agents-72": {"ttft_p50_ms": 0.3, "tpot_p50_ms": 0.3},
    "sglang-preemption": {"tpot_p99_ms": 0.1},
}


@pytest.mark.parametrize("name", CASES)
def test_the_replays_agree(name):
    fields, turns, clients = CASES[name]
    found = replay(fields, turns(), clients, SHIFT_S)
    report = f"{name}: {fields}, clients {clients}\n{found.command}\n{found.figures.round(3)}"
    print(report)
    bounds = BOUNDS.get(name, {})
    if not all(abs(found.figures.gap[figure]) <= bounds.get(figure, TOLERANCE) for figure in JUDGED):
        pytest.fail(report, pytrace=False)
