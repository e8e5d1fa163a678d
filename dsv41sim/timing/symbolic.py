"""The step time on SymPy symbols: the same operators, given arrays of expressions in place of numbers."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import sympy

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.layout import Sharding
from dsv41sim.ledger.numeric import Number, maximum
from dsv41sim.moe.load import ROWS
from dsv41sim.timing.arrays import stack
from dsv41sim.timing.batch import Rows
from dsv41sim.timing.datasheet import DRAFT, ENCODER, STAGES
from dsv41sim.timing.inputs import GPU_RATES, launch_us, step_inputs
from dsv41sim.timing.operators import Routed
from dsv41sim.timing.step import StepModel

# A name and its value give a symbol, if that name is left free, and otherwise the value.
Free = Callable[[str, Any], Number]

NO_TIME = 1e-25  # a smooth maximum of zeros leaves less than this
EXPERT_LOADS = ("busiest_experts", "busiest_share")


class LoadTable(sympy.Function):
    """A sampled table of expert load, read along straight lines. Each table is a class of its own."""

    is_extended_real = is_finite = is_nonnegative = True
    _imp_: Callable[[Any], Any]  # for numbers, and for `lambdify`
    slope: Any = None

    @classmethod
    def eval(cls, rows: Any) -> Any:
        return sympy.Float(cls._imp_(float(rows))) if rows.is_number else None

    def fdiff(self, argindex: int = 1) -> Any:
        return self.slope(*self.args) if self.slope else sympy.S.Zero

    def line_at(self, rows: Any) -> Any:
        return self.func(rows) + self.slope(rows) * (self.args[0] - rows)


def _load_table(name: str, table: Any) -> Any:
    slopes = np.append(np.diff(table) / np.diff(ROWS), 0)

    def function(title: str, read: Callable[[Any], Any], slope: Any = None) -> Any:
        return type(title, (LoadTable,), {"_imp_": staticmethod(read), "slope": slope})

    slope = function(f"{name}_slope", lambda rows: slopes[np.searchsorted(ROWS, rows, side="right") - 1])
    return function(name, lambda rows: np.interp(rows, ROWS, table), slope)


@dataclass(frozen=True)
class _WithSymbols(Deployment):
    """Its sizes may be symbols. How the engine shards it was decided on their values."""

    decided: Any = None

    @property
    def sharding(self) -> Sharding:  # type: ignore[override]
        return self.decided


class SymbolicStepModel(StepModel):
    """Kernels, graphs and sharding are those that the engine picks at the deployment's own values.

    `sizes` are the model's keys that may be free. `at_values` puts every symbol's value into an expression.
    """

    def __init__(
        self, deployment: Deployment, free: Free, sizes: dict[str, int], at_values: Callable[[Any], Any]
    ) -> None:
        super().__init__([deployment])
        gpu, self._numbers = deployment.gpu, deployment.model
        rates = {key: value for key in GPU_RATES if (value := getattr(gpu, key))} | {
            "launch_us": launch_us(gpu)
        }
        self._model = self._numbers.model_copy(update={key: free(key, size) for key, size in sizes.items()})
        own = {each.name: getattr(deployment, each.name) for each in fields(Deployment)}
        own["gpu"] = gpu.model_copy(update={key: free(key, rate) for key, rate in rates.items()})
        own["model"] = self._model
        symbolic = _WithSymbols(**own, decided=deployment.sharding)
        ratios = sorted(set(self._numbers.compress_ratios) - {0})
        pairs = tuple((ratio, free(f"compress_ratio_{ratio}", ratio)) for ratio in ratios)
        self.inputs = stack([step_inputs(symbolic, live=False, ratios=pairs)])
        accept_length = (
            free("accept_length", float(self.accept_length[0])) if deployment.scenario.draft_tokens else 1
        )
        self.inputs = self.inputs._replace(
            drafting=self.drafting._replace(accept_length=np.array([accept_length]))
        )
        if self.scheduling.replay_rows.any():  # a hit replays one window
            self.scheduling = self.scheduling._replace(replay_rows=np.array([self._model.sliding_window]))
        self._free, self._at_values = free, at_values
        self._first_loads: dict[str, float] = {}
        self._tables = [
            (
                _load_table(f"{owner}experts_read", load.distinct_table),
                _load_table(f"{owner}routed_rows", load.pairs_table),
            )
            for owner, load in zip(("", "draft_"), self._loads[0], strict=True)
        ]

    def _routed(self, rows: Rows) -> Routed:
        per_pass = (rows.replica / maximum(rows.passes, 1))[:, 0]
        experts, pairs = np.empty((2, len(STAGES), 1), dtype=object)
        for stage, own in enumerate(per_pass):
            load, (distinct, routed) = self._loads[0][stage == DRAFT], self._tables[stage == DRAFT]
            alike = 1 if stage == DRAFT else np.ravel(rows.rows_per_request)[0]
            # The tables were sampled for the model's own counts. Others scale them as even routing would.
            more_experts, more_choices = self._growth(stage)
            experts[stage] = more_experts * distinct(load.unrelated(own, alike) * more_choices / more_experts)
            pairs[stage] = routed(own * more_choices)
        experts[:DRAFT] = self._left_free("busiest_experts", experts[:DRAFT], 1)
        choices = per_pass[:DRAFT, None] * (self._model.num_experts_per_tok or 1)
        pairs[:DRAFT] = self._left_free("busiest_share", pairs[:DRAFT], choices)
        return Routed(experts, pairs)

    def _growth(self, stage: int) -> list[Number]:
        prefix = "dspark_" if stage == DRAFT and self._numbers.drafter == "dspark" else ""
        keys = (f"{prefix}n_routed_experts", f"{prefix}num_experts_per_tok")
        return [(getattr(self._model, key) or 1) / (getattr(self._numbers, key) or 1) for key in keys]

    def _left_free(self, name: str, loads: Any, whole: Any) -> Any:
        """The symbol stands for `loads / whole` in the first step's first layers. Others follow it."""
        at_values = np.frompyfunc(lambda each: float(self._at_values(sympy.sympify(each))), 1, 1)
        values = at_values(loads) / np.maximum(at_values(whole + 0 * loads).astype(float), 1e-30)
        first = self._first_loads.setdefault(name, values[ENCODER, 0])
        symbol = self._free(name, first) if self._numbers.n_routed_experts else first
        return whole * (values / first) * symbol if isinstance(symbol, sympy.Basic) else loads


def tidy(time: Any) -> Any:
    """A time as an expression, which is 0 where a step has no such work."""
    found = sympy.sympify(time, strict=True)
    return sympy.S.Zero if found.is_Number and found < NO_TIME else found
