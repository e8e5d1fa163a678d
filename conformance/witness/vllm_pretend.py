"""What vLLM needs of a GPU machine besides `pretend`. Import it before vLLM."""

import enum
import logging
import types
from typing import Any
from unittest.mock import MagicMock

import torch

from conformance.witness.pretend import MACHINE, install_libraries, returning

logging.disable(logging.ERROR)
install_libraries("vllm._C vllm._C_stable_libtorch vllm._moe_C_stable_libtorch vllm._moe_C")
if MACHINE.gfx:
    install_libraries("vllm._rocm_C aiter flydsl mori")
else:
    install_libraries(
        """vllm._flashmla_C vllm._flashmla_extension_C vllm.vllm_flash_attn._vllm_fa2_C deep_gemm deep_ep
        vllm.vllm_flash_attn._vllm_fa3_C flashinfer flashinfer_cubin cutlass cuda tilelang quack
        humming cudnn vllm._deepselect_C"""
    )
install_libraries("nixl")
for _name in ("scaled_mm_supports_block_fp8", "scaled_mm_supports_fp8", "group_gemm_supported"):
    setattr(torch.ops._C, f"cutlass_{_name}", returning(MACHINE.capability >= (9, 0)))
torch.ops._C.cutlass_scaled_mm_supports_fp4 = returning(MACHINE.capability >= (10, 0))
torch.ops.deep_select.get_alignment_requirement = returning((1024, 32))

import vllm.platforms  # noqa: E402

if MACHINE.gfx:
    from vllm.platforms.rocm import RocmPlatform as Platform
else:
    from vllm.platforms.cuda import NonNvmlCudaPlatform as Platform
Platform.device_count = returning(MACHINE.gpus)
Platform.get_device_name = returning(MACHINE.name)
Platform.get_device_total_memory = returning(MACHINE.memory_mib << 20)
Platform.is_fully_connected = returning(True)
vllm.platforms._current_platform = Platform()

from vllm import _cpu_ops, _custom_ops  # noqa: E402, F401
from vllm.config.reasoning import ReasoningConfig  # noqa: E402
from vllm.distributed import parallel_state  # noqa: E402
from vllm.model_executor.kernels.linear.mxfp8 import humming  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402
from vllm.models.deepseek_v41.common import engram  # noqa: E402
from vllm.utils import deep_gemm, flashinfer, vmm_driver  # noqa: E402
from vllm.utils import humming as humming_library  # noqa: E402
from vllm.v1.worker.workspace import init_workspace_manager  # noqa: E402

_find_operator = torch._ops._OpNamespace.__getattr__


def _operator(namespace: Any, name: str) -> Any:
    """vLLM's compiled operators all exist."""
    if namespace.name in ("_C", "_moe_C", "_rocm_C", "_flashmla_C") and not name.startswith("__"):
        setattr(namespace, name, MagicMock(name=name))
        return getattr(namespace, name)
    return _find_operator(namespace, name)


torch._ops._OpNamespace.__getattr__ = _operator
torch.library.register_fake = returning(lambda function: function)
registry._run_in_subprocess = lambda function: function()
engram._allocate_huge_page_storage = returning(None)
deep_gemm._deep_gemm_nvcc_path = returning("nvcc")
deep_gemm._nvcc_version = returning((13, 0))
flashinfer.has_flashinfer_sparse_mla_sm120_config = returning(True)
humming.humming_executed_input_quant_key = returning(None)
humming_library.GemmType = enum.StrEnum("GemmType", "INDEXED GROUPED_CONTIGUOUS GROUPED_MASKED")
vmm_driver.imex_channel_available = returning(MACHINE.imex)
ReasoningConfig.initialize_token_ids = returning(None)  # the checkpoint has no tokeniser


def join_groups(config: Any, stage: int) -> None:
    """Become the first GPU of a pipeline stage."""
    init_workspace_manager(torch.device("meta"))
    parallel = config.parallel_config
    tp, dp, cp = (
        parallel.tensor_parallel_size,
        parallel.data_parallel_size,
        parallel.prefill_context_parallel_size,
    )
    pp = parallel.pipeline_parallel_size
    sizes = {
        "TP": tp,
        "PP": pp,
        "DP": dp,
        "PCP": cp,
        "DCP": 1,
        "EP": tp * dp * cp,
        "EPLB": tp * dp * cp,
        "WORLD": tp * dp * cp * pp,
    }
    for name, size in sizes.items():
        rank = stage if name == "PP" else 0
        group = types.SimpleNamespace(
            world_size=size,
            rank=rank,
            rank_in_group=rank,
            local_rank=0,
            ranks=list(range(size)),
            is_first_rank=rank == 0,
            is_last_rank=rank == size - 1,
            device_communicator=types.SimpleNamespace(ca_comm=None, all2all_manager=None),
            cpu_group=None,
            device=torch.device("meta"),
            device_group=types.SimpleNamespace(size=returning(size), rank=returning(rank)),
        )
        setattr(parallel_state, f"_{name}", group)
