"""Ways of spreading a model over GPUs, and the limits that the model itself sets on them.

A replica has `tp * pp * dp` GPUs: `dp` attention ranks of `tp` GPUs, in `pp` stages. The routed experts are
distributed over `ep` ranks, and each is sharded `tp * dp / ep` ways. `cp` GPUs share one prompt.
"""

from collections.abc import Iterable
from typing import NamedTuple

from dsv41sim.errors import InputError
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import Scenario


class Layout(NamedTuple):
    tp: int
    pp: int
    dp: int
    ep: int
    cp: int

    @property
    def gpus(self) -> int:
        return self.tp * self.pp * self.dp

    @property
    def stage_gpus(self) -> int:
        return self.tp * self.dp

    @property
    def expert_shards(self) -> int:
        return self.tp * self.dp // self.ep

    @property
    def sends_tokens_to_experts(self) -> bool:
        """Whether attention ranks send their tokens to experts on other ranks."""
        return self.dp > 1 and self.ep > 1

    def gpus_on_node(self, node_gpus: int) -> int:
        """Every node takes as many: whole attention ranks, or an equal part of one, as vLLM requires."""
        if self.gpus <= node_gpus:
            return self.gpus
        rank_gpus = self.tp * self.pp * self.cp
        shares = (count for count in range(node_gpus, 0, -1) if self.gpus % count == 0)
        return next(count for count in shares if count % rank_gpus == 0 or rank_gpus % count == 0)

    def __str__(self) -> str:
        return " ".join(f"{name.upper()}{n}" for name, n in self._asdict().items() if n > 1) or "one GPU"


class Sharding(NamedTuple):
    """The number of GPUs that share one copy of each kind of weight."""

    attention: int
    shared_expert: int
    vision: int
    engram_projection: int
    engram_tables: float  # when they are on the GPU; uneven shares make it fractional
    engram_host_copies: int  # of the tables, in one replica's host memory
    expands_dense: bool  # it keeps BF16 copies of FP8 weights


def stages(model: Model, pp: int) -> list[range]:
    """The layers of each pipeline stage."""
    layers = model.num_hidden_layers
    return [range(stage * layers // pp, (stage + 1) * layers // pp) for stage in range(pp)]


def filled_layout(
    given: Scenario, model: Model, tp: int | None, dp: int | None, whole_experts: bool = False
) -> Layout:
    """Unset sizes follow from `ep`. Unset, `ep` is every rank under attention DP or with `whole_experts`."""
    ep = given.ep or 1
    if tp is None:
        tp = max(1, ep // (dp or 1))
        tp = tp if tp in tp_choices(model) else 1
    dp = dp or max(1, ep // tp)
    if given.ep is None and model.n_routed_experts and (dp > 1 or whole_experts):
        ep = tp * dp
    return Layout(tp, given.pp or 1, dp, ep, given.cp or 1)


def tp_choices(model: Model) -> list[int]:
    return divisors(model.o_groups or model.num_attention_heads)


def divisors(number: int) -> list[int]:
    return [n for n in range(1, min(number, 4096) + 1) if number % n == 0]


def nearest(value: int, choices: Iterable[int]) -> int:
    return min(choices, key=lambda choice: (abs(choice - value), -choice))


def require_ep(layout: Layout, choices: Iterable[int], engine_title: str) -> None:
    if layout.ep not in choices:
        raise InputError(
            f"{engine_title} cannot distribute experts over ep {layout.ep} of the {layout.stage_gpus} GPUs "
            f"in tp x dp. Use ep {nearest(layout.ep, choices)}."
        )


def require_cp_within_dp(layout: Layout, engine_title: str) -> None:
    if layout.dp % layout.cp:
        raise InputError(
            f"cp {layout.cp} does not divide dp {layout.dp}: in {engine_title}, attention ranks share the "
            f"prompt. Use dp {layout.cp}, or cp {nearest(layout.cp, divisors(layout.dp))}."
        )


def require_even_experts(layout: Layout, experts: int, redundant: int) -> None:
    if missing := -(experts + redundant) % layout.ep:
        raise InputError(
            f"ep {layout.ep} does not divide {experts} experts and {redundant} copies. "
            f"Use redundant_experts {redundant + missing}."
        )


def uneven_drafter(layout: Layout, model: Model, redundant: int, refuser: str) -> str | None:
    """The refusal of a kernel that needs equal shares. DSpark has its own number of experts."""
    experts = model.dspark_n_routed_experts or model.n_routed_experts
    if (experts + redundant) % layout.ep == 0:
        return None
    return (
        f"ep {layout.ep} does not divide the drafter's {experts} experts and {redundant} copies, which "
        f"{refuser} refuses. Use another ep, or draft_tokens 0."
    )


def check_layout(layout: Layout, given: Scenario, model: Model) -> None:
    """Refuse what no engine could run."""
    tp, pp, dp, ep, _ = layout
    parts = model.o_groups or model.num_attention_heads
    if parts % tp:
        other = nearest(tp, tp_choices(model))
        rest = f" with dp {tp * dp // other}" if tp > other and tp % other == 0 else ""
        kind = "output groups" if model.o_groups else "heads"
        raise InputError(f"tp {tp} does not divide the {parts} attention {kind}. Use tp {other}{rest}.")
    if pp > model.num_hidden_layers:
        raise InputError(f"pp {pp} is above the number of layers. Use at most {model.num_hidden_layers}.")
    experts, redundant = model.n_routed_experts, given.redundant_experts or 0
    if ep > 1 and not experts:
        raise InputError(f"{model.name} has no routed experts. Use ep 1.")
    if experts and ep > experts + redundant:
        raise InputError(f"ep {ep} is above the {experts} routed experts. Use at most {experts}.")
    if redundant and ep == 1:
        raise InputError("redundant_experts needs expert parallelism. Set ep, or use redundant_experts 0.")


def check_total(layout: Layout, n_gpus: int | None) -> None:
    if n_gpus and n_gpus % layout.gpus:
        whole = max(1, round(n_gpus / layout.gpus)) * layout.gpus
        raise InputError(
            f"n_gpus {n_gpus} is not a whole number of replicas of {layout.gpus} GPUs (tp x pp x dp). "
            f"Use n_gpus {whole}."
        )
