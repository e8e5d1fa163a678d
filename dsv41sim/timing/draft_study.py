"""Ways to speculate on one deployment, compared load by load."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.resolve import resolve
from dsv41sim.moe.placement import Floats
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing import eagle
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.speculation import position_rates, tokens_per_step
from dsv41sim.timing.step import StepModel
from dsv41sim.timing.verification import StepCurve, greedy_round


@dataclass(frozen=True)
class SerialDraft:
    """A drafter like EAGLE-4's, at the depth that its rule picks and at the fastest depth."""

    depth: int
    speedup: float
    best_depth: int
    best_speedup: float


@dataclass(frozen=True)
class LoadRow:
    """One load. Speed-ups are of decode steps, over no speculation at that load."""

    concurrency: int
    requests_per_rank: int
    plain_tpot_ms: float
    speedups: list[float]  # at 0, 1, 2 ... drafts, all verified
    best_draft_tokens: int
    speedup: float
    tpot_ms: float
    output_tok_s: float
    greedy_drafts: float | None  # verified a request, on average; None without a confidence head
    greedy_speedup: float | None
    greedy_gain: float | None  # over verifying every draft
    eagle: SerialDraft  # with the short-list head
    eagle_full_head: SerialDraft


def break_even(plain_ms: Any, drafted_ms: Any, ranks: int) -> int | None:
    """The load past the last one at which drafts are faster, if the deployment reaches it."""
    paying = np.flatnonzero(drafted_ms < plain_ms) + 1
    last = int(paying[-1]) if len(paying) else 0
    return None if last == len(plain_ms) else (last + 1) * ranks


class DraftStudy:
    """One layout's step times at each draft length."""

    def __init__(self, given: Scenario, deployment: Deployment, rates: tuple[float, ...]) -> None:
        self.deployment, self.rates = deployment, rates
        scenario = deployment.scenario
        self.context = scenario.input_tokens + scenario.output_tokens / 2
        same = given.model_copy(
            update=deployment.layout._asdict() | dict(deployment.chosen) | {"accept_length": None}
        )
        self.steps = [
            StepModel(resolve(same.model_copy(update={"draft_tokens": drafts})))
            for drafts in range(len(rates) + 1)
        ]

    def curve(self, drafts: int, requests: Any) -> StepCurve:
        """Step time against rows verified, with a drafter that makes `drafts` tokens."""
        return lambda rows: self.steps[drafts].step_ms(Batch(requests, self.context, verify_rows=rows))

    def tpot_ms(self, requests: Any) -> Any:
        """(draft length, load), with every draft verified."""
        steps_ms = [self.curve(n, requests)(np.array(n + 1.0)) for n in range(len(self.steps))]
        return np.array([step_ms / tokens_per_step(self.rates[:n]) for n, step_ms in enumerate(steps_ms)])

    def row(self, requests: int, ranks: int, tpot_ms: Any) -> LoadRow:
        plain_ms, best = float(tpot_ms[0]), int(tpot_ms.argmin())
        greedy = None
        if self.deployment.model.drafter == "dspark":
            greedy = greedy_round(self.rates, self.curve(-1, requests))
        verify_ms = self.curve(0, requests)(np.arange(1.0, eagle.MAX_DEPTH + 2))
        return LoadRow(
            concurrency=requests * ranks,
            requests_per_rank=requests,
            plain_tpot_ms=plain_ms,
            speedups=(plain_ms / tpot_ms).tolist(),
            best_draft_tokens=best,
            speedup=float(plain_ms / tpot_ms[best]),
            tpot_ms=float(tpot_ms[best]),
            output_tok_s=float(1e3 * requests * ranks / tpot_ms[best]),
            greedy_drafts=greedy.drafts if greedy else None,
            greedy_speedup=plain_ms / greedy.tpot_ms if greedy else None,
            greedy_gain=max(float(tpot_ms[-1] / greedy.tpot_ms - 1), 0.0) if greedy else None,
            eagle=self._eagle(requests, verify_ms, short_list=True),
            eagle_full_head=self._eagle(requests, verify_ms, short_list=False),
        )

    def _eagle(self, requests: int, verify_ms: Floats, short_list: bool) -> SerialDraft:
        gpu, model, tp = self.deployment.gpu, self.deployment.model, self.deployment.layout.tp
        draft_ms = eagle.draft_pass_ms(gpu, model.hidden_size, model.vocab_size, tp, requests, short_list)
        recall = eagle.SHORT_LIST_RECALL if short_list else 1
        rates = [recall * rate for rate in position_rates(eagle.MAX_DEPTH, base=self.rates)]
        rounds = eagle.rounds_by_depth(rates, verify_ms, draft_ms)
        speedups = [rounds[0].tpot_ms / deeper.tpot_ms for deeper in rounds]
        depth = eagle.rule_depth(rates, verify_ms, draft_ms, requests)
        return SerialDraft(depth, speedups[depth], int(np.argmax(speedups)), max(speedups))
