"""Operators at a model's real widths, on random operands, with the bytes and FLOPs of each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dsv41sim.spec.model import Model
from dsv41sim.tiny import formats
from dsv41sim.tiny.backends import Backend
from dsv41sim.tiny.twins import Mixer, Residual

PRECISIONS = {torch.bfloat16: "bf16", torch.float32: "fp32"}
DISTINCT_ENTRIES = 1024  # a large bank repeats these, since packing it afresh would take longer
ENTRY_FORMATS = {"main": formats.MAIN, "index": formats.INDEX}


@dataclass(frozen=True)
class Case:
    """One call. `bytes` is the least that it must move: each operand and result once."""

    family: str
    name: str
    shape: dict[str, int]
    bytes: int
    flops: int
    run: Callable[[Backend], Any]
    precision: str
    has_kernel: bool = False


@dataclass(frozen=True)
class Operands:
    """Builds cases. Each call of a method makes new operands, from torch's global generator."""

    model: Model
    device: str
    dtype: torch.dtype

    def _normal(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=dtype or self.dtype)

    def _packed(self, batch: int, count: int, width: int, form: formats.Format) -> Tensor:
        entries = formats.pack(self._normal(DISTINCT_ENTRIES, width), form)
        return entries[torch.randint(DISTINCT_ENTRIES, (batch, count), device=self.device)]

    def _chosen(self, batch: int, rows: int, count: int, among: int) -> Tensor:
        return torch.rand(batch, rows, among, device=self.device).topk(min(count, among)).indices

    @property
    def _case(self) -> "partial[Case]":
        return partial(Case, precision=PRECISIONS[self.dtype])

    def gemm(self, name: str, m: int, n: int, k: int, fp8: bool) -> Case:
        x, weight = self._normal(m, k), self._normal(n, k)
        shape, flops, written = {"m": m, "n": n, "k": k}, 2 * m * n * k, m * n * x.itemsize
        if not fp8:
            size = x.nbytes + weight.nbytes + written
            return self._case("gemm", name, shape, size, flops, lambda _: x @ weight.T)
        x, weight, one = x.to(formats.E4M3), weight.to(formats.E4M3), x.new_ones(()).float()
        product = partial(torch._scaled_mm, x, weight.T, one, one, out_dtype=self.dtype)
        size = x.nbytes + weight.nbytes + written
        return self._case("gemm", name, shape, size, flops, lambda _: product(), precision="fp8")

    def moe(self, experts: int, rows_each: int) -> Case:
        """The three grouped products of one rank's experts, on decoded weights."""
        d, f, pairs = self.model.hidden_size, self.model.moe_intermediate_size, experts * rows_each
        x, up, down = self._normal(pairs, d), self._normal(experts, 2 * f, d), self._normal(experts, d, f)
        ends = torch.arange(1, experts + 1, device=self.device, dtype=torch.int32) * rows_each

        def run(backend: Backend) -> Tensor:
            gate, value = backend.grouped_matmul(x, up, ends).chunk(2, -1)
            return backend.grouped_matmul(torch.nn.functional.silu(gate) * value, down, ends)

        size, shape = up.nbytes + down.nbytes + 2 * x.nbytes, {"experts": experts, "pairs": pairs}
        return self._case("moe", "routed_experts", shape, size, 6 * pairs * d * f, run)

    def attention(self, batch: int, rows: int, keys: int) -> Case:
        model, device = self.model, self.device
        heads, e, reach = model.num_attention_heads, model.head_dim, model.sliding_window
        query, sink = self._normal(batch, rows, heads, e), self._normal(heads, dtype=torch.float32)
        window = self._packed(batch, reach + rows - 1, e, formats.WINDOW)
        slots = torch.arange(rows, device=device)[:, None] + torch.arange(reach, device=device)
        bank = self._packed(batch, keys, e, formats.MAIN)
        selected = self._chosen(batch, rows, model.index_topk, keys)
        touched = keys * (1 - (1 - selected.shape[-1] / keys) ** rows)  # distinct entries, on average
        size = 2 * query.nbytes + window.nbytes + round(batch * touched) * bank.shape[-1]
        return self._case(
            "attention",
            "sparse_attention",
            {"batch": batch, "rows": rows, "keys": keys},
            size + selected.nbytes,
            4 * query.numel() * (reach + selected.shape[-1]),
            lambda backend: backend.attend(query, sink, window, slots, bank, selected),
            has_kernel=True,
        )

    def indexer(self, batch: int, rows: int, keys: int, gathered: bool) -> Case:
        model, device = self.model, self.device
        heads, width, block = model.index_n_heads, model.index_head_dim, model.candidate_block_size
        query = self._normal(batch, rows, heads, width)
        weights = self._normal(batch, rows, heads, dtype=torch.float32)
        bank = self._packed(batch, keys, width, formats.INDEX)
        visible = torch.arange(keys - rows + 1, keys + 1, device=device)
        pool, scored = None, keys
        if gathered:
            first = self._chosen(batch, rows, model.candidate_topk_blocks, keys // block) * block
            pool = (first[..., None] + torch.arange(block, device=device)).flatten(2)
            scored = pool.shape[-1]
        size = query.nbytes + batch * (min(keys, rows * scored) * bank.shape[-1] + 4 * rows * scored)
        return self._case(
            "indexer",
            "candidate_scores" if gathered else "bank_scores",
            {"batch": batch, "rows": rows, "keys": keys},
            size + (0 if pool is None else pool.nbytes),
            2 * query.numel() * scored,
            lambda backend: backend.score(query, weights, bank, visible, pool),
            has_kernel=True,
        )

    def topk(self, rows: int, keys: int) -> Case:
        scores, count = self._normal(rows, keys, dtype=torch.float32), self.model.index_topk
        return self._case(
            "topk",
            "index_topk",
            {"rows": rows, "keys": keys},
            scores.nbytes + 8 * rows * count,
            0,
            lambda _: scores.topk(count, sorted=False),
            precision="fp32",
        )

    def mhc(self, rows: int) -> Case:
        model, fp32 = self.model, partial(self._normal, dtype=torch.float32)
        n, d = model.hc_mult, model.hidden_size
        streams, output = self._normal(1, rows, n, d), self._normal(1, rows, d)
        residual = Residual(streams, fp32(1, rows, n), fp32(1, rows, n + 1, n), output)
        projection = fp32(n * (n + 2), n * d) * (n * d) ** -0.5
        mixer = Mixer(projection, fp32(n * (n + 2)), fp32(3), self._normal(d), model.hc_sinkhorn_iters)
        return self._case(
            "mhc",
            "mhc_step",
            {"rows": rows},
            2 * (streams.nbytes + output.nbytes) + projection.nbytes,
            2 * rows * (projection.numel() + n * (n + 2) * d),
            lambda backend: backend.mhc_step(residual, mixer),
            precision="fp32",
            has_kernel=True,
        )

    def pack(self, entry: str, rows: int) -> Case:
        form = ENTRY_FORMATS[entry]
        width = self.model.head_dim if entry == "main" else self.model.index_head_dim
        x = self._normal(rows, width)
        return self._case(
            "pack",
            f"pack_{entry}",
            {"rows": rows},
            x.nbytes + rows * form.packed_width(width),
            0,
            lambda backend: backend.pack(x, form),
            has_kernel=True,
        )

    def kernel_checks(self, rows: int = 3) -> "list[partial[Case]]":
        """Each kernel once, at sizes that leave its tiles partly empty."""
        keys = self.model.candidate_topk_blocks * self.model.candidate_block_size + 77
        return [
            *(partial(self.pack, entry, 37) for entry in ENTRY_FORMATS),
            partial(self.attention, 2, rows, self.model.index_topk + 77),
            *(partial(self.indexer, 2, rows, keys, gathered) for gathered in (False, True)),
            partial(self.mhc, 5),
        ]

    def plan(self, fp8_products: bool) -> "list[partial[Case]]":
        """What to time: from one row to sizes that fill a GPU, or to what a CPU does in a second."""
        model, gpu = self.model, self.device != "cpu"
        d, groups = model.hidden_size, model.o_groups
        linear = {
            "wq_a": (model.q_lora_rank, d),
            "wq_b": (model.num_attention_heads * model.head_dim, model.q_lora_rank),
            "wo_b": (d, groups * model.o_lora_rank),
            "shared_expert": (2 * model.moe_intermediate_size, d),
            "router": (model.n_routed_experts, d),
        }
        rows = (1, 16, 128, 1024, 8192) if gpu else (1, 8, 32)
        batches = (1, 16, 128, 1024) if gpu else (1, 4, 16)
        chunk, contexts = (1024, (4096, 32768, 131072)) if gpu else (16, (4096, 32768))
        scans = [(batch, 1, keys) for batch in batches[:-1] for keys in contexts]
        scans += [(1, chunk, keys) for keys in contexts[:2]]
        experts = [(6, 1), (48, 1), (48, 16), (48, 128), (48, 1024)] if gpu else [(1, 1), (2, 8)]
        return [
            *(partial(self.pack, entry, 32 * count) for entry in ENTRY_FORMATS for count in rows),
            *(partial(self.attention, batch, 1, 4096) for batch in batches),
            *(partial(self.attention, 1, chunk, keys) for keys in contexts[:2]),
            *(partial(self.indexer, *scan, gathered) for gathered in (False, True) for scan in scans),
            *(partial(self.mhc, count) for count in rows),
            *(partial(self.topk, batch * count, keys) for batch, count, keys in scans),
            *(partial(self.moe, *load) for load in experts),
            *(
                partial(self.gemm, name, m, *sides, fp8)
                for name, sides in linear.items()
                for fp8 in ([False, True] if fp8_products and name != "router" else [False])
                for m in rows
            ),
        ]


def disagreement(result: Any, twin: Any) -> float:
    """The largest error over the twin's largest value; for packed bytes, the share that differ."""
    if not isinstance(twin, Tensor):
        pairs = [(a, b) for a, b in zip(result, twin, strict=True) if b is not None]
        return max(disagreement(*pair) for pair in pairs)
    if not twin.is_floating_point():
        return float((result != twin).float().mean())
    error = (result.float() - twin.float()).abs().masked_fill(result == twin, 0)  # -inf on both
    return float(error.nan_to_num(torch.inf).max() / twin[twin.isfinite()].abs().max())
