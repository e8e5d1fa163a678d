"""`sensitivity`: what each key of the GPU and of the model is worth to latency and to dollars."""

from typing import Any

from pydantic import Field

from dsv41sim.api.estimate import estimates
from dsv41sim.api.inputs import ScenarioLike, scenario_from
from dsv41sim.errors import InputError
from dsv41sim.planning.sensitivity import Change, changes, with_change
from dsv41sim.report.results.estimate import Estimate
from dsv41sim.report.results.sensitivity import Effect, Sensitivity
from dsv41sim.spec.record import Record


class _Study(Record):
    factor: float = Field(gt=1, le=16)


def sensitivity(scenario: ScenarioLike = None, *, factor: float = 2, **fields: Any) -> Sensitivity:
    """Amdahl's law for the whole system: one estimate for each key, ranked by what its change saves.

    Each rate and capacity of the GPU is multiplied by `factor`, and each size of the model divided by it.
    """
    factor, given = _Study.parse({"factor": factor}).factor, scenario_from(scenario, fields)
    (base,) = estimates([given])
    if isinstance(base, InputError):
        raise base
    if not base.ok:
        return Sensitivity(factor, None, None, [], base)
    tried = list(changes(base._deployment, factor))
    answers = estimates(with_change(given, base._deployment, change) for change in tried)
    effects = [_effect(change, found, base) for change, found in zip(tried, answers, strict=True)]
    ranked_by = "latency_saving" if base.scenario.request_rate else "cost_saving"
    effects.sort(key=lambda each: (each.error is not None, -(getattr(each, ranked_by) or 0)))
    return Sensitivity(factor, _latency_ms(base), _usd_per_request(base), effects, base)


def _effect(change: Change, found: Estimate | InputError, base: Estimate) -> Effect:
    if isinstance(found, InputError) or not found.ok:
        return Effect(*change, error=str(found) if isinstance(found, InputError) else found.reason)
    limit, share = next(iter(found.time_shares.items()))
    return Effect(
        *change,
        latency_ms=_latency_ms(found),
        usd_per_request=_usd_per_request(found),
        latency_saving=1 - _latency_ms(found) / _latency_ms(base),
        cost_saving=1 - (base.requests_s or 0) / (found.requests_s or 1),
        next_limit=limit,
        next_limit_share=share,
    )


def _latency_ms(found: Estimate) -> float:
    """A pool of one role counts its own phase."""
    answer_ms = (found.tpot_mean_ms or 0) * ((found.scenario.output_tokens or 1) - 1)
    return (found.ttft_mean_ms or 0) + answer_ms or found.step_ms or 0


def _usd_per_request(found: Estimate) -> float | None:
    return found.usd_per_hour / 3600 / found.requests_s if found.usd_per_hour and found.requests_s else None
