"""What vLLM's probes for GPU libraries find on the pretended machine."""

import inspect
import re

from conformance.witness import vllm_start  # noqa: F401

# isort: split
from vllm.model_executor.kernels.attention.dsa import sparse_mqa_logits
from vllm.utils import deep_gemm, flashinfer
from vllm.v1.attention.ops import flashmla


def probes() -> dict[str, bool]:
    """Every probe of these modules that takes no argument, but for those of MiniMax's attention (msa)."""
    found = {}
    for module in (deep_gemm, flashinfer, flashmla, sparse_mqa_logits):
        for name, probe in vars(module).items():
            if re.match("(has|is)_(?!flashinfer_msa)", name) and not inspect.signature(probe).parameters:
                answer = probe()
                found[name] = bool(answer[0] if isinstance(answer, tuple) else answer)
    return found
