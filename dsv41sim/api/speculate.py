"""`speculate`: the best draft length at each load, and where speculation stops paying."""

import re
from collections.abc import Sequence
from math import ceil
from typing import Any

from dsv41sim.api.inputs import ScenarioLike, scenario_from
from dsv41sim.engines.defaults import default_drafts, request_tokens
from dsv41sim.errors import InputError
from dsv41sim.memory.resolve import scenario_model
from dsv41sim.memory.startup import runnable
from dsv41sim.report.results.speculate import SpeculateResult
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.draft_loads import sweep_loads
from dsv41sim.timing.draft_study import DraftStudy
from dsv41sim.timing.speculation import (
    DEFAULT_ACCEPTANCE,
    conditional_rates,
    measured_rates,
    position_rates,
    tokens_per_step,
)
from dsv41sim.timing.trust import calibration_note

DEFAULT_LENGTHS = {"input_tokens": 8192, "output_tokens": 1024}
MAX_REQUESTS = 8192

Rates = str | Sequence[float] | None


def speculate(
    scenario: ScenarioLike = None, *, acceptance: Rates = None, rates: Rates = None, **fields: Any
) -> SpeculateResult:
    """Compare draft lengths up to `draft_tokens`, from one request a rank to all that fit.

    `acceptance` is thinking, no-thinking, or the share of steps that accept each position, as vLLM
    logs it. `rates` gives each position's chance given those before it instead. `accept_length`
    scales either to that many tokens a step at `draft_tokens`.
    """
    given = _with_drafter(scenario_from(scenario, fields))
    base = _base_rates(acceptance, rates, scenario_model(given).drafter)
    chances = position_rates(given.draft_tokens or 0, given.accept_length, base)
    deployment, memory = runnable(given)
    lengths = [tokens_per_step(chances[:drafts]) for drafts in range(len(chances) + 1)]
    notes = [*deployment.notes, *filter(None, [calibration_note(deployment)])]
    if not memory.fits:
        return SpeculateResult(deployment.scenario, list(chances), lengths, notes, memory.reason)
    if deployment.model.drafter != "dspark" and not (acceptance or rates or given.accept_length):
        notes.append("Acceptance is that of V4-Pro's MTP drafter. Give accept_length for this model's own.")
    if 0 < deployment.model.dspark_block_size < len(chances):
        notes.append(f"DSpark is trained for {deployment.model.dspark_block_size} drafts; more are a guess.")

    ranks = deployment.ranks
    most = min(
        deployment.scenario.max_requests, memory.resident_requests(request_tokens(given)), MAX_REQUESTS
    )
    asked = min(ceil((given.concurrency or 1) / ranks), int(most))
    if (given.concurrency or 0) > most * ranks:
        notes.append(f"Only {most * ranks:,} requests run at once; the rest would queue.")
    rows, break_evens = sweep_loads(DraftStudy(given, deployment, chances), ranks, int(most), asked)
    return SpeculateResult(
        scenario=deployment.scenario,
        rates=list(chances),
        accept_lengths=lengths,
        best_draft_tokens=rows[asked].best_draft_tokens,
        speedup=rows[asked].speedup,
        break_even_concurrency=break_evens[0],
        full_draft_break_even_concurrency=break_evens[1],
        loads=list(rows.values()),
        notes=notes,
        _asked=rows[asked],
    )


def _with_drafter(given: Scenario) -> Scenario:
    model = scenario_model(given)
    if not model.drafter:
        raise InputError(f"{model.name} has no drafter. Choose a model with one.")
    if given.role in ("prefill", "vision"):
        raise InputError(f"A {given.role} pool does not speculate. Use role both or decode.")
    if given.users:
        raise InputError("Drafts pay by the requests in flight. Give concurrency in place of users.")
    changes = {name: getattr(given, name) or default for name, default in DEFAULT_LENGTHS.items()}
    return given.model_copy(update=changes | {"draft_tokens": given.draft_tokens or default_drafts(model)})


def _base_rates(acceptance: Rates, rates: Rates, drafter: str | None) -> tuple[float, ...]:
    if acceptance and rates:
        raise InputError("Both acceptance and rates are given. Give one.")
    if rates:
        return _shares(rates, "rates")
    if not acceptance or (isinstance(acceptance, str) and acceptance[0].isalpha()):
        return measured_rates(str(acceptance or DEFAULT_ACCEPTANCE).lower(), drafter)
    survival = _shares(acceptance, "acceptance")
    if list(survival) != sorted(survival, reverse=True):
        raise InputError("acceptance cannot rise with position. Give conditional chances as rates.")
    return conditional_rates(survival)


def _shares(values: str | Sequence[float], name: str) -> tuple[float, ...]:
    texts = re.findall(r"[^\s,;\[\]]+", values) if isinstance(values, str) else map(str, values)
    try:
        shares = tuple(float(text.removesuffix("%")) / (100 if "%" in text else 1) for text in texts)
    except ValueError:
        shares = ()
    if not shares or not all(0 <= share <= 1 for share in shares):
        raise InputError(f"{name} needs a share from 0 to 1 for each position, like 0.8,0.6 or 80%,60%.")
    return shares
