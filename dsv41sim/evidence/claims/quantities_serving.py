"""The quantities of serving, agent work and training."""

from itertools import pairwise

from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.quantities_model import summed
from dsv41sim.evidence.claims.quantity import Parts, quantity
from dsv41sim.ledger import agents, caches, counts, training
from dsv41sim.ledger.numeric import Number, maximum, minimum
from dsv41sim.spec.model import Model
from dsv41sim.spec.prices import api_prices
from dsv41sim.timing.speculation import tokens_per_step


def _numbers(*values: Number) -> bool:
    """False on `explain`'s second pass, which has symbols in place of values already checked."""
    return all(isinstance(value, int | float) for value in values)


@quantity("slots")
def ring_slots(model: Model, draft_tokens: Number) -> Number:
    """Slots in one of DeepInfer's window rings."""
    return counts.ring_slots(model, draft_tokens)


@quantity("B", "the drafter's rings, compressor state and padding")
def ring_bytes(model: Model, half: str, draft_tokens: Number) -> Number:
    """DeepInfer's window rings for one sequence."""
    entry_bytes = caches.window_entry_bytes(model, caches.design_formats(model))
    return len(counts.half_layers(model, half)) * counts.ring_slots(model, draft_tokens) * entry_bytes


@quantity("slots")
def expert_slots(model: Model, ep: Number, redundant_experts: Number) -> Number:
    """Routed experts of a layer on one GPU."""
    return counts.expert_slots(model.n_routed_experts, redundant_experts, ep)


@quantity("tokens")
def tokens_per_round(rates: tuple[Number, ...]) -> Number:
    """Tokens that a speculative step yields, the model's own included."""
    return tokens_per_step(rates)


@quantity("tokens", "the fall in acceptance along a real draft (see `speculate`)")
def chain_length(acceptance: Number, draft_tokens: Number) -> Number:
    """Tokens that a speculative step yields, where every draft has the same chance."""
    if _numbers(acceptance, draft_tokens):
        return tokens_per_step([acceptance] * draft_tokens)
    from sympy import Eq, Piecewise, S  # a free count of drafts needs the series' closed form

    series = (1 - acceptance ** (draft_tokens + 1)) / (S.One - acceptance)
    return Piecewise((draft_tokens + 1, Eq(acceptance, 1)), (series, True))


@quantity("tokens per s", "prefill, and waiting for requests")
def decode_rate(step: Number, accept_length: Number, requests: Number) -> Number:
    """Output of a fixed batch, from a step time that you give."""
    return requests * accept_length / step


@quantity("x", "prefill")
def speculative_speedup(step: Number, accept_length: Number, plain_step: Number) -> Number:
    """Decoding with drafts against decoding without, from step times that you give."""
    return decode_rate(step, accept_length, 1) / decode_rate(plain_step, 1, 1)


@quantity("")
def interpolate(x: Number, xs: tuple[Number, ...], ys: tuple[Number, ...]) -> Number:
    """A published curve, read along straight lines between its points."""
    if _numbers(x, *xs) and (len(xs) != len(ys) or list(xs) != sorted({*xs}) or not xs[0] <= x <= xs[-1]):
        raise InputError("interpolate needs rising xs that span x, and as many ys.")
    return ys[0] + sum(
        (y1 - y0) * (minimum(maximum(x, x0), x1) - x0) / (x1 - x0)
        for (x0, y0), (x1, y1) in pairwise(zip(xs, ys, strict=True))
    )


@quantity("x")
def amdahl_gain(share: Number, speedup: Number) -> Number:
    """The gain of the whole when a share of it speeds up."""
    return agents.amdahl_gain(share, speedup)


@quantity("s", "the cost of coordination")
def team_time(parallel: tuple[Number, ...], serial: tuple[Number, ...]) -> Number:
    """The critical path of tasks side by side, then tasks in a row."""
    times = {str(i): seconds for i, seconds in enumerate((*parallel, *serial))}
    names = list(times)
    side_by_side, in_a_row = names[: len(parallel)], names[len(parallel) :]
    after = {in_a_row[0]: side_by_side} | {name: [before] for before, name in pairwise(in_a_row)}
    return agents.end_times(times, after)[names[-1]]


@quantity("x", "the differences between tasks and scaffolds")
def effort_growth(effort: Number) -> Number:
    """Output tokens against those at effort 25, from the report's figures."""
    return agents.effort_growth(effort)


@quantity("USD", "later changes of price")
def api_cost(context: Number, cached_tokens: Number, output_tokens: Number, band: str) -> Number:
    """One request at DeepSeek's API prices."""
    if _numbers(context, cached_tokens) and cached_tokens > context:
        raise InputError(f"cached_tokens is above context, which includes them. Use at most {context}.")
    return getattr(api_prices(), band).usd(context, cached_tokens, output_tokens)


@quantity("steps")
def training_steps(tokens: Number, batch_tokens: Number) -> Number:
    """Optimizer steps of a run."""
    return training.steps(tokens, batch_tokens)


@quantity("tokens")
def multimodal_tokens(tokens: Number, text_per_multimodal: Number) -> Number:
    """The multimodal part of a run, if the mix is the same throughout."""
    return training.multimodal_tokens(tokens, text_per_multimodal)


@quantity("FLOP per token", "recomputation, the optimizer, the indexer's own loss and the vision tower")
def training_flops_per_token(model: Model, context: Number) -> Number:
    """Forward and backward, over documents of this length."""
    return training.flops_per_token(model, context)


@quantity("B", "weights, master copies and gradients")
def optimizer_bytes(model: Model, group: str, optimizer: str) -> Parts:
    """The optimizers' buffers in FP32, before sharding."""
    return summed(
        (training.optimizer(tensor), training.buffer_bytes(tensor))
        for tensor in training.trained_tensors(model)
        if group in ("all", tensor.group) and optimizer in ("all", training.optimizer(tensor))
    )
