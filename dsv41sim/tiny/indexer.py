"""The compressor that fills a bank, and the indexer that selects from it."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from dsv41sim.spec.model import Model
from dsv41sim.tiny.backends import Backend
from dsv41sim.tiny.formats import INDEX, MAIN, unpack
from dsv41sim.tiny.probe import operator
from dsv41sim.tiny.state import Bank, State, rotate
from dsv41sim.tiny.twins import precise
from dsv41sim.tiny.weights import Checkpoint


def best(scores: Tensor, count: int, index: Tensor | None = None) -> Tensor:
    """The indices with the `count` best scores; -1 in place of any that scored -inf.

    ReLU makes ties common. They go to the lower index, so that the choice does not depend on how
    a prompt was cut into passes: the sort key is the score's ordered bits, then the index.
    """
    if index is None:
        index = torch.arange(scores.shape[-1], device=scores.device).expand(scores.shape)
    bits = (scores.float() + 0.0).view(torch.int32)  # the sum turns -0 into +0
    keys = ((bits ^ ((bits >> 31) & 0x7FFFFFFF)).long() << 32) - index
    order = keys.topk(min(count, scores.shape[-1])).indices
    return index.gather(-1, order).masked_fill(scores.gather(-1, order).isneginf(), -1)


def candidate_pool(scores: Tensor, visible: Tensor, blocks: int, block_size: int) -> Tensor:
    """Entries of each row's best blocks, the newest always among them; -1 where there is none."""
    padded = pad(scores, (0, -scores.shape[-1] % block_size), value=-torch.inf)
    peaks = padded.unflatten(-1, (-1, block_size)).amax(-1)
    newest = (visible[:, None] - 1) // block_size
    peaks = peaks.masked_fill(torch.arange(peaks.shape[-1], device=peaks.device) == newest, torch.inf)
    first = best(peaks, blocks)[..., None] * block_size
    pool = (first + torch.arange(block_size, device=peaks.device)).flatten(-2)
    return pool.masked_fill((pool < 0) | (pool >= visible[:, None]), -1)


class Compressor:
    def __init__(self, model: Model, layer: int, make: Checkpoint, backend: Backend):
        name, d, e = f"layers.{layer}.attn", model.hidden_size, model.head_dim
        self.layer, self.backend = layer, backend
        self.wkv = make.bf16(f"{name}.compressor.wkv.weight", e, d)
        if model.compress_ratios[layer] > 1:
            self.wgate = make.bf16(f"{name}.compressor.wgate.weight", e, d)
        self.norm = make.norm(f"{name}.compressor.norm", e)
        self.wk = make.bf16(f"{name}.indexer.wk.weight", model.index_head_dim, e)
        self.k_norm = make.norm(f"{name}.indexer.k_norm", model.index_head_dim)

    def __call__(self, x: Tensor, start: int, state: State) -> None:
        """Write the entries that rows x, from position `start`, complete."""
        bank = state.banks[self.layer]
        cached = max(0, state.banked // bank.ratio * bank.ratio - start)
        if cached >= x.shape[1]:
            return
        x, start = x[:, cached:], start + cached
        span = slice(start // bank.ratio, (start + x.shape[1]) // bank.ratio)
        phases = state.phases[True][:: bank.ratio][span]  # of each group's first token
        latents = self._compress(x, start, bank, span, phases)
        if latents is not None:
            self._index(latents, bank, span, phases)

    @operator("compressor")
    def _compress(self, x: Tensor, start: int, bank: Bank, span: slice, phases: Tensor) -> Tensor | None:
        pooled = x @ self.wkv.T
        if bank.open_group is not None:
            pairs = precise(torch.stack([pooled, x @ self.wgate.T], 2))
            earlier = bank.open_group.read(span.start * bank.ratio, start)
            bank.open_group.write(start, pairs)
            if span.start == span.stop:
                return None
            whole = torch.cat([earlier, pairs], 1)[:, : (span.stop - span.start) * bank.ratio]
            values, gates = whole.unflatten(1, (-1, bank.ratio)).unbind(3)
            pooled = (gates.softmax(2) * values).sum(2)
        latents = self.norm(pooled)
        bank.entries[:, span] = self.backend.pack(rotate(latents, phases), MAIN)
        return latents

    @operator("index key")
    def _index(self, latents: Tensor, bank: Bank, span: slice, phases: Tensor) -> None:
        keys = rotate(self.k_norm(latents @ self.wk.T), phases)
        bank.keys[:, span] = self.backend.pack(keys, INDEX)


class Indexer:
    def __init__(self, model: Model, layer: int, make: Checkpoint, backend: Backend):
        name, heads = f"layers.{layer}.attn.indexer", model.index_n_heads
        self.model, self.backend = model, backend
        source = model.candidate_source
        self.offers_candidates = layer == source
        self.takes_candidates = source is not None and layer > source
        self.wq_b = make.fp8(f"{name}.wq_b", heads * model.index_head_dim, model.q_lora_rank)
        self.weights_proj = make.bf16(f"{name}.weights_proj.weight", heads, model.hidden_size)

    def __call__(
        self, x: Tensor, latent: Tensor, start: int, bank: Bank, phases: Tensor, pool: Tensor | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """The selection [B, T, K], or None while the bank is empty, and the candidate pool."""
        stop = start + x.shape[1]
        query, weights = self._query(latent, phases), self._weights(x)
        if stop < bank.ratio:
            return None, pool
        among = pool if self.takes_candidates else None
        keys = bank.keys if among is not None else bank.keys[:, : stop // bank.ratio]
        scores, visible = self._scan(query, weights, keys, start, bank.ratio, among)
        if self.offers_candidates:
            pool = self._candidates(scores, visible)
        return self._select(scores, among), pool

    @operator("index query")
    def _query(self, latent: Tensor, phases: Tensor) -> Tensor:
        query = rotate(self.wq_b(latent).unflatten(-1, (self.model.index_n_heads, -1)), phases)
        return unpack(self.backend.pack(query, INDEX), INDEX, query.dtype)

    @operator("index head weights")
    def _weights(self, x: Tensor) -> Tensor:
        width = self.model.index_head_dim * self.model.index_n_heads
        return precise(x @ self.weights_proj.T) * width**-0.5

    @operator("index scan")
    def _scan(
        self,
        query: Tensor,
        weights: Tensor,
        keys: Tensor,
        start: int,
        ratio: int,
        among: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        visible = torch.arange(start + 1, start + 1 + query.shape[1], device=query.device) // ratio
        return self.backend.score(query, weights, keys, visible, among), visible

    @operator("candidates")
    def _candidates(self, scores: Tensor, visible: Tensor) -> Tensor:
        model = self.model
        return candidate_pool(scores, visible, model.candidate_topk_blocks, model.candidate_block_size)

    @operator("top-k")
    def _select(self, scores: Tensor, among: Tensor | None) -> Tensor:
        return best(scores, self.model.index_topk, among)
