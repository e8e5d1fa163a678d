"""The names of weight formats, and of the matrices that a build may store in a format of their own."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from dsv41sim.errors import unknown

FLOAT_FORMATS = ("mxfp4", "nvfp4", "fp8", "mxfp8", "bf16")
# Bits, the columns that share a 16-bit scale (a group, or the whole row), and `zp` for stored zero points.
INTEGER_FORMAT = re.compile(r"int(?P<bits>[2-8])-(?:g(?P<group>[1-9]\d{0,4})|row)(?P<zero_points>-zp)?")
EXL3_FORMAT = re.compile(r"exl3-(?P<bits>[1-8](?:\.\d{1,4})?)")  # average bits a weight

EXPERTS = ("ffn.experts.w1", "ffn.experts.w2", "ffn.experts.w3")
ENGRAM_TABLE = "engram.embed"
HEAD = "head"
ATTENTION = tuple(
    f"attn.{name}" for name in ("wq", "wq_a", "wq_b", "wkv", "wkv_a", "wkv_b", "wo", "wo_a", "wo_b")
)
DENSE_MLP = ("ffn.w1", "ffn.w2", "ffn.w3")
SHARED_EXPERT = ("ffn.shared_experts.w1", "ffn.shared_experts.w2", "ffn.shared_experts.w3")
INDEXER = ("attn.indexer.wq_b", "attn.indexer.wk")
MODULES = (*ATTENTION, *INDEXER, *DENSE_MLP, *SHARED_EXPERT, *EXPERTS, "engram.wkv", HEAD)
_SCOPE = re.compile(r"^(layers\.\d{1,4}|mtp)\.")
MAX_EXCEPTIONS = 20_000


def format_name(value: Any) -> str:
    name = str(value).strip().lower()
    if name == "fp4":  # as DeepSeek's configs call it
        return "mxfp4"
    if name in FLOAT_FORMATS or INTEGER_FORMAT.fullmatch(name) or EXL3_FORMAT.fullmatch(name):
        return name
    raise unknown("format", value, (*FLOAT_FORMATS, "int4-g128", "int4-g32-zp", "int8-row", "exl3-2.9"))


def _engram_format(value: Any) -> str:
    """The engines call the released tables `fp8`."""
    name = format_name(value)
    return "mxfp8" if name == "fp8" else name


def _exceptions(value: Any) -> tuple[str, ...]:
    """`MODULE:FORMAT` entries, from a list, a mapping or words apart by commas."""
    if isinstance(value, Mapping):
        value = [f"{module}:{name}" for module, name in value.items()]
    if not isinstance(value, list | tuple):
        value = [] if str(value).lower() == "none" else re.findall(r"[^,\s\[\]]+", str(value))
    if len(value) > MAX_EXCEPTIONS:
        raise ValueError(f"the list has over {MAX_EXCEPTIONS:,} entries. Shorten it.")
    found = {}
    for entry in value:
        module, _, name = str(entry).lower().partition(":")
        if _SCOPE.sub("", module) not in MODULES:
            raise unknown("module", module, MODULES)
        found[module] = format_name(name)
    return tuple(f"{module}:{name}" for module, name in found.items())


WeightFormat = Annotated[str, BeforeValidator(format_name)]
EngramFormat = Annotated[str, BeforeValidator(_engram_format)]
ModuleFormats = Annotated[tuple[str, ...], BeforeValidator(_exceptions)]
