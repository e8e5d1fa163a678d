"""The predicted breakdown of a decode step beside three published profiles, in ms. None is fitted to."""

from dsv41sim.memory.resolve import resolve
from dsv41sim.report.view import Table, as_text
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel

MEGA_MOE = {"gpu": "gb200", "engine_version": "0.32.0", "moe_backend": "deep_gemm_mega_moe"}
MOE = ("experts", "exchange")
TARGET_REST = ("dense", "attention", "indexer", "top-k", "mhc", "norms", "engram")
# Our operators under each of a profile's groups; then (scenario, requests a rank, context, ms by group).
PROFILES = {
    "vLLM on GB200, attention DP (vLLM blog, 2026-10-23)": (
        {
            "MoE with exchange": MOE,
            "rest of target": TARGET_REST,
            "draft": ("draft",),
            "other": ("host", "sampling"),
        },
        [
            (MEGA_MOE | {"dp": ranks, "redundant_experts": ranks}, 64, 131072, times_ms)
            for ranks, times_ms in ((4, (13.43, 8.13, 1.59, 0.74)), (32, (5.95, 8.18, 2.01, 0.75)))
        ],
    ),
    "vLLM on B200, TP4; published kernels include the draft's and overlap (kkHuang-amd/claude-skills)": (
        {
            "MoE": ("experts",),
            "dense, norms, quantisation": ("dense", "norms"),
            "mHC": ("mhc",),
            "all-reduce": ("exchange",),
            "attention": ("attention",),
            "indexer": ("indexer", "top-k"),
        },
        [
            ({"tp": 4, "engine_version": "0.31.0"}, 8, 65536, (4.20, 4.03, 1.27, 0.78, 0.87, 0.60)),
            ({"tp": 4, "engine_version": "0.31.0"}, 16, 65536, (6.12, 4.18, 1.41, 0.98, 0.76, 0.74)),
        ],
    ),
    "DeepInfer on B200, EP4, under a profiler (whn09/deepinfer_sglang_vllm_bench)": (
        {
            "MoE with exchange": MOE,
            "dense": ("dense",),
            "Engram": ("engram",),
            "mHC": ("mhc",),
            "attention": ("attention", "indexer", "top-k"),
            "draft and sampling": ("draft", "sampling"),
        },
        [
            (
                {"engine": "deepinfer", "dp": 4, "routing": "uniform"},
                4,
                150000,
                (13.05, 2.17, 1.24, 1.16, 0.97, 1.91),
            ),
            (
                {"engine": "deepinfer", "dp": 4, "routing": "uniform"},
                16,
                64000,
                (14.28, 3.08, 1.70, 1.61, 2.41, 2.73),
            ),
        ],
    ),
}


def shares() -> dict[str, list[dict[str, tuple[float, float]]]]:
    """For each profile and case: (published, predicted) ms by group."""
    found: dict[str, list[dict[str, tuple[float, float]]]] = {}
    for title, (groups, cases) in PROFILES.items():
        for fields, requests, context, published_ms in cases:
            steps = StepModel(resolve(Scenario(role="decode", draft_tokens=5, **fields)))
            ours = steps.breakdown_ms(Batch(requests, context))
            predicted_ms = [sum(ours[name] for name in names) for names in groups.values()]
            pairs = zip(published_ms, predicted_ms, strict=True)
            found.setdefault(title, []).append(dict(zip(groups, pairs, strict=True)))
    return found


if __name__ == "__main__":
    for title, cases in shares().items():
        rows = [[group, *(ms for case in cases for ms in case[group])] for group in cases[0]]
        print(as_text([Table(["", *["Published", "Predicted"] * len(cases)], rows, title)]), end="\n\n")
