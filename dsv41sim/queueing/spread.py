from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.queueing.demand import TINY, Demand, demand
from dsv41sim.queueing.load import *
from dsv41sim.timing.step import StepModel

ROUNDS = 3


class Life(NamedTuple):
    """One request's life, counted in steps."""

    decode_steps: Any  # steps in which running requests decode
    plain_steps: Any
    prefill_steps: Any
    rank_steps: Any
    queue_steps: Any
    alone: Any
    inflight: Any


def _queue(think, service, customers):
    slack = think - (customers - 1) * service
    return (np.sqrt(slack**2 + 2 * service**2 * np.maximum(customers - 1, 0)) - slack) / 2


def _zmax(count):
    return 0.76 * np.log(np.maximum(count, 1)) ** 0.85


def _mixed(a, answer, slow, extra):
    n, c, own, R = a.per_rank, a.chunks, a.own_steps, a.ranks
    idle, life = 1.0, answer + slow + extra + own
    for _ in range(ROUNDS):
        rate = (a.running - 1) / life
        setup = extra * (1 + rate * extra / 2) / (1 + rate * extra)
        think = answer + slow + idle * setup
        held = (n - 1) / life * c * setup * idle / np.maximum(1 - (n - 1) * c / life, idle + TINY)
        queue = held + _queue(think + held + own - c + TINY, c, n)
        life = think + queue + own
        own_free = np.clip(1 - ((n - 1) * c - queue) / (life - c - queue + TINY), 0, 1)
        own_free_w = own_free * np.exp(-(n - 1) * (own - c) / (life - c + TINY))
        rank_steps = life - think * own_free_w
        rest = own_free_w / (own_free + TINY) * (1 - rank_steps / life) ** (R - 1)
        rest = rest * (1 + rate * extra) / (1 + rest * rate * extra)
        idle = own_free * rest
    plain = think * idle
    prefill = life - plain
    return Life(life, plain, prefill, np.minimum(rank_steps, prefill), queue, idle / (1 + rate * extra), 1.0)


def _exclusive(a, answer, fast, period, even):
    c, own = a.chunks, a.own_steps
    window = np.maximum(fast - 1, 0) + period
    life = answer + fast + (period - 1) / 2 + TINY
    for _ in range(ROUNDS):
        joined = (a.running - 1) * np.minimum(window / life, 1)
        life = (
            answer
            + np.maximum(fast + (period - 1) / 2 - (window - period) * joined / (1 + joined) / 2, 0)
            + TINY
        )
    group = 1 + joined
    ranks = np.where(even, np.minimum(group, a.ranks), a.ranks * (1 - (1 - 1 / a.ranks) ** group))
    mean = group / ranks
    most = np.minimum(
        mean + np.where(even, 0.3 * (ranks > 1), _zmax(ranks)) * np.sqrt(np.maximum(mean - 1, 0)),
        np.maximum(np.ceil(a.per_rank), mean),
    )
    single = np.exp(-(most - 1))
    first = np.where(period > 1, c, np.maximum(c, 1))
    several = np.maximum(first + (most - 1) / (1 - single + TINY) * c + 0.5, np.floor(first + c - TINY) + 1)
    event = single * own + (1 - single) * several
    events = a.running / group
    prefill = events * event
    ahead = (
        (event - own)
        * (1 + 1 / group)
        / 2
        * np.where(c < 1, np.minimum(2 / (1 + np.minimum((most - 1) * c, 1)), 2), 1)
    )
    return Life(
        life,
        life,
        prefill,
        prefill * ranks / a.ranks * (mean / most * np.minimum(c, 1) + 1 - np.minimum(c, 1)),
        ahead,
        1 / group,
        0.0,
    )


def spread(steps: StepModel, load: Load) -> Steady:
    a, policy = demand(steps, load), steps.scheduling
    mixes = policy.mixes > 0
    others = np.minimum(a.running - 1, 1)
    stretch = 1 + steps.constants.acceptance_spread * (1 - 1 / a.running) * (steps.drafting.draft_tokens > 0)
    answer = a.decode_steps * stretch
    guess = a.running * answer / np.maximum(answer + 2 + mixes * a.own_steps, mixes * a.per_rank * a.chunks)
    d = steps.step_ms(decode_batch(steps, load, np.maximum(guess, 1)))
    beside = mixes * guess * (1 - 1 / a.running)
    p = prefill_step_ms(steps, load, prefill_batch(steps, load, np.minimum(a.tokens, a.budget), 1, beside))
    base_ms = a.front_ms + (steps.layout.pp - 1) * p
    refilled = np.clip(load.concurrency - a.running, 0, 1)
    front_ms = base_ms
    for _ in range(2):

        def delay(step):
            return (1 - refilled) * (front_ms / step + others * np.maximum(1.5, 2 - front_ms / step))

        slow, fast = delay(np.maximum(p, d)), delay(d)
        life = Life(
            *(
                np.where(mixes, x, y)
                for x, y in zip(
                    _mixed(a, answer, slow, fast - slow),
                    _exclusive(a, answer, fast, policy.wait_steps, policy.round_robin),
                )
            )
        )
        cycle = life.plain_steps * d + life.prefill_steps * p
        used = front_ms
        per = a.running / policy.tokenisers
        front_ms = base_ms + _queue(
            np.maximum(cycle - (front_ms - base_ms) - a.tokenise_ms, 0), a.tokenise_ms, per
        )
    front_ms = used

    decoding = a.running * answer / life.decode_steps
    decode = decode_batch(steps, load, np.maximum(decoding, 1))
    d = steps.step_ms(decode)
    beside = mixes * decoding * (1 - 1 / a.running)
    ranks = np.maximum(a.ranks * life.rank_steps / life.prefill_steps, 1)
    tokens = np.minimum(a.per_rank * a.tokens / life.rank_steps, a.budget)
    last = np.minimum(a.last_tokens, tokens)
    ending = np.minimum(
        np.where(a.chunks < 1, np.exp(1 - tokens / last), 1), (a.budget - tokens) / (a.budget - last + TINY)
    )
    fuller = last + (tokens - last) / np.maximum(1 - ending, 1e-6)
    fuller = np.minimum(
        fuller + _zmax(ranks * (1 - ending)) * np.sqrt(np.maximum(fuller - 2 * a.tokens, 0) * a.tokens),
        a.budget,
    )
    ending = ending**ranks
    total = ranks * tokens
    full_ranks = (total - ending * last * ranks) / np.maximum(1 - ending, 1e-6) / fuller
    last_ms = prefill_step_ms(steps, load, prefill_batch(steps, load, last, ranks, beside, 1))
    full_ms = prefill_step_ms(
        steps,
        load,
        prefill_batch(steps, load, fuller, full_ranks, beside, np.where(mixes, ranks / (ranks + 1), 0.5)),
    )
    p = ending * last_ms + (1 - ending) * full_ms
    cycle = np.maximum(life.plain_steps * d + life.prefill_steps * p, per * a.tokenise_ms)

    own_ms = (a.own_steps - 1) * full_ms + last_ms
    vote_ms = (policy.wait_steps - 1) / 2 * d
    lone_ms = (1 - refilled) * (front_ms + others * 1.5 * d) + vote_ms + own_ms
    inflight = life.inflight * (1 - refilled) * np.maximum(2 * p - np.minimum(front_ms, p / 2) - 1.5 * d, 0)
    met = 1 - life.alone
    ttft = (
        lone_ms
        + met * (inflight + life.inflight * np.maximum(a.own_steps * p - own_ms, 0))
        + life.queue_steps * p
    )
    ttft = ttft - (1 - life.inflight) * (life.plain_steps - answer - fast - (policy.wait_steps - 1) / 2) * -d
    decode_ms = np.clip(
        cycle - ttft,
        answer * d,
        np.where(mixes, answer * np.maximum(p, d), np.inf) * np.where(answer > 0, 1, 0)
        if False
        else np.where(mixes | (answer == 0), answer * np.maximum(p, d), np.inf),
    )
    ttft = np.maximum(cycle - decode_ms, own_ms + (1 - refilled) * base_ms)
    cycle = ttft + decode_ms
    lone_ms = np.minimum(lone_ms, ttft)
    # Those who meet another prompt wait longer, by an amount that is uniform around its mean.
    width = np.where(
        mixes,
        np.minimum(
            1,
            2 * np.sqrt(np.maximum(p * a.own_steps, p) / np.maximum(ttft - lone_ms, TINY)) * 0.5 + life.alone,
        ),
        1,
    )
    place = (QUANTILES - life.alone) / np.maximum(met, TINY)
    extra = (
        (ttft - lone_ms) / np.maximum(met, 1e-3) * (1 + width * (2 * place - 1)) * np.clip(place * 10, 0, 1)
    )
    slot_ms = (load.concurrency / a.running - 1) * cycle
    quantiles = np.maximum(lone_ms + np.maximum(extra, 0) + slot_ms, base_ms + own_ms)
    later = np.maximum(load.output_tokens - 1, 1)
    floor = d / steps.drafting.accept_length
    plain_ms, prefill_ms = life.plain_steps * d, life.prefill_steps * p
    riding = life.prefill_steps * mixes * np.minimum(d, p) * np.minimum(beside, 1)
    return Steady(
        step_ms=d,
        ttft_quantiles_ms=quantiles,
        tpot_quantiles_ms=constant(np.maximum(decode_ms / stretch / later, floor)),
        ttft_mean_ms=np.maximum(ttft + slot_ms, base_ms + own_ms),
        tpot_mean_ms=np.maximum(decode_ms / later, floor),
        request_rate=1e3 * a.running / cycle,
        running=a.running,
        prefill_share=(prefill_ms - riding) / (plain_ms + prefill_ms),
        saturated=load.concurrency > a.running,
        decode=decode,
        prefill=prefill_batch(steps, load, tokens, ranks, beside),
        prefill_step_share=prefill_ms / (plain_ms + prefill_ms),
        backlog=mixes & (a.per_rank * a.chunks > answer + a.own_steps) & (answer > 0),
    )
