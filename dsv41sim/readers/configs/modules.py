"""Which matrices a quantiser's list of names, globs and regular expressions means."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from dsv41sim.errors import InputError
from dsv41sim.spec import quantisation
from dsv41sim.spec.model import Model

_ROOTS = ("", "model.", "model.language_model.", "language_model.model.")
_ROOT = re.compile(r"^(model\.|language_model\.)+")
_REGEX = re.compile(r"^\.\*|[\\^$|(\[+]|[^.]\.\*[^.]")
_EXPERTS_CLASS = re.compile(r"FusedMoE|[A-Z]\w*Experts")
# DeepSeek's names for the parts of a module's path, and those of `transformers`.
_PARENTS = {"attn": "self_attn", "ffn": "mlp"}
_LEAVES = {
    "wq": "q_proj",
    "wq_a": "q_a_proj",
    "wq_b": "q_b_proj",
    "wkv": "kv_proj",
    "wkv_a": "kv_a_proj_with_mqa",
    "wkv_b": "kv_b_proj",
    "wo": "o_proj",
    "wo_a": "o_a_proj",
    "wo_b": "o_b_proj",
    "w1": "gate_proj",
    "w2": "down_proj",
    "w3": "up_proj",
    "head": "lm_head",
}
_ATTENTION = {
    "v4.1": ("wq_a", "wq_b", "wkv", "wo_a", "wo_b", "indexer.wq_b"),
    "v4": ("wq_a", "wq_b", "wkv", "wo_a", "wo_b", "indexer.wq_b"),
    "mla": ("wq_a", "wq_b", "wkv_a", "wkv_b", "wo", "indexer.wq_b", "indexer.wk"),
    "dense": ("wq", "wkv", "wo"),
}


class Matrix:
    """One module of one layer, under every name that a quantiser may give it."""

    def __init__(self, model: Model, module: str, layer: int | None = None, expert: int = 0) -> None:
        self.module, self.layer = module, layer
        self.in_drafter = layer is not None and layer >= model.num_hidden_layers
        scopes = [""] if layer is None else [f"layers.{layer}."]
        if layer is not None and self.in_drafter:
            scopes.append(f"mtp.{layer - model.num_hidden_layers}.")
        *parents, leaf = module.replace("ffn.experts", f"ffn.experts.{expert}").split(".")
        renamed = [_PARENTS.get(parent, parent) for parent in parents]
        other = "k_proj" if (model.architecture, leaf) == ("dense", "wkv") else _LEAVES.get(leaf, leaf)
        paths = {".".join((*path, last)) for path in (parents, renamed) for last in (leaf, other)}
        if module in quantisation.EXPERTS:  # `transformers` 5 keeps a layer's experts in two tensors
            fused = "down_proj" if leaf == "w2" else "gate_up_proj"
            paths |= {f"{parent}.experts.{fused}" for parent in ("ffn", "mlp")}
        self.names = [scope + path for scope in scopes for path in paths]

    @cached_property
    def runs(self) -> set[str]:
        """Each unbroken part of a name: `attn`, `layers.3`, `attn.wq_a`."""
        paths = [name.split(".") for name in self.names]
        return {
            ".".join(path[start:stop])
            for path in paths
            for stop in range(len(path) + 1)
            for start in range(stop)
        }


def matrices(model: Model) -> Iterator[Matrix]:
    """The matrices that builds quantise. Three experts stand for all those of a layer."""
    yield Matrix(model, quantisation.HEAD)
    attention = [f"attn.{name}" for name in _ATTENTION[model.architecture]]
    for layer in range(model.num_hidden_layers + model.num_nextn_predict_layers):
        sparse = model.n_routed_experts and layer >= model.first_k_dense_replace
        modules = [*attention, *(quantisation.SHARED_EXPERT if sparse else quantisation.DENSE_MLP)]
        if layer in model.engram_layer_ids:
            modules += ["engram.wkv", quantisation.ENGRAM_TABLE]
        yield from (Matrix(model, module, layer) for module in modules)
        if sparse:
            drafts = layer >= model.num_hidden_layers
            experts = (drafts and model.dspark_n_routed_experts) or model.n_routed_experts
            for expert in (0, experts // 2, experts - 1):
                yield from (Matrix(model, module, layer, expert) for module in quantisation.EXPERTS)


class Selection:
    """The matrices that a list in a config names."""

    def __init__(self, entries: Any) -> None:
        entries = [entries] if isinstance(entries, str) else entries or []
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"{str(entries)[:60]} is not a list of module names. Check the file.")
        self.names_table = any("engram" in entry and "embed" in entry for entry in entries)
        self._names: set[str] = set()
        self.patterns: list[str] = []
        for entry in entries:
            if entry.startswith("re:"):
                self.patterns.append(f"^(?:{entry[3:]})")
            elif _EXPERTS_CLASS.fullmatch(entry):
                self._names.add("ffn.experts")
            elif _REGEX.search(entry):
                self.patterns.append(f"(?:{entry})")
            elif "*" in entry:
                glob = ".*".join(map(re.escape, entry.split("*")))
                self.patterns.append(rf"(?:^|\.){glob}(?:\.|$)")
            else:
                self._names.add(_ROOT.sub("", entry).removesuffix(".weight").strip("."))

    @cached_property
    def _pattern(self) -> SchemaValidator | None:
        return _compiled(self.patterns) if self.patterns else None

    def __contains__(self, matrix: Matrix) -> bool:
        if self._names and not self._names.isdisjoint(matrix.runs):
            return True
        pattern = self._pattern
        return pattern is not None and any(
            pattern.isinstance_python(root + name) for root in _ROOTS for name in matrix.names
        )


def _compiled(patterns: list[str]) -> SchemaValidator:
    """Pydantic's engine matches in linear time, so no pattern in a downloaded file can hang the reader."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern="|".join(patterns)))
    except (SchemaError, UnicodeError):
        raise InputError(
            "a pattern of module names is malformed, or looks ahead or behind. List the modules by name."
        ) from None
