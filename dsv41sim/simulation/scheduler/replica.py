"""One server: attention ranks that step together, under an engine's scheduling policy."""

from collections.abc import Callable
from heapq import heappop
from math import ceil, inf

from dsv41sim.simulation.scheduler.config import SchedulerConfig
from dsv41sim.simulation.scheduler.request import Request
from dsv41sim.simulation.scheduler.scheduler import Scheduler
from dsv41sim.simulation.scheduler.step_table import RankBatch, StepTimes

# A run of decode steps is priced at its middle, so it is cut before contexts have grown much.
RUN_TOKENS = 256.0
RUN_SHARE_OF_CONTEXT = 1 / 64
MAX_RUN_STEPS = 10**9


class Replica:
    """Works in *runs*: one step with prefill in it, or many decode steps in which nothing else
    happens. `advance` ends a run and starts the next; `submit` may cut a run short.

    Engines schedule a step while the one before it runs, so a request that finds the server busy
    misses the next step and joins the one after. So does one that waits for another's place.
    """

    def __init__(
        self,
        ranks: list[Scheduler],
        config: SchedulerConfig,
        times: StepTimes,
        done: Callable[[Request, float], None],
        multi_step: bool = True,
    ) -> None:
        self.ranks = ranks
        self.config = config
        self.times = times
        self.done = done
        self.end_s = inf  # of the current run; inf when idle
        self._max_steps = MAX_RUN_STEPS if multi_step else 1
        self._idle_s = 0.0
        self.step = 0  # decode steps before the current run
        self._start_s = 0.0
        self._step_s = 0.0
        self._ahead_s = 0.0  # how long before the current run ends the next step is scheduled
        self._run_steps = 0  # decode steps in the current run
        self._prefilled: list[tuple[Scheduler, Request]] = []  # get their first token from this run
        self._loading: list[tuple[Scheduler, Request]] = []  # their KV comes from a tier

    def busy_s(self, now_s: float) -> float:
        """Time spent stepping so far."""
        return (now_s if self._step_s else self._start_s) - self._idle_s

    def submit(self, rank: Scheduler, request: Request, now_s: float) -> bool:
        """Queue a request. True if that moved `end_s`."""
        request.ready_s = now_s
        rank.waiting.append(request)
        if not self._step_s:  # idle, or only waiting for a load
            if self.end_s <= now_s:
                return False
            self.end_s = now_s
            return True
        if self._run_steps < 2 or rank.retry_step > self.step:
            return False
        steps = ceil((now_s - self._start_s) / self._step_s) + 1
        if steps >= self._run_steps:
            return False
        self._run_steps, self.end_s = steps, self._start_s + steps * self._step_s
        return True

    def advance(self) -> float:
        """Move to `end_s`: hand out the run's tokens, then choose the next run. Gives the new `end_s`."""
        now_s = self.end_s
        step = self.step + self._run_steps
        if self._prefilled:
            self._give_first_tokens(step, now_s)
        elif not self._step_s:
            self._idle_s += now_s - self._start_s
            if self.config.prefill_wait_steps > 1:  # idle ranks keep stepping, and keep count
                step += int((now_s - self._start_s) / self.times.decode_s(1, 0))
        self.step, self._start_s = step, now_s
        if self._loading:
            self._take_loaded(now_s)

        steps = self._max_steps
        decoding, first_ready_s = False, inf  # of the prompts that a step could take
        for rank in self.ranks:
            running = rank.decoding
            while running and running[0][0] <= step:
                request = heappop(running)[2]
                rank.release(request, step, now_s, request.output - 1)
                self.done(request, now_s)
            if running:
                decoding = True
                if rank.spare_tokens < 0:
                    rank.make_room(step, now_s)
            if rank.prefilling:
                first_ready_s = -inf
            elif not rank.waiting:
                continue
            elif rank.retry_step > step:
                if rank.retry_step - step < steps:
                    steps = int(rank.retry_step - step)
            elif rank.waiting[0].ready_s < first_ready_s:
                first_ready_s = rank.waiting[0].ready_s

        if pending := first_ready_s < inf:
            if wait_steps := -step % self.config.prefill_wait_steps:
                steps = min(steps, wait_steps)
            else:
                scheduled_s = now_s - self._ahead_s + 1e-9
                if first_ready_s <= scheduled_s and self._start_prefill(step, now_s, scheduled_s):
                    return self.end_s
                # With nothing to schedule ahead, the engine has waited for the last step's results.
                if not decoding and self._step_s and self._start_prefill(step, now_s, now_s):
                    return self.end_s
                # What is left came too late for this step.
                retry_step = min((rank.retry_step for rank in self.ranks if rank.waiting), default=inf)
                pending = retry_step <= step
                steps = int(min(steps, max(retry_step - step, 1)))
        if self._start_decode(step, now_s, steps):
            return self.end_s
        if pending:  # empty steps until prefill is allowed
            self._run_steps, self._step_s = steps, self.times.decode_s(1, 0)
            self._ahead_s = self._step_s
            self.end_s = now_s + steps * self._step_s
        else:
            self._run_steps, self._step_s, self._ahead_s = 0, 0.0, 0.0
            self.end_s = self._next_load_s() if self._loading else inf
        return self.end_s

    def _give_first_tokens(self, step: int, now_s: float) -> None:
        for rank, request in self._prefilled:
            if request.first_token_s < 0.0:
                request.first_token_s = now_s
                for tier in rank.tiers:
                    tier.save(request.path, request.tail, now_s)
            if request.steps:
                rank.start_decoding(request, step)
            else:
                rank.release(request, step, now_s, 0)
                self.done(request, now_s)
        self._prefilled.clear()

    def _take_loaded(self, now_s: float) -> None:
        for rank, request in self._loading:
            if request.ready_s <= now_s:
                rank.prefilling.append(request)
        self._loading = [load for load in self._loading if load[1].ready_s > now_s]

    def _next_load_s(self) -> float:
        return min(request.ready_s for _, request in self._loading)

    def _start_prefill(self, step: int, now_s: float, scheduled_s: float) -> bool:
        """Fill each rank's token budget in order of arrival. False if no rank has a chunk."""
        config = self.config
        batches: list[RankBatch] = []
        any_chunk, vision_s, multiple = False, 0.0, config.chunk_multiple_tokens
        holds_windows = config.prefill_tokens_ratio or config.window_tails
        for rank in self.ranks:
            prefilling, waiting = rank.prefilling, rank.waiting
            decodes = len(rank.decoding) if config.mixes else 0
            if not (prefilling or waiting):
                context = (rank.context_base + rank.rate * step) / decodes if decodes else 0.0
                batches.append((decodes, context, 0, 0, 0))
                rank.chunk_tokens = 0
                continue
            if config.prefix_refresh and waiting:
                rank.refresh_waiting(config.prefix_refresh, step, now_s, scheduled_s)
            budget = config.max_batched_tokens
            if multiple == 1:  # an engine that fills whole pages gives prompts all of it
                budget -= decodes * config.rows_per_decode
            tokens = chunks = counted = 0
            ending = 0  # window slots of the prompts that end here, apart from their tails
            past = 0  # sums the positions before each chunk, times its tokens
            before = rank.chunk_tokens if rank.chunk_end_s == now_s else 0
            while budget >= multiple:
                if prefilling:
                    request = prefilling.popleft()
                elif not waiting or rank.retry_step > step or waiting[0].ready_s > scheduled_s:
                    break
                else:
                    request = waiting[0]
                    if not rank.admit(request, step, now_s, before + tokens - counted, scheduled_s < now_s):
                        break
                    if not request.todo:
                        rank.start_decoding(request, step)
                        continue
                    if request.ready_s > now_s:
                        self._loading.append((rank, request))
                        continue
                    if config.prefill_tokens_ratio:  # one window is part of its fixed room
                        counted += min(
                            config.window_tokens + config.window_page_tokens // 2, request.todo, budget
                        )
                chunk = request.todo
                if chunk + -chunk % multiple > budget:
                    chunk = budget - budget % multiple
                    prefilling.appendleft(request)
                else:
                    self._prefilled.append((rank, request))
                if request.vision_s:  # with no vision pool, images hold up the step
                    vision_s, request.vision_s = vision_s + request.vision_s, 0.0
                past += chunk * (request.prompt - request.todo)
                request.todo -= chunk
                if rank.tails:
                    counted += (tail_slots := rank.save_tail(request, now_s))
                    if not request.todo:  # one that decodes next also locks a page
                        ending += chunk - tail_slots - (config.page_tokens if request.steps else 0)
                tokens += chunk
                budget -= chunk + -chunk % multiple
                chunks += 1
            decodes = len(rank.decoding) if config.mixes else 0
            context = (rank.context_base + rank.rate * step) / decodes if decodes else 0.0
            if tokens:
                any_chunk = True
                rank.prefilled_tokens += tokens
                if holds_windows:
                    rank.hold_windows(before + tokens - counted, step, now_s)
            # SGLang frees the windows of an unfinished prompt before it schedules the next step.
            rank.chunk_tokens = ending if config.window_tails else tokens - counted
            batches.append((decodes, context, tokens, past // tokens if past > 0 else 0, chunks))
        if any_chunk:
            self._run_steps = 1 if config.mixes else 0
            self._step_s = self._ahead_s = self.times.step_s(batches) + vision_s
            self.end_s = now_s + self._step_s
            if holds_windows:
                for rank in self.ranks:
                    rank.chunk_end_s = self.end_s
        return any_chunk

    def _start_decode(self, step: int, now_s: float, steps: int) -> bool:
        """Decode until a request ends, memory runs out, a load arrives or `steps` have passed.

        False if nothing is decoding.
        """
        most = total = 0
        context = growth = 0.0
        for rank in self.ranks:
            if running := rank.decoding:
                count, rate = len(running), rank.rate
                total += count
                if rank.chunk_end_s == now_s and self.config.window_tails:
                    # SGLang makes room for a new page of every request, while the last chunk holds its slots.
                    rank.hold_windows(rank.chunk_tokens + count * self.config.page_tokens, step, now_s)
                if count > most:
                    most = count
                if running[0][0] - step < steps:
                    steps = running[0][0] - step
                if rank.spare_tokens < 0:
                    steps = rank.steps_that_fit(step, steps)
                if (tokens := rank.context_base + rate * step) > context:
                    context, growth = tokens, rate
        if not total:
            return False
        grown = growth * (steps - 1)
        if grown > RUN_TOKENS and grown > (allowed := RUN_TOKENS * most + context * RUN_SHARE_OF_CONTEXT):
            steps, grown = 1 + int(allowed / growth), allowed
        self._step_s = self._ahead_s = step_s = self.times.decode_s(
            most, (context + 0.5 * grown) / most, total
        )
        if self._loading:
            steps = max(1, min(steps, ceil((self._next_load_s() - now_s) / step_s)))
        self._run_steps, self.end_s = steps, now_s + steps * step_s
        return True


class BlockingReplica(Replica):
    """One whose scheduler is busy launching a step with prompts for as long as that step runs.

    It hands out a step's tokens only after it has launched the next, so those wait for a step with prompts.
    It schedules nothing ahead during such a step, so no request misses the one after.
    """

    def __init__(
        self,
        ranks: list[Scheduler],
        config: SchedulerConfig,
        times: StepTimes,
        done: Callable[[Request, float], None],
        multi_step: bool = True,
    ) -> None:
        super().__init__(ranks, config, times, lambda request, _: self._ended.append(request), multi_step)
        self._report_end = done
        self._begun: list[Request] = []  # have a first token that is not yet handed out
        self._ended: list[Request] = []

    def advance(self) -> float:
        now_s = self.end_s
        if self._begun or self._ended:
            self._hand_out(now_s)
        if self._prefilled:
            self._begun = [request for _, request in self._prefilled if request.first_token_s < 0.0]
        end_s = super().advance()
        if self._ahead_s or not self._step_s:  # no step with prompts follows
            self._hand_out(now_s)
        return end_s

    def _start_prefill(self, step: int, now_s: float, scheduled_s: float) -> bool:
        if started := super()._start_prefill(step, now_s, scheduled_s):
            self._ahead_s = 0.0
            if scheduled_s == now_s:  # it had nothing to launch until it had handled the last step's results
                self._hand_out(now_s)
        return started

    def _hand_out(self, now_s: float) -> None:
        for request in self._begun:
            request.first_token_s = now_s
        for request in self._ended:
            self._report_end(request, now_s)
        self._begun, self._ended = [], []
