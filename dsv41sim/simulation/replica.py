"""One server: attention ranks that step together, under an engine's scheduling rules."""

from collections.abc import Callable
from math import ceil, inf

from dsv41sim.simulation.rank import Rank, Request, Rules
from dsv41sim.simulation.step_table import RankBatch, StepTimes

# A run of decode steps is priced at its middle, so it is cut before contexts have grown much.
RUN_TOKENS = 256
RUN_SHARE_OF_CONTEXT = 1 / 64


class Replica:
    """Works in *runs*: one step with prefill in it, or many decode steps in which nothing else
    happens. `advance` ends a run and starts the next; `submit` may cut a run short.

    Engines schedule a step while the one before it runs, so a request that finds the server busy
    misses the next step and joins the one after.
    """

    def __init__(
        self,
        ranks: list[Rank],
        rules: Rules,
        times: StepTimes,
        done: Callable[[Request, float], None],
        leaps: bool = True,
    ) -> None:
        self.ranks = ranks
        self.rules = rules
        self.times = times
        self.done = done
        self.leaps = leaps  # False takes every decode step on its own
        self.end_s = inf  # of the current run; inf when idle
        self.busy_s = 0.0
        self._step = 0  # decode steps before the current run
        self._start_s = 0.0
        self._step_s = 0.0
        self._run_steps = 0  # decode steps in the current run
        self._prefilled: list[tuple[Rank, Request]] = []  # get their first token from this run
        self._loading: list[tuple[float, Rank, Request]] = []  # their KV comes from a tier

    def submit(self, rank: Rank, request: Request, now_s: float) -> bool:
        """Queue a request. True if that moved `end_s`."""
        request.ready_s = now_s
        rank.waiting.append(request)
        if not self._step_s:  # idle, or only waiting for a load
            if self.end_s <= now_s:
                return False
            self.end_s = now_s
            return True
        if self._run_steps < 2 or rank.blocked:
            return False
        steps = ceil((now_s - self._start_s) / self._step_s) + 1
        if steps >= self._run_steps:
            return False
        self._run_steps, self.end_s = steps, self._start_s + steps * self._step_s
        return True

    def advance(self) -> None:
        """Move to `end_s`: hand out the run's tokens, then choose the next run."""
        now_s, ranks, rules = self.end_s, self.ranks, self.rules
        step = self._step = self._step + self._run_steps
        scheduled_s = now_s - self._step_s + 1e-9  # when the next step was chosen
        if self._step_s:
            self.busy_s += now_s - self._start_s
        elif rules.prefill_wait_steps > 1:  # idle ranks keep stepping, and keep count
            step = self._step = step + int((now_s - self._start_s) / self.times.decode_s(1, 0))
        if self._prefilled:
            self._give_first_tokens(step, now_s)
        if self._loading:
            self._take_loaded(now_s)

        pending = decoding = False
        for rank in ranks:
            if rank.decoding:
                if rank.decoding[0][0] <= step:
                    rank.finish(step, now_s, self.done)
                while (
                    rank.spare_tokens < 0
                    and rank.decoding
                    and rank.running > 1
                    and rank.free_tokens(step + 1) < 0
                ):
                    rank.preempt(step, now_s)
                if rank.decoding:
                    decoding = True
            if rank.prefilling or (rank.waiting and not rank.blocked):
                pending = True

        self._start_s, limit = now_s, inf
        if pending:
            limit = -step % rules.prefill_wait_steps
            if not limit:
                if self._start_prefill(step, now_s, scheduled_s if decoding else now_s):
                    return
                limit = 1  # what is left came too late for this step
                pending = any(rank.waiting and not rank.blocked for rank in ranks)
                decoding = any(rank.decoding for rank in ranks)
                if not pending:
                    limit = inf
        if decoding:
            self._start_decode(step, now_s, limit)
        elif pending:  # empty steps until prefill is allowed
            self._run_steps, self._step_s = int(limit), self.times.decode_s(1, 0)
            self.end_s = now_s + limit * self._step_s
        else:
            self._run_steps, self._step_s = 0, 0.0
            self.end_s = min(load[0] for load in self._loading) if self._loading else inf

    def _give_first_tokens(self, step: int, now_s: float) -> None:
        for rank, request in self._prefilled:
            if request.first_token_s < 0:
                request.first_token_s = now_s
                for tier in rank.tiers:
                    tier.save(request.path, request.index, now_s)
            if request.steps:
                rank.start_decoding(request, step)
            else:
                rank.release(request, step, now_s)
                self.done(request, now_s)
        self._prefilled.clear()

    def _take_loaded(self, now_s: float) -> None:
        for loaded_s, rank, request in self._loading:
            if loaded_s <= now_s:
                rank.prefilling.append(request)
        self._loading = [load for load in self._loading if load[0] > now_s]

    def _start_prefill(self, step: int, now_s: float, scheduled_s: float) -> bool:
        """Fill each rank's token budget in order of arrival. False if no rank has a chunk."""
        rules = self.rules
        batches: list[RankBatch] = []
        any_chunk, vision_s = False, 0.0
        for rank in self.ranks:
            waiting, prefilling = rank.waiting, rank.prefilling
            budget = rules.max_batched_tokens
            if rules.mixes:
                budget -= len(rank.decoding) * rules.rows_per_decode
            tokens = chunks = 0
            past = 0.0  # each chunk's middle position, weighted by its tokens
            while tokens < budget:
                if not prefilling:
                    if not waiting or rank.blocked or waiting[0].ready_s > scheduled_s:
                        break
                    admitted = rank.admit(now_s, step)
                    if admitted is None:
                        break
                    request, loaded_s = admitted
                    if not request.todo:
                        rank.start_decoding(request, step)
                        continue
                    if loaded_s > now_s:
                        self._loading.append((loaded_s, rank, request))
                        continue
                    prefilling.append(request)
                request = prefilling[0]
                chunk = request.todo
                if chunk > budget - tokens:
                    chunk = budget - tokens
                else:
                    self._prefilled.append((rank, prefilling.popleft()))
                if request.vision_s:  # with no vision pool, images hold up the step
                    vision_s, request.vision_s = vision_s + request.vision_s, 0.0
                past += chunk * (request.prompt - request.todo)
                request.todo -= chunk
                tokens += chunk
                chunks += 1
            decodes = len(rank.decoding) if rules.mixes else 0
            context = (rank.context_base + rank.rate * step) / decodes if decodes else 0.0
            if tokens:
                any_chunk = True
                rank.prefilled_tokens += tokens
                past = past / tokens if past > 0 else 0.0
            batches.append((decodes, context, tokens, past, chunks))
        if any_chunk:
            self._run_steps = int(rules.mixes)
            self._step_s = self.times.step_s(batches) + vision_s
            self.end_s = now_s + self._step_s
        return any_chunk

    def _start_decode(self, step: int, now_s: float, steps: float) -> None:
        """Decode until a request ends, memory runs out, a load arrives or `steps` have passed."""
        most = total = 0
        context = growth = 0.0
        for rank in self.ranks:
            count = len(rank.decoding)
            if count:
                total += count
                if rank.decoding[0][0] - step < steps:
                    steps = rank.decoding[0][0] - step
                if rank.spare_tokens < 0 and rank.free_tokens(step) < rank.rate * steps:
                    steps = rank.free_tokens(step) // rank.rate
                most = count if count > most else most
                if rank.context_base + rank.rate * step > context:
                    context, growth = rank.context_base + rank.rate * step, rank.rate
        longest = (RUN_TOKENS * most + context * RUN_SHARE_OF_CONTEXT) / growth if self.leaps else 1
        steps = int(longest if steps > longest else steps) or 1
        context = (context + growth * (steps - 1) / 2) / most
        step_s = self.times.decode_s(most, context, total)
        if self._loading:
            loaded_s = min(load[0] for load in self._loading)
            steps = max(1, min(steps, ceil((loaded_s - now_s) / step_s)))
        self._run_steps, self._step_s, self.end_s = steps, step_s, now_s + steps * step_s
