"""Which ways of spreading a model over GPUs an engine accepts.

A replica has `tp * pp * dp` GPUs: `dp` attention ranks of `tp` GPUs, in `pp` stages. `ep` is the
number of ranks that the routed experts are dealt over; each expert is cut `tp * dp / ep` ways.
`cp` GPUs share one prompt: the `tp` GPUs in SGLang, and a group of the `dp` ranks elsewhere.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dsv41sim.engines.release import Release
from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import Scenario

EXPERT_TILE = 128
_REPLICA_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)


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
    def expert_cuts(self) -> int:
        return self.tp * self.dp // self.ep

    def __str__(self) -> str:
        return " ".join(f"{name.upper()}{n}" for name, n in self._asdict().items() if n > 1) or "one GPU"


def node_gpus(gpu: Gpu) -> int:
    """GPUs that share a host. A rack-scale NVLink domain is built of trays of four."""
    return 4 if gpu.scale_up_domain > 8 else gpu.scale_up_domain


def stages(model: Model, pp: int) -> list[range]:
    """The layers of each pipeline stage."""
    layers = model.num_hidden_layers
    return [range(stage * layers // pp, (stage + 1) * layers // pp) for stage in range(pp)]


def needs_marlin(model: Model, gpu: Gpu, engine: Release, layout: Layout) -> bool:
    """SGLang's default FP4 kernel refuses widths off its tile, except on data-centre Blackwell."""
    return (
        engine.name == "sglang"
        and gpu.generation in ("hopper", "blackwell-workstation")
        and model.expert_dtype == "mxfp4"
        and model.moe_intermediate_size % (EXPERT_TILE * layout.expert_cuts) != 0
    )


def complete_layout(given: Scenario, model: Model, gpu: Gpu, engine: Release) -> Layout:
    """Fill in the sizes that follow from those given, and refuse what the engine refuses."""
    tp, dp, cp, ep = given.tp, given.dp, given.cp or 1, given.ep
    if engine.name == "sglang":
        tp = tp or given.cp
    else:
        dp = dp or given.cp
    if engine.name == "deepinfer":
        tp = tp or 1
        if dp == 1 and ep and not given.cp:  # one stream of requests over all the expert ranks
            dp = cp = ep
    if tp is None:
        tp = max(1, (ep or 1) // (dp or 1))
        tp = tp if tp in tp_choices(model) else 1
    layout = Layout(tp, given.pp or 1, dp or max(1, (ep or 1) // tp), ep or 1, cp)
    if ep is None and model.n_routed_experts and (layout.dp > 1 or needs_marlin(model, gpu, engine, layout)):
        layout = layout._replace(ep=layout.tp * layout.dp)
    _check_attention(layout, model, engine)
    _check_stages(layout, given, model, engine)
    _check_experts(layout, given.redundant_experts or 0, model, gpu, engine)
    _check_total(layout, given.n_gpus)
    return layout


def candidate_layouts(given: Scenario, model: Model, gpu: Gpu, engine: Release) -> Iterator[Layout]:
    """The usual layouts that the engine accepts, smallest first: TP on a node, then attention DP."""
    refusal, found = None, False
    for size in _REPLICA_SIZES:
        tp = 1 if engine.name == "deepinfer" else min(size, 8)
        if size % tp or (tp != size and not model.n_routed_experts):
            continue
        spread = size if given.redundant_experts else None
        trial = given.model_copy(update={"tp": tp, "dp": size // tp, "ep": spread})
        try:
            yield complete_layout(trial, model, gpu, engine)
            found = True
        except InputError as error:
            refusal = refusal or error
    if refusal and not found:
        raise refusal


def tp_choices(model: Model) -> list[int]:
    parts = model.o_groups or model.num_attention_heads
    return _divisors(parts)


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, min(number, 4096) + 1) if number % n == 0]


def _nearest(value: int, choices: Iterable[int]) -> int:
    return min(choices, key=lambda choice: (abs(choice - value), -choice))


def _check_attention(layout: Layout, model: Model, engine: Release) -> None:
    tp, _, dp, _, cp = layout
    if engine.name == "deepinfer" and tp > 1:
        raise InputError(f"DeepInfer has no tensor parallelism. Use tp 1 with dp {tp * dp} and ep {tp * dp}.")
    parts = model.o_groups or model.num_attention_heads
    if parts % tp:
        nearest = _nearest(tp, tp_choices(model))
        rest = f" with dp {tp * dp // nearest}" if tp > nearest and tp % nearest == 0 else ""
        kind = "output groups" if model.o_groups else "heads"
        raise InputError(f"tp {tp} does not divide the {parts} attention {kind}. Use tp {nearest}{rest}.")
    if cp == 1:
        return
    if engine.name == "sglang" and (cp != tp or dp > 1):
        raise InputError(f"SGLang's context parallelism takes the whole TP group. Use tp {cp} and dp 1.")
    if engine.name != "sglang" and dp % cp:
        raise InputError(
            f"cp {cp} does not divide dp {dp}: in {engine.title}, attention ranks share the prompt. "
            f"Use dp {cp}, or cp {_nearest(cp, _divisors(dp))}."
        )


def _check_stages(layout: Layout, given: Scenario, model: Model, engine: Release) -> None:
    pp = layout.pp
    if pp == 1:
        return
    if model.architecture == "v4.1" and engine.name != "vllm":
        raise InputError(f"{engine.title} refuses pipeline parallelism for this model. Use pp 1.")
    if pp > model.num_hidden_layers:
        raise InputError(f"pp {pp} is above the number of layers. Use at most {model.num_hidden_layers}.")
    if model.architecture == "v4.1" and given.draft_tokens and not _cuts_at_sources(model, pp):
        nearest = _nearest(pp, [n for n in range(1, pp) if _cuts_at_sources(model, n)])
        raise InputError(
            f"pp {pp} cuts between layers that share a bank, and vLLM then refuses the drafter. "
            f"Use pp {nearest}, or draft_tokens 0."
        )


def _cuts_at_sources(model: Model, pp: int) -> bool:
    return all(stage.start in model.kv_source_layer_ids for stage in stages(model, pp)[1:])


def _check_experts(layout: Layout, redundant: int, model: Model, gpu: Gpu, engine: Release) -> None:
    ep, ranks, experts = layout.ep, layout.tp * layout.dp, model.n_routed_experts
    if ep > 1 and not experts:
        raise InputError(f"{model.name} has no routed experts. Use ep 1.")
    allowed = {"vllm": (1, ranks), "deepinfer": (ranks,)}.get(engine.name)
    if ranks % ep or (allowed and ep not in allowed):
        choices = allowed or _divisors(ranks)
        raise InputError(
            f"{engine.title} cannot deal experts over ep {ep} of the {ranks} GPUs in tp x dp. "
            f"Use ep {_nearest(ep, choices)}."
        )
    if experts and ep > experts + redundant:
        raise InputError(f"ep {ep} is above the {experts} routed experts. Use at most {experts}.")
    if redundant and ep == 1:
        raise InputError("redundant_experts needs expert parallelism. Set ep, or use redundant_experts 0.")
    # vLLM deals uneven shares unless it rebalances; DeepInfer rounds its slots up.
    if (experts + redundant) % ep and (engine.name == "sglang" or (engine.name == "vllm" and redundant)):
        raise InputError(
            f"ep {ep} does not divide {experts} experts and {redundant} copies. "
            f"Use redundant_experts {redundant + -(experts + redundant) % ep}."
        )
    if gpu.generation != "hopper" and layout.expert_cuts > 1 and needs_marlin(model, gpu, engine, layout):
        raise InputError(
            f"SGLang's FP4 kernel on {gpu.name} refuses experts cut {layout.expert_cuts} ways. "
            f"Use ep {ranks}."
        )


def _check_total(layout: Layout, n_gpus: int | None) -> None:
    if n_gpus and n_gpus % layout.gpus:
        nearest = max(1, round(n_gpus / layout.gpus)) * layout.gpus
        raise InputError(
            f"n_gpus {n_gpus} is not a whole number of replicas of {layout.gpus} GPUs (tp x pp x dp). "
            f"Use n_gpus {nearest}."
        )
