"""SGLang's start, from its parser to the sizing of its pools. The model is built with no weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import torch

from conformance.witness.pretend import Weightless, built_once, launched
from conformance.witness.sglang_pretend import join_groups, leave_groups

# isort: split
from sglang.srt import runtime_context as context
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.layers import engram
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.mem_cache.deepseek_v4_memory_pool import select_dsv4_kv_layout
from sglang.srt.model_executor import model_runner
from sglang.srt.model_executor.runner.base_cuda_graph_runner import get_batch_sizes_to_capture
from sglang.srt.model_loader import loader
from sglang.srt.models import deepseek_v4
from sglang.srt.server_args import ServerArgs, prepare_server_args
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

SMALL_TENSOR = 1 << 16  # elements

engram.EngramEmbedding = lambda *_, **__: MagicMock()  # it maps host memory
engram.EngramHasher.from_config = lambda *_, **__: MagicMock()  # it reads the tokenizer


def is_bookkeeping(tensor: torch.Tensor) -> bool:
    """Whether SGLang may read its values: tables of experts and of pages, but not weights or KV."""
    return tensor.numel() <= SMALL_TENSOR or tensor.dtype in (torch.int32, torch.int64)


@contextmanager
def configured(command: str) -> Iterator[ServerArgs]:
    leave_groups()
    context.reset_context()
    with launched(command, "sglang") as words:
        args = prepare_server_args([*words[1:], "--skip-tokenizer-init"])
        args.resolve_once()
        args.check_server_args()
        context.publish(args, role="scheduler", ranks=context.SpawnRanks(world_rank=0, dp_rank=0, gpu_id=0))
        join_groups(args)
        yield args


def _attention_kind(layer: Any, *_: Any, **__: Any) -> tuple[int, bool, bool]:
    config, number = layer.config, layer.layer_id
    return (
        config.compress_ratios[number],
        number in config.kv_source_layer_ids,
        number in config.index_source_layer_ids,
    )


def _load(model_config: ModelConfig, load_config: Any, **_: Any) -> Any:
    dummy = loader.DummyModelLoader(load_config)
    layer = deepseek_v4.DeepseekV4DecoderLayerBase
    attention = patch.object(layer, "_build_self_attn", built_once(layer._build_self_attn, _attention_kind))
    with loader.set_default_torch_dtype(model_config.dtype), attention:
        model = loader._initialize_model(model_config, load_config, dummy.model_quant_config(model_config))
    return SimpleNamespace(
        loader=dummy, model=model, startup_weight_load=None, remote_instance_weight_info=None
    )


model_runner.load_model_with_memory_saver = _load


def limits(command: str) -> dict[str, Any]:
    """The limits of one attention rank, which need no model."""
    with configured(command) as args:
        return _limits(ModelConfig.from_server_args(args))


def _limits(model_config: ModelConfig) -> dict[str, Any]:
    schedule = context.get_schedule()
    return {
        "mem_fraction": schedule.mem_fraction_static,
        "max_context": model_config.context_len,
        "max_batched_tokens": schedule.chunked_prefill_size,
        "max_requests": max(1, schedule.max_running_requests // context.get_parallel().attn_dp_size),
    }


def _load_models(args: ServerArgs) -> Any:
    """The first steps of the scheduler's own start, up to its target and draft models."""
    scheduler = Scheduler.__new__(Scheduler)
    scheduler.server_args, scheduler.nccl_port = args, 0
    scheduler.spec_algorithm = SpeculativeAlgorithm.from_string(context.get_spec().speculative_algorithm)
    scheduler.init_model_config()
    scheduler.init_moe_gemm_config()
    scheduler.init_model_execution_configs()
    scheduler.init_tp_model_worker()
    scheduler.maybe_init_draft_worker()
    return scheduler.tp_worker.model_runner


def _graph_tokens(runner: Any, requests: int, rows: int) -> int:
    if context.get_exec().graph.cuda_graph_config.decode.backend == "disabled":
        return 0
    runner.req_to_token_pool = SimpleNamespace(size=requests)
    return rows * max(get_batch_sizes_to_capture(runner, rows)[0])


def start(command: str, kv_bytes: int) -> dict[str, Any]:
    with configured(command) as args, Weightless(is_bookkeeping):
        runner = _load_models(args)
        runner.init_kv_cache_configurator()
        pools = runner.kv_cache_configurator.config_from_budget(kv_bytes)
        settings, rows = context.get_exec(), context.get_spec().speculative_num_draft_tokens or 1
        fused = settings.moe.moe_a2a_backend != "none"
        found = _limits(runner.model_config)
        role = context.get_disagg().disaggregation_mode
        if role != "decode":  # a decode server has no cache of its own: its hits are the prefill server's
            found["prefix_caching"] = not context.get_memory().disable_radix_cache
        if role != "prefill":  # a prefill server captures none
            found["max_graph_tokens"] = _graph_tokens(runner, found["max_requests"], rows)
        return found | {
            "draft_tokens": rows - 1,
            "decoder_skip": bool(settings.features.enable_decoder_swa_bounded_replay),
            "moe_backends": [settings.moe.moe_a2a_backend if fused else settings.moe.moe_runner_backend],
            "attention": settings.kernel.dsv4_attn_backend,
            "kv_layout": select_dsv4_kv_layout()[0].name.lower(),
            "window_slots": pools.swa_max_total_num_tokens,
            "kv_tokens": pools.max_total_num_tokens,
            "logged_kv_tokens": pools.max_total_num_tokens,
        }
