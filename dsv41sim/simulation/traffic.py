"""Seeded synthetic traffic, and recorded traffic made larger or smaller."""

from dataclasses import replace
from math import ceil, sqrt

import numpy as np

from dsv41sim.errors import InputError
from dsv41sim.readers.traces.prefixes import Paths
from dsv41sim.readers.traces.trace import NO_SESSION, Floats, Ints, Trace, build_trace
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import VARIATION
from dsv41sim.spec.workload import Workload

MAX_REQUESTS = 5 * 10**6
# Spaces the turns of generated conversations where no replay supplies the real answer times.
NOMINAL_TOKEN_S = 0.01
# A cache near its cliff takes many turns to fall, so few clients play more of them.
TURNS_PER_CLIENT, MORE_TURNS_PER_CLIENT, AMPLE_REQUESTS = 40, 250, 20_000
LEAST_VARIED_REQUESTS = 2000  # with fewer, whether a percentile meets its limit hangs on the seed
SHARED_BRANCH = 0


def uniform_requests(scenario: Scenario, requests: int | None) -> int:
    clients = scenario.users or scenario.concurrency or 1
    if scenario.arrivals == "burst":
        return clients
    least = LEAST_VARIED_REQUESTS if _is_varied(scenario) else 200
    return requests or (4000 if scenario.request_rate else min(max(10 * clients, least), max(clients, 10**5)))


def _is_poisson(scenario: Scenario) -> bool:
    return bool(scenario.request_rate) and scenario.arrivals not in ("closed", "burst")


def _is_varied(scenario: Scenario) -> bool:
    return (
        scenario.lengths == "varied" if scenario.lengths else bool(scenario.workload or _is_poisson(scenario))
    )


def conversation_requests(clients: int) -> int:
    ample = max(TURNS_PER_CLIENT * clients, min(MORE_TURNS_PER_CLIENT * clients, AMPLE_REQUESTS), 2000)
    return min(ample, max(2 * clients, 200_000))


def uniform_traffic(scenario: Scenario, requests: int | None, seed: int) -> Trace:
    """Requests of like lengths, as a serving benchmark sends them. The stated cached tokens always hit."""
    count = uniform_requests(scenario, requests)
    _check_size(count)
    rng, arrival_s = np.random.default_rng(seed), np.zeros(count)
    input_scale, output_scale = 1 + _is_varied(scenario) * rng.uniform(-VARIATION, VARIATION, (2, count))
    if _is_poisson(scenario) and scenario.request_rate:
        arrival_s = rng.exponential(1 / scenario.request_rate, count).cumsum()
    return build_trace(
        "generated traffic",
        arrival_s,
        np.rint(input_scale * (scenario.input_tokens or 1)),
        np.rint(output_scale * (scenario.output_tokens or 1)),
        cached_tokens=np.rint(input_scale * (scenario.cached_tokens or 0)),
        images=scenario.images or 0,
    )


def conversation_traffic(scenario: Scenario, workload: Workload, requests: int | None, seed: int) -> Trace:
    """Clients that each hold one growing conversation after another, with the scenario's mean
    lengths. Each is met part-way through a conversation, whose earlier turns count as cached.
    """
    rng = np.random.default_rng(seed)
    mean_input = scenario.input_tokens or workload.input_tokens
    mean_output = scenario.output_tokens or workload.output_tokens
    first = min(workload.first_prompt_tokens or mean_input, mean_input)
    shared, growth = min(workload.shared_tokens, first - 1), workload.growth_tokens or 1
    cycle_s = workload.tool_s + mean_output * NOMINAL_TOKEN_S
    stated = scenario.users or scenario.concurrency
    clients = stated or max(1, round((scenario.request_rate or 0) * cycle_s))
    count = requests or conversation_requests(clients)
    _check_size(count)
    clients = min(clients, count)
    # Conversations last from 0.5 to 1.5 times the mean; the long ones weigh 13/12 in mean input.
    mean_turns = (1 + 2 * (mean_input - first) / growth) * 12 / 13

    per_client = ceil(count / clients + 3 * sqrt(count / clients))  # spare turns, so all end at one time
    sizes, skipped = _conversation_sizes(rng, clients, per_client, mean_turns)
    session = np.repeat(np.arange(len(sizes)), sizes)
    starts = sizes.cumsum() - sizes

    def around(mean: float, size: int) -> Floats:
        return np.ceil(mean * rng.lognormal(-(workload.spread**2) / 2, workload.spread, size))

    # Rows run client by client, and within those turn by turn.
    before = shared + around(first - shared, len(sizes)) + (skipped - 1) * growth
    added = around(growth, len(session))
    added[starts[skipped == 0]] = growth
    grown = added.cumsum()
    prompts = grown + (before - (grown - added)[starts])[session]
    outputs = around(mean_output, len(session))
    pause_s, cached = rng.exponential(workload.tool_s, len(session)), np.zeros(len(session))
    met = session[::per_client]
    pause_s[::per_client] = rng.uniform(0, cycle_s, clients)
    cached[::per_client] = np.where(skipped[met], before[met], shared)
    answer_s = outputs * NOMINAL_TOKEN_S
    arrival_s = (pause_s + answer_s).reshape(clients, per_client).cumsum(axis=1).ravel() - answer_s
    played = np.argsort(arrival_s)[:count]
    arrival_s, prompts, session = arrival_s[played], prompts[played], session[played] + 1
    if scenario.request_rate and not stated:
        arrival_s = arrival_s * clients / cycle_s / scenario.request_rate
    opening = [np.full(count, SHARED_BRANCH), np.full(count, shared)] if shared else []
    spans = np.column_stack([*opening, session, prompts - shared])
    return build_trace(
        f"generated {workload.name} traffic",
        arrival_s,
        prompts,
        outputs[played],
        cached_tokens=cached[played],
        images=scenario.images or 0,
        session=session,
        pause_s=pause_s[played],
        paths=Paths(spans, np.full(count, spans.shape[1] // 2)),
    )


def _conversation_sizes(
    rng: np.random.Generator, clients: int, per_client: int, mean_turns: float
) -> tuple[Ints, Ints]:
    """Client by client, the turns of each conversation that are played, and those that came before."""
    shares = rng.uniform(0.5, 1.5, (clients, 2 + per_client // max(1, int(mean_turns / 2))))
    # A client is the likelier to be met in a conversation the longer that lasts.
    shares[:, 0] = np.sqrt(rng.uniform(0.25, 2.25, clients))
    turns = np.maximum(1, np.rint(mean_turns * shares)).astype(np.int64)
    skipped = np.zeros_like(turns)
    skipped[:, 0] = rng.permutation(clients) * turns[:, 0] // clients  # evenly over a conversation's life
    sizes = np.diff(np.minimum((turns - skipped).cumsum(axis=1), per_client), prepend=0)
    return sizes[sizes > 0], skipped[sizes > 0]


def faster(trace: Trace, rate_scale: float) -> Trace:
    """The same requests at `rate_scale` times the rate."""
    if not 1e-9 <= rate_scale <= 1e9:
        raise InputError(f"rate_scale is {rate_scale:g}. Use a positive factor, such as 2 or 0.5.")
    return replace(trace, arrival_s=trace.arrival_s / rate_scale)


def at_random_times(trace: Trace, seed: int) -> Trace:
    """The same requests in order, as Poisson arrivals at about one a second."""
    arrival_s = np.random.default_rng(seed).exponential(1, len(trace)).cumsum()
    return replace(trace, arrival_s=arrival_s - arrival_s[0])


def with_conversations(trace: Trace, count: int, seed: int) -> Trace:
    """A random `count` of the trace's conversations, over the same time.

    More than the trace has are made of copies, which share no prefix with one another and are
    rotated in time so that they do not arrive together.
    """
    rng = np.random.default_rng(seed)
    conversation = trace.conversations()
    start_s = trace.arrival_s[np.unique(conversation, return_index=True)[1]]
    have = len(start_s)
    _check_size(len(trace) * count // have)
    copies = ceil(count / have)
    in_last = rng.permutation(have) < count - (copies - 1) * have
    rows = np.concatenate([np.tile(np.arange(len(trace)), copies - 1), np.flatnonzero(in_last[conversation])])
    copy = np.arange(len(rows)) // len(trace)
    period_s = start_s[-1] * (1 + 1 / have) or 1e-9
    turned_s = np.concatenate([[0], rng.uniform(0, period_s, copies - 1)])[copy]
    old_start_s = start_s[conversation[rows]]
    sample = build_trace(
        trace.name,
        trace.arrival_s[rows] - old_start_s + (old_start_s + turned_s) % period_s,
        trace.input_tokens[rows],
        trace.output_tokens[rows],
        cached_tokens=trace.cached_tokens[rows],
        images=trace.images[rows],
        session=np.where(trace.session[rows] == NO_SESSION, NO_SESSION, conversation[rows] + copy * have),
        pause_s=trace.pause_s[rows],
        paths=trace.paths.take(rows, copy),
    )
    return replace(sample, timed=trace.timed, notes=trace.notes)


def _check_size(requests: int) -> None:
    if requests > MAX_REQUESTS:
        raise InputError(
            f"That makes {requests:,} requests, over the limit of {MAX_REQUESTS:,}. Ask for fewer."
        )
