"""What SGLang needs of a GPU machine besides `pretend`. Import it before SGLang."""

import logging
import os
import pkgutil
from pathlib import Path
from typing import Any

import torch
import torch.testing._internal.distributed.fake_pg

from conformance.witness.pretend import MACHINE, install_libraries, returning

logging.disable(logging.ERROR)
install_libraries("sgl_kernel sglang.srt.multimodal.exact_gpu_image_preprocess")
install_libraries("aiter flydsl" if MACHINE.gfx else "flashinfer deep_gemm deep_ep cuda cutlass tilelang")
torch.cuda.set_device = torch.cuda.empty_cache = torch.cuda.synchronize = returning(None)

from sglang.srt.utils import device  # noqa: E402

device.get_nvgpu_memory_capacity = device.get_amdgpu_memory_capacity = returning(MACHINE.memory_mib)

# SGLang imports every model that it knows, which takes long.
_models = pkgutil.iter_modules([str(Path(device.__file__).parents[1] / "models")])
os.environ["SGLANG_DISABLED_MODEL_ARCHS"] = ",".join(
    each.name for each in _models if "deepseek_v4" not in each.name
)

from sglang.srt.distributed import bootstrap, parallel_state  # noqa: E402
from sglang.srt.distributed.device_communicators import custom_all_reduce_utils, symm_workspace  # noqa: E402
from sglang.srt.models import deepseek_v4_dspark, registry  # noqa: E402, F401
from sglang.srt.runtime_context import get_parallel  # noqa: E402

custom_all_reduce_utils.is_one_nvlink_clique = returning(False)
symm_workspace.is_symm_workspace_supported = returning(False)
_join = parallel_state.GroupCoordinator.__init__
_new_group = torch.distributed.new_group


def _join_without_links(group: Any, *args: Any, **options: Any) -> None:
    _join(
        group, *args, **{name: False if name.startswith("use_") else value for name, value in options.items()}
    )


parallel_state.GroupCoordinator.__init__ = _join_without_links
parallel_state._group_coordinator_device = returning(torch.device("cpu"))
parallel_state.get_torch_distributed_pg_options = returning(None)
torch.distributed.new_group = lambda ranks, **_: _new_group(ranks, backend="fake")
torch.distributed.monitored_barrier = torch.distributed.barrier = returning(None)


def leave_groups() -> None:
    parallel_state.destroy_model_parallel()
    parallel_state.destroy_distributed_environment()


def join_groups(server_args: Any) -> None:
    """Become the first GPU of the server, among peers whose collectives do nothing."""
    parallel = get_parallel()
    torch.distributed.init_process_group("fake", rank=0, world_size=parallel.tp_size * parallel.pp_size)
    bootstrap._init_parallel_groups(backend="fake", dist_init_method="", server_args=server_args, gpu_id=0)
