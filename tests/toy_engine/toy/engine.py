from dsv41sim.engines import scratch
from dsv41sim.engines.base import Engine
from dsv41sim.engines.defaults import Defaults, step_limits
from dsv41sim.engines.kv_pool import fullest, plain_pool
from dsv41sim.engines.layout import Layout, Sharding, check_layout, filled_layout
from dsv41sim.errors import InputError


class Toy(Engine):
    def layout(self, given, model, gpu):
        layout = filled_layout(given, model, given.tp, given.dp)
        if layout != Layout(layout.tp, 1, 1, 1, 1):
            raise InputError("Toy has only tensor parallelism. Use tp alone.")
        check_layout(layout, given, model)
        return layout

    def defaults(self, setup):
        chunk, requests = step_limits(setup, self, request_rows=1)
        return Defaults(False, "auto", setup.given.mem_fraction or 0.95, chunk, requests, requests, 0)

    def refusals(self, deployment):
        scenario = deployment.scenario
        if (scenario.draft_tokens, scenario.role, scenario.engram) != (0, "both", "host"):
            yield "Toy has no drafts, no split pools and no Engram on the GPU."

    def pairing_refusal(self, prefill, decode):
        return None

    def required_settings(self, deployment):
        return {}

    def notes(self, given, deployment):
        yield from ()

    def skips_decoder(self, deployment):
        return False

    def plan_choices(self, role, layout):
        return {}

    def sharding(self, deployment):
        tp = deployment.layout.tp
        return Sharding(tp, tp, tp, tp, tp, engram_host_copies=1, expands_dense=False)

    def scratch(self, deployment):
        tokens = deployment.scenario.max_batched_tokens
        return scratch.usual_scratch(deployment, tokens, scratch.live_token_bytes(deployment), 0)

    def startup_logit_bytes(self, deployment):
        return 0

    def kv_budget_bytes(self, deployment, taken_bytes, scratch_bytes):
        return scratch.budget_after_scratch(deployment, taken_bytes, scratch_bytes)

    def kv_pool(self, deployment):
        return plain_pool(fullest(deployment.cache_stages), deployment.kv_record.page_tokens, 1)

    def least_kv_bytes(self, deployment, pool):
        return pool.page_bytes

    def logged_tokens(self, deployment, pool, pages):
        return pages * pool.page_tokens

    def longest_prompt_tokens(self, deployment, spare_bytes):
        return None


ENGINE = Toy
