"""SGLang's scheduler, radix cache and allocators in its own event loop, with a clock in place of a GPU."""

from array import array
from collections import deque
from contextlib import nullcontext
from math import inf
from typing import Any
from unittest.mock import MagicMock, patch

import torch

from conformance.traffic import Clients, Turn
from conformance.witness.pretend import Weightless, returning
from conformance.witness.sglang_start import configured, is_bookkeeping

# isort: split
from sglang.srt.distributed import bootstrap
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers import scheduler
from sglang.srt.managers.io_struct import TokenizedGenerateReqInput
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.mem_cache import allocation
from sglang.srt.mem_cache.kv_cache_configurator import KVCacheConfigurator
from sglang.srt.sampling.sampling_params import SamplingParams

GENERATED_TOKEN = 7

bootstrap.init_parallel_runtime = bootstrap.init_layer_runtime = returning(None)
allocation.support_triton = returning(False)
scheduler.create_scheduler_watchdog = returning(None)
torch.cuda.stream = lambda _: nullcontext()


class Server(Scheduler):
    """The scheduler of one attention rank, without its sockets, kernels and watchdogs."""

    init_soft_watchdog = init_all_cuda_graphs = _apply_war_barrier = returning(None)

    def __init__(self, args: Any, clients: Clients) -> None:
        self.clients, self.now_s, self.gpu_free_s = clients, 0.0, 0.0
        self.step_ends_s: deque[float] = deque()
        self.answered: set[str] = set()
        self.preemptions = 0
        super().__init__(args, MagicMock())

    def init_ipc_channels(self, port_args: Any) -> None:
        self.ipc_channels = Silent()
        self.load_snapshot_writer = self.recv_from_tokenizer = None

    def init_all_attention_backends(self) -> None:
        self.tp_worker.model_runner.attn_backend = MagicMock()
        self.tp_worker.model_runner.prewarm_sampling = returning(None)

    def ingest_requests(self) -> None:
        self.process_input_requests(
            [_request(index, self.clients.turns[index]) for index in self.clients.due(self.now_s)]
        )

    def run_batch(self, batch: Any) -> GenerationBatchResult:
        lengths = batch.seq_lens_cpu.tolist()
        if batch.forward_mode.is_decode():
            shape = [length - 1 for length in lengths], []
        else:
            shape = [], [(length - new, new) for length, new in zip(lengths, batch.extend_lens, strict=True)]
            for request in batch.reqs:
                self.clients.note(int(request.rid), "hit_tokens", request.cached_tokens)
        self.gpu_free_s = max(self.now_s, self.gpu_free_s) + self.clients.times.step_s([shape])
        self.step_ends_s.append(self.gpu_free_s)
        if not batch.forward_mode.is_decode():  # no graph holds it, so launching lasts as long as running
            self.now_s = self.gpu_free_s
        launch, batch.input_ids = self._on_step_launch(batch), None
        return GenerationBatchResult(
            logits_output=LogitsProcessorOutput(next_token_logits=None),
            next_token_ids=torch.full((len(lengths),), GENERATED_TOKEN),
            forward_launch=launch,
        )

    def process_batch_result(self, batch: Any, result: GenerationBatchResult) -> None:
        self.now_s = max(self.now_s, self.step_ends_s.popleft())
        requests = list(batch.reqs)
        super().process_batch_result(batch, result)
        for request in requests:
            if request.output_ids:
                self.clients.note(int(request.rid), "first_token_s", self.now_s)
            if request.finished() and request.rid not in self.answered:
                assert len(request.output_ids) == request.sampling_params.max_new_tokens, (
                    request.finished_reason
                )
                self.answered.add(request.rid)
                self.preemptions += request.retraction_count
                self.clients.finish(int(request.rid), self.now_s)

    def on_idle(self) -> None:
        super().on_idle()
        self.now_s = self.clients.next_s
        self.gracefully_exit = self.now_s == inf


class Silent:
    """A channel to another process, which takes every message."""

    def __getattr__(self, name: str) -> "Silent":
        return self

    def __call__(self, *_: Any, **__: Any) -> None:
        pass


def _request(index: int, turn: Turn) -> TokenizedGenerateReqInput:
    sampling = SamplingParams(max_new_tokens=turn.output_tokens, ignore_eos=True)
    sampling.normalize(None)
    unused = ("input_text", "input_embeds", "mm_inputs", "token_type_ids", "token_ids_logprob")
    return TokenizedGenerateReqInput(
        rid=str(index),
        input_ids=array("q", turn.tokens()),
        sampling_params=sampling,
        return_logprob=False,
        logprob_start_len=-1,
        top_logprobs_num=0,
        stream=False,
        **dict.fromkeys(unused),
    )


def replay(command: str, kv_bytes: int, turns: list[Turn], openings_s: Any, times: Any) -> dict[str, Any]:
    clients = Clients(turns, openings_s, times, 1)
    with configured(command) as args, Weightless(is_bookkeeping):
        with patch.object(KVCacheConfigurator, "_profile_available_bytes", returning(kv_bytes)):
            server = Server(args, clients)
        allocator = server.token_to_kv_pool_allocator
        for pages in (allocator.full_attn_allocator, allocator.swa_attn_allocator):
            pages.use_triton_kernels = pages.supports_fused_decode_write = False
        server.event_loop_overlap()
        return {"records": clients.records, "preemptions": server.preemptions}
