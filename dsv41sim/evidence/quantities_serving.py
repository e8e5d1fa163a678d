"""The quantities of serving, agent work and training."""

import numpy as np

from dsv41sim.cost.speculation import tokens_per_step
from dsv41sim.errors import InputError
from dsv41sim.evidence.quantities_model import summed
from dsv41sim.evidence.quantity import Parts, quantity
from dsv41sim.ledger import agents, caches, counts, training
from dsv41sim.ledger.numeric import Number
from dsv41sim.spec.model import Model
from dsv41sim.spec.prices import api_prices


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


@quantity("tokens", symbolic=False)
def tokens_per_round(model: Model, rates: tuple[float, ...]) -> float:
    """Tokens that a speculative step yields, the model's own included."""
    return tokens_per_step(rates)


@quantity("tokens", "the fall in acceptance along a real draft (see `speculate`)", symbolic=False)
def chain_length(model: Model, acceptance: float, draft_tokens: int) -> float:
    """Tokens that a speculative step yields, where every draft has the same chance."""
    return tokens_per_step([acceptance] * draft_tokens)


@quantity("tokens per s", "prefill, and waiting for requests")
def decode_rate(model: Model, step: Number, accept_length: Number, requests: Number) -> Number:
    """Output of a fixed batch, from a step time that you give."""
    return requests * accept_length / step


@quantity("x", "prefill")
def speculative_speedup(model: Model, step: Number, accept_length: Number, plain_step: Number) -> Number:
    """Decoding with drafts against decoding without, from step times that you give."""
    return decode_rate(model, step, accept_length, 1) / decode_rate(model, plain_step, 1, 1)


@quantity("", symbolic=False)
def interpolate(model: Model, x: float, xs: tuple[float, ...], ys: tuple[float, ...]) -> float:
    """A published curve, read along straight lines between its points."""
    if len(xs) != len(ys) or list(xs) != sorted(xs) or not xs[0] <= x <= xs[-1]:
        raise InputError("interpolate needs rising xs that span x, and as many ys.")
    return float(np.interp(x, xs, ys))


@quantity("x")
def amdahl_gain(model: Model, share: Number, speedup: Number) -> Number:
    """The gain of the whole when a share of it speeds up."""
    return agents.amdahl_gain(share, speedup)


@quantity("s", "the cost of coordination", symbolic=False)
def team_time(model: Model, parallel: tuple[float, ...], serial: tuple[float, ...]) -> float:
    """The critical path of tasks side by side, then tasks in a row."""
    times = {str(i): seconds for i, seconds in enumerate((*parallel, *serial))}
    names = list(times)
    after = {name: names[:i] for i, name in enumerate(names) if i >= len(parallel)}
    return sum(times[name] for name in agents.critical_path(times, after))


@quantity("x", "the differences between tasks and scaffolds", symbolic=False)
def effort_growth(model: Model, effort: int) -> float:
    """Output tokens against those at effort 25, from the report's figures."""
    return agents.effort_growth(effort)


@quantity("USD", "later changes of price")
def api_cost(
    model: Model, context: Number, cached_tokens: Number, output_tokens: Number, band: str
) -> Number:
    """One request at DeepSeek's API prices."""
    if isinstance(context - cached_tokens, int) and cached_tokens > context:
        raise InputError(f"cached_tokens is above context, which includes them. Use at most {context}.")
    return getattr(api_prices(), band).usd(context, cached_tokens, output_tokens)


@quantity("steps")
def training_steps(model: Model, tokens: Number, batch_tokens: Number) -> Number:
    """Optimizer steps of a run."""
    return training.steps(tokens, batch_tokens)


@quantity("tokens")
def multimodal_tokens(model: Model, tokens: Number, text_per_multimodal: Number) -> Number:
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
