"""A replayed server, whose speed is off our model, and the /metrics page that its engine would serve."""

from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from dsv41sim.errors import InputError
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.scheduler.replica import Replica
from dsv41sim.simulation.scheduler.step_table import StepTable
from dsv41sim.timing.step import StepModel

STARTED_S = 1.8e9


@dataclass(frozen=True)
class Slowness:
    """The true times, over the model's."""

    decode: float = 1
    prefill: float = 1
    front_end: float = 1


class TrueSteps(StepModel):
    def __init__(self, deployment, slowness):
        super().__init__(deployment, live=True)
        self.slowness = slowness

    def step_ms(self, batch):
        factor = np.where(np.asarray(batch.prefill_tokens) > 0, self.slowness.prefill, self.slowness.decode)
        return super().step_ms(batch) * factor

    def host_ms(self, input_tokens):
        return super().host_ms(input_tokens) * self.slowness.front_end


class Server:
    """One replica, watched through a replay: each run's end and steps, and each rank's state in it."""

    def __init__(self, scenario, traffic, slowness, requests, seed):
        experiment = Experiment((scenario,), traffic, requests=requests, seed=seed)
        cluster = experiment.cluster()
        self.deployment, self.memory = cluster.front.deployment, cluster.front.memory
        steps, limits = TrueSteps(self.deployment, slowness), self.deployment.scenario
        table = StepTable(steps, limits.dp, limits.max_batched_tokens, 1 + limits.draft_tokens)
        vars(cluster.front).update(steps=steps, times=table)
        self.front_end_ms = steps.host_ms(experiment.trace.input_tokens)
        runs, states, advance, submit = [], [], Replica.advance, Replica.submit
        self.queued_s = np.zeros(len(experiment.trace))

        api_servers = np.random.default_rng(seed).integers(limits.dp, size=len(experiment.trace)).tolist()

        def queued(replica, rank, request, now_s):
            self.queued_s[request.index] = now_s
            return submit(replica, rank, request, now_s)

        def watched(replica):
            now_s, step = replica.end_s, replica.step
            state = [
                [
                    len(r.decoding),
                    len({api_servers[each.index] for *_, each in r.decoding}),
                    r.running,
                    len(r.waiting),
                    1 - r.free_tokens(step) / r.config.kv_tokens,
                ]
                for r in replica.ranks
            ]
            end_s = advance(replica)
            runs.append((now_s, replica.step - step))
            states.append(state)
            return end_s

        with patch.multiple(Replica, advance=watched, submit=queued):
            self.outcome = experiment.run(cluster)
        if self.outcome.served.mean() < 0.99:
            raise InputError("The server refuses this traffic.")
        self.end_s, self.steps = np.array(runs).T
        self.states = np.array(states).transpose(1, 2, 0)  # by rank, figure and run

    @property
    def latency_ms(self):
        return self.outcome.percentiles(self.outcome.latency_ms).mean

    @property
    def queue_ms(self):
        """For the tokeniser and for the scheduler."""
        return self.outcome.percentiles(self.outcome.queue_ms - self.front_end_ms).mean

    def scrape(self, at_s):
        page = vllm_page if self.deployment.engine.name == "vllm" else sglang_page
        lines = page(self, [self._counts(rank, at_s) for rank in range(len(self.states))])
        return "".join(f"{name}{{{labels}}} {float(value)!r}\n" for name, labels, value in lines)

    def _counts(self, rank, at_s):
        outcome, column = self.outcome, self.outcome.columns
        own = outcome.served & (column["rank"] == rank)
        arrival, admitted, first, finish = (
            column[f"{name}_s"][own] for name in ("arrival", "admitted", "first_token", "finish")
        )
        prompts, outputs = outcome.trace.input_tokens[own], outcome.trace.output_tokens[own]
        hits, queue_s = column["hit_tokens"][own], admitted - self.queued_s[own]
        began, started, ended = admitted <= at_s, first <= at_s, finish <= at_s
        decoding, api_servers, *gauges = self.states[rank]
        run = np.searchsorted(self.end_s, at_s)
        running, waiting, usage = (gauge[run] if 0 < run < len(gauge) else 0 for gauge in gauges)

        def steps_by(time_s, per_step=1):
            return np.interp(time_s, self.end_s, np.cumsum(self.steps * per_step))

        decode_s = np.clip(at_s, first, finish) - first
        return {
            "began": began.sum(),
            "started": started.sum(),
            "ended": ended.sum(),
            "ttft_s": (first - arrival)[started].sum(),
            **{f"queue_s_{name}": queue_s[at].sum() for name, at in (("began", began), ("ended", ended))},
            **{
                f"{figure}_{name}": values[at].sum()
                for name, at in (("started", started), ("ended", ended))
                for figure, values in (("prompts", prompts), ("hits", hits), ("prefill_s", first - admitted))
            },
            "outputs_ended": outputs[ended].sum(),
            "steps_ended": np.rint(steps_by(finish) - steps_by(first))[ended].sum(),
            "later_tokens": np.floor((outputs - 1) * decode_s / np.maximum(finish - first, 1e-9)).sum(),
            "decode_s": decode_s.sum(),
            "request_steps": round(steps_by(at_s, decoding)),
            "decode_steps": round(steps_by(at_s, decoding > 0)),
            "api_server_steps": round(steps_by(at_s, api_servers)),
            "lone_prefills": (decoding[np.searchsorted(self.end_s, first[started])] == 0).sum(),
            "preemptions": column["preemptions"][own][ended].sum(),
            **{"running": running, "waiting": waiting, "usage": usage},
        }


def histogram(name, labels, total, count):
    yield f"{name}_bucket", f'{labels},le="+Inf"', count
    yield f"{name}_count", labels, count
    yield f"{name}_sum", labels, total


def vllm_page(server, ranks):
    scenario = server.deployment.scenario
    for rank, n in enumerate(ranks):
        labels = f'engine="{rank}",model_name="deepseek"'
        values = {
            "num_requests_running": n["running"],
            "num_requests_waiting": n["waiting"],
            "kv_cache_usage_perc": n["usage"],
            "num_preemptions_total": n["preemptions"],
            "prompt_tokens_total": n["prompts_started"],
            "prompt_tokens_cached_total": n["hits_started"],
            "generation_tokens_total": n["started"] + n["later_tokens"],
        }
        if len(ranks) == 1:  # with several API servers, no counter tells when it was made
            values["prompt_tokens_created"] = STARTED_S
        if scenario.draft_tokens:
            values |= {
                "spec_decode_num_drafts_total": n["request_steps"],
                "spec_decode_num_draft_tokens_total": n["request_steps"] * scenario.draft_tokens,
                "spec_decode_num_accepted_tokens_total": max(n["later_tokens"] - n["request_steps"], 0),
            }
        yield from ((f"vllm:{name}", labels, value) for name, value in values.items())
        computed = n["prompts_started"] - n["hits_started"] + values["generation_tokens_total"]
        histograms = {
            "request_prompt_tokens": (n["prompts_ended"], n["ended"]),
            "request_generation_tokens": (n["outputs_ended"], n["ended"]),
            "iteration_tokens_total": (computed, n["api_server_steps"] + n["lone_prefills"]),
            "time_to_first_token_seconds": (n["ttft_s"], n["started"]),
            "inter_token_latency_seconds": (n["decode_s"], n["request_steps"]),
            "request_queue_time_seconds": (n["queue_s_ended"], n["ended"]),
            "request_prefill_time_seconds": (n["prefill_s_ended"], n["ended"]),
        }
        for name, (total, count) in histograms.items():
            yield from histogram(f"vllm:{name}", labels, total, count)
        cache = f'enable_prefix_caching="{scenario.prefix_caching}",engine="{rank}"'
        yield "vllm:cache_config_info", f'{cache},kv_cache_size_tokens="{server.memory.logged_kv_tokens}"', 1


def sglang_page(server, ranks):
    """Requests and tokens are counted by the tokeniser's process, for all ranks together."""
    drafts, model = server.deployment.scenario.draft_tokens, 'engine_type="unified",model_name="deepseek"'
    for rank, n in enumerate(ranks):
        labels = f'{model},moe_ep_rank="0",pp_rank="0",tp_rank="{rank}"'
        if len(ranks) > 1:
            labels = f'dp_rank="{rank}",{labels}'
        values = {
            "num_running_reqs": n["running"],
            "num_queue_reqs": n["waiting"],
            "token_usage": round(n["usage"], 2),
            "max_total_num_tokens": server.memory.logged_kv_tokens,
            "spec_num_draft_tokens": drafts and drafts + 1,
            "num_retracted_requests_total": n["preemptions"],
        }
        yield from ((f"sglang:{name}", labels, value) for name, value in values.items())
        yield "sglang:cuda_graph_passes_total", f'{labels},mode="decode_cuda_graph"', n["decode_steps"]
        yield from histogram("sglang:queue_time_seconds", labels, n["queue_s_began"], n["began"])
        stage = f'{labels},stage="prefill_forward"'
        yield from histogram(
            "sglang:per_stage_req_latency_seconds", stage, n["prefill_s_started"], n["started"]
        )
    n, streamed = {key: sum(each[key] for each in ranks) for key in ranks[0]}, f'is_streaming="true",{model}'
    yield "sglang:num_requests_total", streamed, n["ended"]
    yield "sglang:prompt_tokens_total", streamed, n["prompts_ended"]
    yield "sglang:generation_tokens_total", streamed, n["outputs_ended"]
    if n["hits_ended"]:
        yield "sglang:cached_tokens_total", f'cache_source="device",{model}', n["hits_ended"]
    if drafts:
        yield "sglang:spec_verify_calls_total", model, n["steps_ended"]
    yield from histogram("sglang:time_to_first_token_seconds", streamed, n["ttft_s"], n["started"])
    yield from histogram("sglang:inter_token_latency_seconds", model, n["decode_s"], n["later_tokens"])
