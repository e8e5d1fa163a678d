"""vLLM's start, from its parser to its KV planner. The model is built with no weights."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any, get_args
from unittest.mock import MagicMock, patch

import torch

from conformance.witness.pretend import MACHINE, Weightless, launched, returning
from conformance.witness.vllm_pretend import join_groups

# isort: split
from vllm._aiter_ops import rocm_aiter_ops
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.config.kernel import InTreeMoEBackend
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli import serve
from vllm.model_executor.layers.fused_moe.oracle.mxfp4 import map_mxfp4_backend
from vllm.model_executor.model_loader import utils as loader
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.core.kv_cache_utils import get_kv_cache_capacity, resolve_kv_cache_block_sizes
from vllm.v1.engine.core import EngineCore
from vllm.v1.worker.gpu import attn_utils
from vllm.v1.worker.gpu.pcp_manager import PCPManager
from vllm.v1.worker.gpu.spec_decode import adaptive_verification
from vllm.v1.worker.gpu.spec_decode.dspark.utils import load_dspark_model
from vllm.v1.worker.worker_base import WorkerBase

V41 = importlib.import_module(f"vllm.models.deepseek_v41.{'amd' if MACHINE.gfx else 'nvidia'}.model")
V41.NgramHashState = MagicMock()  # it reads the tokenizer
V41.prepare_ampere_mhc = MagicMock()  # it compiles kernels
loader.record_metadata_for_reloading = returning(None)
if not MACHINE.gfx:  # these only order the weights' rows as they load
    MEGA = importlib.import_module("vllm.models.deepseek_v41.nvidia.flash_mla_mega_attn")
    MEGA.permute_on_load = MEGA.q_fused_permutation = MEGA.o_fused_permutation = returning(None)
    MEGA.o_fused_chunk_permutation = returning(None)
PARSER = FlexibleArgumentParser()
serve.ServeSubcommand().subparser_init(PARSER.add_subparsers(dest="subparser"))


@contextmanager
def configured(command: str) -> Iterator[VllmConfig]:
    with launched(command, "vllm") as words:
        rocm_aiter_ops.refresh_env_variables()
        args = PARSER.parse_args([*words, "--skip-tokenizer-init"])
        args.model = args.model_tag or args.model
        serve.validate_parsed_serve_args(args)
        config = AsyncEngineArgs.from_cli_args(args).create_engine_config(UsageContext.OPENAI_API_SERVER)
        with set_current_vllm_config(config):
            yield config


class Workers:
    """Stands in for the executor: one worker for each pipeline stage, with `kv_bytes` left for its cache."""

    def __init__(self, config: VllmConfig, kv_bytes: int) -> None:
        self.config, self.kv_bytes = config, kv_bytes
        self.layers: list[dict[str, Any]] = []
        self.layer_configs: list[dict[str, Any]] = []
        PCPManager.validate_config(config, config.model_config.supports_multimodal_inputs)
        stages = config.parallel_config.pipeline_parallel_size
        for stage in range(stages):
            join_groups(config, stage)
            config.compilation_config.static_forward_context.clear()
            self.model = loader.initialize_model(config, model_class=V41.DeepseekV41LLMForCausalLM)
            self.target_layers = set(config.compilation_config.static_forward_context)
            if config.speculative_config and stage == stages - 1:
                with patch("vllm.model_executor.model_loader.get_model", loader.initialize_model):
                    load_dspark_model(self.model, config)
            current_platform.update_block_size_for_backend(config)
            self.layer_configs.append(attn_utils.get_kv_cache_layer_configs(config))

    def __getattr__(self, name: str) -> Any:
        """The other calls allocate and warm up."""
        return lambda *_, **__: None

    def get_kv_cache_layer_configs(self) -> list[dict[str, Any]]:
        return self.layer_configs

    def get_supported_kv_cache_layouts(self) -> list[list[str]]:
        return [WorkerBase.get_supported_kv_cache_layouts(SimpleNamespace(vllm_config=self.config))]

    def set_kv_cache_layout(self, *layout: Any) -> None:
        WorkerBase.set_kv_cache_layout(SimpleNamespace(vllm_config=self.config), *layout)

    def determine_available_memory(self) -> list[int]:
        return [self.kv_bytes] * len(self.layer_configs)

    def compile_or_warm_up_model(self) -> list[Any]:
        return []

    def initialize_from_config(self, plans: list[Any]) -> None:
        """The checks that the last stage makes as it sets up its attention back ends."""
        groups, _, _ = attn_utils.init_attn_backend(plans[-1], self.config, torch.device("meta"))
        drafts = self.config.speculative_config
        with patch.object(adaptive_verification, "AdaptiveVerificationManager"):
            adaptive_verification.maybe_create_adaptive_verification_manager(
                enable_adaptive_verification=bool(drafts and drafts.enable_adaptive_verification),
                attn_groups=groups,
                req_states=SimpleNamespace(num_speculative_steps=self.config.num_speculative_tokens),
                query_start_loc=None,
                num_bonus_tokens=1,
                max_total_logits=0,
                vllm_config=self.config,
                target_layer_names=self.target_layers,
            )


def plan_cache(config: VllmConfig, kv_bytes: int) -> tuple[Any, Any]:
    """The last stage's model, and the scheduler's plan of the KV cache."""
    with set_default_torch_dtype(torch.bfloat16), Weightless():
        workers = Workers(config, kv_bytes)
        core = SimpleNamespace(model_executor=workers, collective_rpc=workers.collective_rpc)
        return workers.model.model, EngineCore._initialize_kv_caches(core, config)


def _moe_backends(config: VllmConfig, experts: Any) -> list[str]:
    """The values of --moe-backend that name the kernel that was chosen."""
    if config.kernel_config.moe_backend != "auto":
        return [config.kernel_config.moe_backend]
    names = []
    for name in get_args(InTreeMoEBackend):
        with suppress(ValueError):
            if experts.routed_experts.quant_method.mxfp4_backend in map_mxfp4_backend(name):
                names.append(name)
    return names


def limits(command: str) -> dict[str, Any]:
    """The limits of one attention rank, which need no model."""
    with configured(command) as config:
        return _limits(config)


def _limits(config: VllmConfig) -> dict[str, Any]:
    return {
        "mem_fraction": config.cache_config.resolved_gpu_memory_utilization,
        "max_context": config.model_config.max_model_len,
        "max_batched_tokens": config.scheduler_config.max_num_batched_tokens,
        "max_requests": config.scheduler_config.max_num_seqs,
    }


def start(command: str, kv_bytes: int) -> dict[str, Any]:
    with configured(command) as config:
        _ = config.parallel_config.nnodes_within_dp  # a check that only the executor would reach
        model, plan = plan_cache(config, kv_bytes)
        layer = model.layers[-1]
        return _limits(config) | {
            "max_graph_tokens": config.compilation_config.max_cudagraph_capture_size,
            "draft_tokens": config.num_speculative_tokens,
            "engram": "host" if config.engram_config.cpu_offload else "gpu",
            "prefix_caching": config.cache_config.enable_prefix_caching,
            "decoder_skip": model.decoder_replay_layers is not None,
            "moe_backends": _moe_backends(config, layer.ffn.experts),
            "attention": type(layer.attn).__name__,
            "kv_dtype": config.cache_config.cache_dtype,
            "batches_in_flight": config.max_concurrent_batches,
            "block_bytes": max(stage.bytes_per_block for stage in plan.pipeline_stages),
            "kv_tokens": plan.num_blocks * resolve_kv_cache_block_sizes(plan, config)[0],
            "logged_kv_tokens": get_kv_cache_capacity(config, plan)[0],
        }
