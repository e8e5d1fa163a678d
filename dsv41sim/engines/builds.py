"""What is known of a build's formats: whether the engines load them, and whether their kernels were timed."""

from functools import lru_cache

from dsv41sim.errors import InputError
from dsv41sim.ledger.weights import checkpoint_bytes, tensors
from dsv41sim.spec.model import Model

# Kernel timings or published runs cover these.
_TIMED_EXPERTS = ("mxfp4", "nvfp4", "fp8", "bf16")
_TIMED_DENSE = ("fp8", "mxfp8", "bf16", "fp32")
_LOADED_TABLES = ("mxfp8", "mxfp4")  # both engines refuse any other `engram_embed_quant`


@lru_cache(maxsize=256)
def untimed_formats(model: Model) -> tuple[str, ...]:
    """Formats that rows are multiplied by, and that no timing covers."""
    found = {
        tensor.format.name
        for tensor in tensors(model)
        if tensor.operator
        and tensor.format.name not in (_TIMED_EXPERTS if tensor.split == "expert" else _TIMED_DENSE)
    }
    return tuple(sorted(found))


def require_timing(model: Model) -> None:
    """Every step time passes this, so no command gives one for a format that nothing was timed in."""
    if untimed := untimed_formats(model):
        raise InputError(
            f"No timing evidence exists for {', '.join(untimed)} weights, so {model.name} gets memory only. "
            f"Its checkpoint is {checkpoint_bytes(model) / 1e9:,.1f} GB. Run `dsv41sim fit` to see where it "
            "starts and what it holds, or time the stock model."
        )


def unloadable_part(model: Model) -> str | None:
    """What no released vLLM or SGLang can load of this build."""
    if any(name.startswith("exl3") for name in untimed_formats(model)):
        return "EXL3 weights"
    if model.engram_layer_ids and model.engram_embed_quant not in _LOADED_TABLES:
        return f"Engram tables in {model.engram_embed_quant}"
    return None


def build_notes(model: Model) -> list[str]:
    notes = []
    if part := unloadable_part(model):
        notes.append(f"No released engine loads {part}; this assumes a community patch.")
    if untimed := untimed_formats(model):
        notes.append(
            f"No timing or start-up log covers {', '.join(untimed)} weights. They are counted at their size "
            "in the checkpoint, and no speed is given."
        )
    return notes
