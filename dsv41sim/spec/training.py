"""A pre-training run. The defaults are V4.1's where DeepSeek reports them, and assumptions elsewhere."""

from math import gcd
from typing import Annotated, Any, Self

from pydantic import Field

from dsv41sim.errors import InputError
from dsv41sim.spec.model import Model
from dsv41sim.spec.record import Count, Positive, Record


def _reported(default: Any, description: str) -> Any:
    """A field whose default is in the V4.1 report (arXiv:2609.19969, sections 4.1 and 4.2)."""
    return Field(default, description=description, json_schema_extra={"reported": True})


class Run(Record):
    tokens: Positive = _reported(45 * 10**12, "Tokens in the whole run")
    batch_tokens: Positive = _reported(100_600_000, "Tokens per step")
    warmup_tokens: Count = _reported(201_200_000_000, "Tokens of learning-rate warm-up")
    decay_from_tokens: Count = _reported(
        28 * 10**12, "The learning rate decays, and vision trains, from here"
    )
    long_from_tokens: Count = _reported(34 * 10**12, "Sequences are long from here")
    short_context: Positive = _reported(64 * 1024, "Sequence length at first")
    long_context: Positive = _reported(1024 * 1024, "Sequence length after the extension")
    text_per_multimodal: Annotated[float, Field(ge=0)] = _reported(7, "Text tokens for each multimodal one")

    document_tokens: Positive | None = Field(
        None, description="Length of the documents packed in a sequence; the whole sequence if unset"
    )
    gpu: str = Field("b200", description="Preset or YAML file")
    n_gpus: Positive = Field(2048, description="GPUs in the run")
    utilisation: float = Field(0.35, ge=1e-6, le=1, description="Model FLOPs over the GPUs' dense BF16 peak")
    pp: Positive = Field(8, description="Pipeline stages, taken as equal")
    ep: Positive = Field(32, description="GPUs that a layer's routed experts are distributed over")
    engram_ranks: Positive = Field(128, description="GPUs that share one copy of the Engram tables")
    zero: Annotated[Count, Field(le=3)] = Field(
        1, description="Shard over replicas: 0 nothing, 1 optimizer state, 2 gradients too, 3 weights too"
    )
    image_bytes: Positive = Field(500_000, description="Stored size of one full-size image")
    storage_gb_s: float = Field(0.1, ge=1e-9, description="Storage bandwidth per GPU")

    def laid_out(self, model: Model) -> Self:
        """The run with its layout checked. Sizes that are unset shrink to suit the GPUs and the model."""
        given, gpus, layers = self.model_fields_set, self.n_gpus, model.num_hidden_layers
        experts = model.n_routed_experts
        ep = self.ep if "ep" in given else gcd(self.ep, experts, gpus // self.pp if "pp" in given else gpus)
        pp = self.pp if "pp" in given else gcd(self.pp, gpus // ep)
        ranks = self.engram_ranks if "engram_ranks" in given else min(self.engram_ranks, gpus)
        if gpus % (pp * ep):
            raise InputError(f"n_gpus ({gpus}) is no multiple of pp x ep ({pp} x {ep}). Change one.")
        if experts % ep:
            raise InputError(f"ep ({ep}) does not divide the {experts} routed experts. Use one that does.")
        if pp > layers:
            raise InputError(f"pp ({pp}) is above the model's layers. Use at most {layers}.")
        if ranks > gpus:
            raise InputError(f"engram_ranks ({ranks}) is above n_gpus. Use at most {gpus}.")
        return self.model_copy(update={"pp": pp, "ep": ep, "engram_ranks": ranks})
