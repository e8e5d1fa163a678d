"""Pre-training arithmetic: FLOPs, the state that each optimizer keeps, and hiding image loading."""

from dataclasses import dataclass

from dsv41sim.ledger import flops
from dsv41sim.ledger.formats import BF16, FP32
from dsv41sim.ledger.numeric import Number
from dsv41sim.ledger.operators import operators
from dsv41sim.ledger.tensor import Tensor
from dsv41sim.ledger.weights import tensors
from dsv41sim.spec.model import Model
from dsv41sim.spec.training import Run

# Full-size buffers per parameter: momentum alone, or AdamW's two moments.
BUFFERS = {"muon": 1, "head-wise muon": 1, "sinkhorn": 1, "adamw": 2}
_QUERIES_AND_KEYS = ("wq", "wq_b", "wkv_b", "wqkv")  # the matrices whose rows belong to heads


@dataclass(frozen=True)
class Family:
    """Parameters with one optimizer and one placement. Bytes are for one GPU."""

    name: str
    optimizer: str
    params: int
    weight_bytes: float
    gradient_bytes: float
    optimizer_bytes: float  # the buffers, and an FP32 master copy


def trained_tensors(model: Model) -> list[Tensor]:
    """DSpark is trained after pre-training; the MTP layer of earlier models is left out likewise."""
    return [tensor for tensor in tensors(model) if tensor.group not in ("drafter", "hash_table", "copies")]


def optimizer(tensor: Tensor) -> str:
    if tensor.group == "engram_table" or tensor.name in ("embed.weight", "head.weight"):
        return "sinkhorn"
    if tensor.operator is None:  # norms, biases and gains multiply no row
        return "adamw"
    return "head-wise muon" if set(tensor.name.split(".")) & set(_QUERIES_AND_KEYS) else "muon"


def buffer_bytes(tensor: Tensor) -> Number:
    """What a tensor's optimizer keeps beside the weights, in FP32."""
    return BUFFERS[optimizer(tensor)] * FP32.bytes((tensor.params,))


def families(model: Model, run: Run) -> list[Family]:
    totals: dict[tuple[str, str], list[Number]] = {}
    for tensor in trained_tensors(model):
        name, shards = _placement(tensor, run)
        in_fp32 = FP32.bytes((tensor.params,))
        weights = tensor.bytes if tensor.group == "engram_table" else BF16.bytes((tensor.params,))
        sizes = {3: weights, 2: in_fp32, 1: in_fp32 + buffer_bytes(tensor)}  # by the stage that shards each
        each = [size / (run.n_gpus if run.zero >= stage else shards) for stage, size in sizes.items()]
        total = totals.setdefault((name, optimizer(tensor)), [0, 0, 0, 0])
        total[:] = [old + new for old, new in zip(total, [tensor.params, *each], strict=True)]
    return sorted((Family(*key, *total) for key, total in totals.items()), key=lambda each: -each.params)


def _placement(tensor: Tensor, run: Run) -> tuple[str, int]:
    """A tensor's family, and the GPUs that hold one copy of it between them."""
    if tensor.group == "engram_table":
        return "Engram tables", run.engram_ranks
    if tensor.group == "vision":  # outside the pipeline, whole on every GPU
        return "vision", 1
    if tensor.split == "expert":
        return "routed experts", run.pp * run.ep
    names = {"sinkhorn": "embedding and head", "adamw": "norms and biases", "muon": "other matrices"}
    return names.get(optimizer(tensor), "query and key matrices"), run.pp


def flops_per_token(model: Model, context: Number) -> Number:
    """Forward and backward over documents of `context` tokens.

    Every row passes every layer and the head. Candidate blocks come only in post-training, so each
    indexer scans its whole bank; a scan only selects, so it has no backward pass.
    """
    unrestricted = model.model_copy(update={"candidate_source_layer_id": None})
    spans = dict(flops.prefill_spans(unrestricted, context, skip=False))
    spans["head"] = spans["bank"]
    work = flops.work(operators(unrestricted), spans)
    return sum(item.flops * (1 if item.operator.family == "indexer" else 3) for item in work) / context


def steps(tokens: Number, batch_tokens: Number) -> Number:
    return tokens / batch_tokens


def multimodal_tokens(tokens: Number, text_per_multimodal: Number) -> Number:
    return tokens / (1 + text_per_multimodal)


def storage_needed_bytes_s(bytes_per_token: Number, token_flops: Number, gpu_flops_s: Number) -> Number:
    """The bandwidth above which a token loads sooner than it trains. Sequence length cancels."""
    return bytes_per_token * gpu_flops_s / token_flops
