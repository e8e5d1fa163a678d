"""How much of an admitted prompt is a hit, on the GPU or in a tier behind it."""

from dsv41sim.simulation.cache.tiers import OffloadTier
from dsv41sim.simulation.cache.window_tails import Tails
from dsv41sim.simulation.scheduler.config import SchedulerConfig
from dsv41sim.simulation.scheduler.request import Request


def settle_hit(
    request: Request,
    cached: int,
    config: SchedulerConfig,
    tails: Tails | None,
    tiers: list[OffloadTier],
    now_s: float,
) -> None:
    """Settle what a request must load and compute, given its match on the GPU."""
    known, whole_pages = request.known_hit, cached - cached % config.page_tokens
    kept, replay = config.replay_tokens is None, config.replay_tokens or 0
    hit = whole_pages
    if tails and cached:  # it must end where a window was kept
        hit = tails.match(request.path, whole_pages)
        tails.save(request.path, hit, now_s)
        if hit < whole_pages:  # prompts part here, so the next such one will hit
            tails.save(request.path, whole_pages, now_s)
    with_window = hit if kept else 0
    if known > hit and config.keeps_prefixes:
        hit, with_window = known, known if kept else 0
    gpu_hit, source = hit, 0
    for tier in tiers:
        found, found_window = tier.match(request.path, now_s)
        found -= found % config.page_tokens
        if known > found:
            found, found_window = known, known if tier.cache.windows else 0
        with_window = max(with_window, found_window)
        if found > hit:
            request.ready_s = max(request.ready_s, tier.load(found - hit, now_s))
            hit, source = found, tier.number
    replayed = 0 if with_window >= hit else replay if replay < hit else hit
    if hit > request.prompt:
        hit, gpu_hit = request.prompt, min(gpu_hit, request.prompt)
    request.todo = request.prompt - hit + replayed or 1  # the last token gives the logits
    if not request.preemptions:
        request.hit, request.gpu_hit, request.hit_tier = hit, gpu_hit, source
        request.replayed = replayed
