"""vLLM's scheduler, prefix cache and balancer of ranks, driven by a clock in place of GPUs."""

import random
from collections import Counter, deque
from math import inf
from types import SimpleNamespace
from typing import Any

from conformance.traffic import Clients, Turn
from conformance.witness.vllm_start import configured, plan_cache

# isort: split
from vllm import envs
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched import scheduler as scheduler_module
from vllm.v1.engine.core_client import DPLBAsyncMPClient
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

GENERATED_TOKEN = 7
LOAD_REPORT_S = 0.1  # how often the coordinator tells the API servers of each rank's load
# The real one needs a tokenizer, and no request here has an image.
scheduler_module.MultiModalBudget = lambda *_, **__: None
NO_GRAMMARS = SimpleNamespace(accept_tokens=lambda *_, **__: True)


class Balancer:
    """vLLM starts an API server for each rank, or one in Rust. A request reaches any, which picks a rank."""

    def __init__(self, schedulers: list[Any]) -> None:
        ranks = len(schedulers)
        servers = ranks if envs.VLLM_USE_RUST_FRONTEND is False else 1  # None stands for `auto`
        self.schedulers, self.rng, self.reported_s = schedulers, random.Random(0), -inf
        self.counts: dict[str, Any] = {}
        self.servers = [
            SimpleNamespace(
                core_engines=range(ranks),
                client_count=servers,
                eng_start_index=number,
                engine_inflight=Counter(),
                reqs_in_flight={},
                streaming_reqs=set(),
            )
            for number in range(servers)
        ]

    def rank_for(self, name: str, now_s: float) -> int:
        if now_s >= self.reported_s + LOAD_REPORT_S:
            self.reported_s = now_s
            for server in self.servers:
                server.lb_engines = [
                    [*reversed(each.get_request_counts()), each.get_kv_cache_usage()]
                    for each in self.schedulers
                ]
        server = self.rng.choice(self.servers)
        self.counts[name] = server.engine_inflight
        request = SimpleNamespace(
            request_id=name, resumable=False, data_parallel_rank=None, pooling_params=None
        )
        return DPLBAsyncMPClient.get_core_engine_for_request(server, request)

    def finish(self, name: str, rank: int) -> None:
        self.counts.pop(name)[rank] -= 1


class Server:
    """One replica. The loop is that of `EngineCore.step_with_batch_queue`, with all ranks in step."""

    def __init__(self, config: Any, plan: Any, clients: Clients) -> None:
        self.config, self.clients = config, clients
        block, hash_block = kv_cache_utils.resolve_kv_cache_block_sizes(plan, config)
        scheduler = config.scheduler_config.get_scheduler_cls()
        self.schedulers = [
            scheduler(config, plan, NO_GRAMMARS, block_size=block, hash_block_size=hash_block)
            for _ in range(config.parallel_config.data_parallel_size)
        ]
        self.balancer = Balancer(self.schedulers)
        digest = get_hash_fn_by_name(config.cache_config.prefix_caching_hash_algo)
        kv_cache_utils.init_none_hash(digest)
        self.hasher = kv_cache_utils.get_request_block_hasher(
            hash_block, digest, config.num_hash_lookahead_tokens
        )
        self.generated: Counter[int] = Counter()
        self.steps_done: Counter[int] = Counter()
        self.preemptions = 0

    def run(self) -> None:
        now_s = gpus_free_s = 0.0
        in_flight: deque[tuple[float, list[tuple[Any, ModelRunnerOutput]]]] = deque()
        while now_s < inf:
            self._receive(now_s)
            if any(each.has_requests() for each in self.schedulers):
                steps = [each.schedule() for each in self.schedulers]
                self.preemptions += sum(len(step.preempted_req_ids or ()) for step in steps)
                batches, outputs = zip(*map(self._execute, self.schedulers, steps), strict=True)
                if busy := any(step.total_num_scheduled_tokens for step in steps):
                    gpus_free_s = max(now_s, gpus_free_s) + self.clients.times.step_s(batches)
                in_flight.append((gpus_free_s, list(zip(steps, outputs, strict=True))))
                if busy and len(in_flight) < self.config.max_concurrent_batches:
                    continue
            if not in_flight:
                now_s = self.clients.next_s
                continue
            done_s, results = in_flight.popleft()
            now_s = max(now_s, done_s)
            self._receive(now_s)
            for rank, (step, output) in enumerate(results):
                self._update(rank, step, output, now_s)

    def _receive(self, now_s: float) -> None:
        for index in self.clients.due(now_s):
            turn = self.clients.turns[index]
            sampling = SamplingParams(max_tokens=turn.output_tokens, ignore_eos=True)
            hasher = self.hasher if self.config.cache_config.enable_prefix_caching else None
            request = Request(
                str(index), turn.tokens(), sampling, None, arrival_time=now_s, block_hasher=hasher
            )
            # An API server picks the rank at once, and does not wait for the step to end.
            rank = self.balancer.rank_for(request.request_id, self.clients.records[index]["ready_s"])
            self.schedulers[rank].add_request(request)

    def _execute(self, scheduler: Any, step: Any) -> tuple[Any, ModelRunnerOutput]:
        """The shape of a rank's batch, and the tokens that the model gives it."""
        for new in step.scheduled_new_reqs:
            replayed = scheduler.prefix_replay_tokens if new.num_computed_tokens else 0
            self.clients.note(int(new.req_id), "hit_tokens", new.num_computed_tokens + replayed)
        contexts, chunks, sampled = [], [], []
        admitted = {new.req_id for new in step.scheduled_new_reqs}  # or resumed
        for name, tokens in step.num_scheduled_tokens.items():
            request, drafts = scheduler.requests[name], len(step.scheduled_spec_decode_tokens.get(name, ()))
            past = request.num_computed_tokens - tokens
            if tokens == 1 + drafts and past >= request.num_prompt_tokens and name not in admitted:
                contexts.append(past)
                sampled.append(self._accepted(int(name), drafts))
            else:
                chunks.append((past, tokens))
                sampled.append([] if request.is_prefill_chunk else [GENERATED_TOKEN])
        names = list(step.num_scheduled_tokens)
        return (contexts, chunks), ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled)

    def _accepted(self, index: int, drafts: int) -> list[int]:
        """Drafts are accepted evenly, so that an answer takes as many steps as it did in `simulate`."""
        self.steps_done[index] += 1
        later_tokens, steps = (
            self.clients.turns[index].output_tokens - 1,
            self.clients.times.decode_steps[index],
        )
        due = later_tokens * self.steps_done[index] // max(steps, 1) - self.generated[index]
        tokens = min(max(due, 1), 1 + drafts)
        self.generated[index] += tokens
        return [GENERATED_TOKEN] * tokens

    def _update(self, rank: int, step: Any, output: ModelRunnerOutput, now_s: float) -> None:
        for group in self.schedulers[rank].update_from_output(step, output).values():
            for each in group.outputs:
                self.clients.note(int(each.request_id), "first_token_s", now_s)
                if each.finished:
                    self.balancer.finish(each.request_id, rank)
                    self.clients.finish(int(each.request_id), now_s)


def replay(command: str, kv_bytes: int, turns: list[Turn], openings_s: Any, times: Any) -> dict[str, Any]:
    with configured(command) as config:
        _, plan = plan_cache(config, kv_bytes)
        clients = Clients(turns, openings_s, times, config.parallel_config.data_parallel_size)
        server = Server(config, plan, clients)
        server.run()
        return {"records": clients.records, "preemptions": server.preemptions}
