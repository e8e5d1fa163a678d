"""The replay that decides whether a candidate holds, and what bound it if not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, inf, sqrt
from typing import Any, Literal

import numpy as np

from dsv41sim.planning.candidates import Candidate, Strain
from dsv41sim.planning.goal import WAITED_PROMPTS, WAITED_SHARE, Goal, Margin
from dsv41sim.simulation.cache.reuse import possible_hit_tokens
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.experiment import CONVERSATIONS_PER_CLIENT, Experiment, mean_rate
from dsv41sim.simulation.outcome import Outcome
from dsv41sim.simulation.traffic import with_conversations
from dsv41sim.spec.slo import Requirement
from dsv41sim.spec.traffic import LENGTH_FIELDS, LOAD_FIELDS, without
from dsv41sim.spec.workload import workload_parts

Cause = Literal["ttft", "tpot", "throughput", "context"]

SHARE_SESSIONS = 300  # a fleet with more is replayed in part
SHARE_TRACE_REQUESTS = 30_000  # and so is one for a longer trace
CLIENT_TRACE_REQUESTS = 18_000  # after which clients that play a trace are judged as they stand
ROUNDED_AWAY = 0.05  # of the larger pool, where a share splits one of its replicas
SHARE_SCALES = np.array([1, 1.5, 2, 2.5, 3])  # times the usual share, tried in order to round away no more
TURNS = 6  # requests for each one in flight, or each session, before a replay may pass
PATIENCE = 2  # times as many, after which a replay that is still unsure is judged as it stands
LEAST_REQUESTS, MOST_REQUESTS = 1000, 60_000
LOADED_SHARE = 0.5  # of a trace that is played before its clients run out, at the least
LEAST_MISSES = 20  # that a replay must be long enough to allow
BATCHES, DEVIATIONS = 8, 2.5  # misses come in runs, so their error is taken from batches in order of arrival
MAX_REJECTED = 0.001  # beyond the requests that no server could take
BEHIND = 0.015  # seconds that the wait may grow in each second
FAR_BEHIND = 4  # times that
CHUNK_WORK = 0.1  # the time to replay a prompt's chunk, over that for a request
LATE_SHARE, LATE_S = 0.05, 120  # after a trace's end, by when its last answer must have begun
LOST_OF_MISSES, LOST_OF_INPUT = 0.25, 0.01  # lost hits count from these shares


@dataclass(frozen=True)
class ReplayVerdict:
    cause: Cause | None  # None where it holds
    strain: Strain
    lost_hits: bool
    peak_memory_share: float
    rank_requests: float  # in flight on a decoding rank, on average
    overload: float  # the share by which a rate exceeded what was served
    work: int  # about the time that the replay took, in requests played
    replay: tuple[Experiment, Outcome] | None  # of one that held at the planned load itself

    @property
    def holds(self) -> bool:
        return self.cause is None


def replayed_share(goal: Goal, candidate: Candidate, load: float) -> float:
    """The part of the fleet and of the load that stands for all."""
    counts = [pool.replicas for pool in candidate.pools[:2]]
    return float(fleet_share(goal, np.array([counts]), candidate.sessions * load / candidate.load)[0])


def fleet_share(goal: Goal, replicas: Any, sessions: Any) -> Any:
    """For each row of `replicas`: whole ones of the smaller pool, and as nearly as may be of the larger."""
    share = SHARE_SESSIONS / np.reshape(sessions, (-1, 1))
    if goal.given.requests or goal.given.arrivals == "burst":
        share = np.ones(1)
    elif goal.recorded is not None and not goal.is_closed:
        share = np.full(1, SHARE_TRACE_REQUESTS / len(goal.recorded))
    fewest, most = replicas.min(axis=1, keepdims=True), replicas.max(axis=1, keepdims=True)
    # With two, the router takes part. It hardly matters between large replicas that share no prefixes.
    least = np.where((goal.recorded is not None) | (not goal.replays_cache and 2 * share * fewest < 1), 1, 2)
    kept = np.minimum(np.maximum(np.floor(share * fewest * SHARE_SCALES), least), fewest)
    rounded_away = np.maximum(1 - most * kept // fewest / (most * kept / fewest), ROUNDED_AWAY)
    return np.take_along_axis(kept / fewest, rounded_away.argmin(axis=1)[:, None], axis=1)[:, 0]


def experiment_for(goal: Goal, candidate: Candidate, load: float, share: float) -> Experiment:
    """What `simulate` would replay for that part of the saved plan."""
    pools = []
    for pool in candidate.pools:
        n_gpus = max(1, int(pool.replicas * share + 1e-9)) * pool.deployment.layout.gpus
        server = without(pool.scenario, *LENGTH_FIELDS, *LOAD_FIELDS, "requests")
        pools.append(server.model_copy(update={"n_gpus": n_gpus}))
    traffic, recorded = goal.given.model_copy(update=goal.load_fields(load * share)), goal.recorded
    if traffic.requests and goal.is_closed:  # more clients run as many waves
        traffic = traffic.model_copy(update={"requests": round(traffic.requests * load / goal.load)})
    if recorded is not None and share < 1:
        have = int(recorded.conversations().max()) + 1
        wanted = ceil(CONVERSATIONS_PER_CLIENT * load * share if goal.is_closed else have * share)
        recorded = with_conversations(recorded, wanted, goal.seed)
    tiers = CacheTiers(host_cache_gb=candidate.host_cache_gb)
    return Experiment(tuple(pools), traffic, recorded, tiers, seed=goal.seed)


def enough_requests(goal: Goal, candidate: Candidate, load: float) -> int:
    """For a steady state at this load, and for the limits' rarest misses to be seen."""
    parts = workload_parts(goal.given.workload)
    allowed = min(
        (1 - each.min_share) * parts.get(str(each.workload), 1) for each in goal.limits.requirements()
    )
    turns = TURNS * candidate.sessions * load / candidate.load
    return ceil(min(max(turns, LEAST_REQUESTS, LEAST_MISSES / max(allowed, 0.002)), MOST_REQUESTS))


def confirm(
    goal: Goal, candidate: Candidate, load: float, margin: Margin, patience: float = PATIENCE
) -> ReplayVerdict:
    """Replay under the margin's load and limits, and stop as soon as the verdict is sure."""
    load *= margin.load
    share = replayed_share(goal, candidate, load)
    experiment = experiment_for(goal, candidate, load, share)
    enough, usual = enough_requests(goal, candidate, load * share), len(experiment.trace)
    most = (
        ceil(patience * enough)
        if goal.recorded is None
        else max(enough, ceil(CLIENT_TRACE_REQUESTS * patience / PATIENCE))
    )
    if goal.recorded is None and usual < most:
        experiment = replace(experiment, requests=most)
    judge = _Judge(goal, experiment, margin, enough, most, usual)
    outcome = experiment.run(stop=None if goal.given.requests else judge.is_sure)
    strain = Strain(*judge.strain(outcome), judge.backlog(outcome))
    cause, ranks = judge.cause(outcome, strain), candidate.decoding.ranks * share
    computed_tokens = outcome.input_tokens * (1 - outcome.hit_rate)
    chunk_tokens = candidate.pools[0].deployment.scenario.max_batched_tokens
    return ReplayVerdict(
        cause,
        strain,
        _lost_hits(outcome),
        outcome.peak_memory_share,
        outcome.in_flight / ranks,
        strain.throughput * (LATE_SHARE if judge.is_record else BEHIND),
        len(outcome.trace) + int(CHUNK_WORK * computed_tokens / chunk_tokens),
        (experiment, outcome) if cause is None and load == candidate.load else None,
    )


@dataclass(frozen=True)
class _Judge:
    goal: Goal
    experiment: Experiment
    margin: Margin
    enough: int
    most: int
    usual_requests: int  # of a run by `simulate`, whose verdict must be the same

    @property
    def is_record(self) -> bool:
        """A trace at its own times is the same in every run, and no part of it stands for the rest."""
        return self.goal.recorded is not None and not self.goal.is_closed

    def is_sure(self, so_far: Outcome) -> bool:
        played = len(so_far.trace)
        if self.is_record:
            part = played / len(self.experiment.trace)
            return any(share * part > allowed for share, _, allowed in self._misses(so_far, self.margin))
        if self.goal.is_closed and not (so_far.warm_up_s and played > 3 * self.experiment.load):
            return False  # still the opening burst
        misses = list(self._misses(so_far, self.margin))
        if self.goal.recorded is not None:  # a trace's clients start cold, and its conversations grow
            part = so_far.measured.sum() / min(LOADED_SHARE * len(self.experiment.trace), self.most)
            return played >= self.most or any(share * part > allowed for share, _, allowed in misses)
        if any(share - error > allowed for share, error, allowed in misses):
            return True
        if played < self.enough:
            return False
        if _lost_hits(so_far):  # a cache near its cliff takes many turns to fall
            return False
        if played >= self.most:
            return True
        behind = max(self.backlog(so_far), self._queue(so_far))
        return behind > FAR_BEHIND or (
            behind < 0.5 and all(share + error <= allowed for share, error, allowed in misses)
        )

    def cause(self, outcome: Outcome, strain: Strain) -> Cause | None:
        if rejects_many(self.goal, outcome):
            return "context"
        # With the margin it is enough to pass; at the user's own limits, another run must pass too.
        missed = any(share > allowed for share, _, allowed in self._misses(outcome, self.margin))
        missed |= any(share + error > allowed for share, error, allowed in self._misses(outcome, Margin()))
        if strain.throughput > (FAR_BEHIND if missed else 1):  # a run that misses early is short, and noisy
            return "throughput"
        if self._queue(outcome) > (FAR_BEHIND if missed else 1):
            return "throughput"
        if not missed:
            return None
        return "ttft" if strain.ttft >= strain.tpot and not self.goal.bounds_queue else "tpot"

    def strain(self, outcome: Outcome) -> tuple[float, float]:
        """Of TTFT and TPOT. The greater is the factor by which all limits must grow for it to pass."""
        ttft, tpot = latency_strain(self.goal, outcome, self.margin)
        needed = max(ttft, tpot)
        judged = [each for each in self.goal.limits.requirements() if outcome.among(each.workload).any()]
        for each, (_, error, _) in zip(judged, self._misses(outcome, Margin()), strict=True):
            for margin, share in ((self.margin, each.min_share), (Margin(), min(each.min_share + error, 1))):
                worst = np.nan_to_num(_over_limits(outcome, each, margin)).max(axis=0)
                needed = max(needed, float(np.quantile(worst, share, method="inverted_cdf")))
        ttft, tpot = (needed, tpot) if ttft >= tpot else (ttft, needed)
        return max(ttft, self._queue(outcome)), tpot

    def _queue(self, outcome: Outcome) -> float:
        """The median wait over what is allowed, where no limit on TTFT is stated."""
        rows = outcome.measured & outcome.served
        if not self.goal.bounds_queue or rows.sum() < BATCHES:
            return 0.0
        queue_ms = outcome.queue_ms[rows]
        prompt_ms, life_ms = np.median(outcome.ttft_ms[rows] - queue_ms), np.median(outcome.latency_ms[rows])
        return float(np.median(queue_ms) / (WAITED_PROMPTS * prompt_ms + WAITED_SHARE * life_ms))

    def _misses(self, outcome: Outcome, margin: Margin) -> Iterator[tuple[float, float, float]]:
        """For each requirement: the share that missed it, how far another run's may differ, and the most."""
        for each in self.goal.limits.requirements():
            among = outcome.among(each.workload)
            missed = (_over_limits(outcome, each, margin) > 1).any(axis=0) | ~outcome.served[among]
            if not len(missed):
                continue
            share, error = float(missed.mean()), 0.0
            if not self.is_record and len(missed) >= BATCHES:
                # A trace's run has phases that every run shares, so its batches are of conversations.
                order = (
                    outcome.columns["arrival_s"]
                    if self.goal.recorded is None
                    else _conversation_batches(outcome)
                )
                ordered = missed[np.argsort(order[among], kind="stable")]
                batches = (
                    np.var([batch.mean() for batch in np.array_split(ordered, BATCHES)], ddof=1) / BATCHES
                )
                variance = max(float(batches), share * (1 - share) / len(missed))
                error = DEVIATIONS * sqrt(variance * (1 + len(outcome.trace) / self.usual_requests))
            yield share, error, 1 - each.min_share + 1e-12

    def backlog(self, outcome: Outcome) -> float:
        """Above 1 where the servers do not keep up, whatever the limits allow."""
        columns, rows = outcome.columns, outcome.measured & outcome.served
        if self.is_record:
            duration_s = len(outcome.trace) / mean_rate(outcome.trace)
            return float(columns["first_token_s"].max() - duration_s) / max(LATE_S, LATE_SHARE * duration_s)
        if rows.sum() < BATCHES or self.goal.is_closed or self.goal.given.requests:
            return 0.0
        arrival_s = columns["arrival_s"][rows]
        # A full decode pool keeps requests waiting after their first token, so all of a life counts.
        life_s = outcome.ttft_ms + np.nan_to_num(outcome.tpot_ms) * np.median(outcome.trace.output_tokens)
        late = arrival_s > np.median(arrival_s)
        grown_s = (np.median(life_s[rows][late]) - np.median(life_s[rows][~late])) / 1e3
        return max(0.0, float(grown_s / (arrival_s[late].mean() - arrival_s[~late].mean()) / BEHIND))


def rejects_many(goal: Goal, outcome: Outcome) -> bool:
    return bool((~outcome.served).mean() > MAX_REJECTED + 2 * goal.rejected_share)


def latency_strain(goal: Goal, outcome: Outcome, margin: Margin) -> tuple[float, float]:
    """TTFT and TPOT at their limits' percentiles, over those limits."""
    found = [requirement_strain(outcome, each, margin) for each in goal.limits.requirements()]
    ttft, tpot = np.max(found, axis=0).tolist()
    return ttft, tpot


def requirement_strain(outcome: Outcome, requirement: Requirement, margin: Margin) -> list[float]:
    ratios = _over_limits(outcome, requirement, margin)[
        :, outcome.served[outcome.among(requirement.workload)]
    ]
    if not ratios.size:
        return [0.0, 0.0]
    return list(np.quantile(np.nan_to_num(ratios), requirement.min_share, axis=1, method="higher"))


def _conversation_batches(outcome: Outcome) -> Any:
    return outcome.trace.conversations() % BATCHES


def _over_limits(outcome: Outcome, requirement: Requirement, margin: Margin) -> Any:
    """TTFT and TPOT of the requests that a requirement is for, as two rows, over their limits."""
    ttft = outcome.ttft_ms * margin.ttft / (requirement.max_ttft_ms or inf)
    tpot = outcome.tpot_ms * margin.tpot / (requirement.max_tpot_ms or inf)
    return np.stack([ttft, tpot])[:, outcome.among(requirement.workload)]


def _lost_hits(outcome: Outcome) -> bool:
    """Whether the measured requests hit much less than they would in an unlimited cache."""
    trace, rows = outcome.trace, outcome.measured & outcome.served
    if not trace.has_prefixes or not rows.any():
        return False
    input_tokens, possible = trace.input_tokens[rows].sum(), possible_hit_tokens(trace)[rows].sum()
    lost = possible - outcome.columns["hit_tokens"][rows].sum()
    return bool(lost > max(LOST_OF_MISSES * (input_tokens - possible), LOST_OF_INPUT * input_tokens))
