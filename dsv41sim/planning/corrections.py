"""What the replays so far say of the closed form's error, for deployments that have had none.

The error in slack is taken as a Gaussian process: the more two deployments have in common, the more alike
their errors are. One replay therefore speaks for other sizes, chunks, engines and GPUs, and the least for
the least like it.
"""

from typing import Any

import numpy as np

from dsv41sim.planning.screen import Table

# Each of these has a figure for TTFT, TPOT and throughput. `benchmarks/plan_errors.py` fits the first two.
# A replay shows throughput only where it fails, so those figures are a judgement.
BIAS, SPREAD = (
    np.array([-0.11, -0.04, -0.02]),
    np.array([0.16, 0.05, 0.06]),
)  # of the error, before any replay
# How much a difference loosens the tie between two deployments' errors.
UNLIKENESS = {
    "gpu": (0.03, 0.06, 0.1),
    "engine": (0.23, 0.27, 0.2),
    "form": (0.22, 1.01, 0.6),
    "cap": (1.37, 0.28, 0.0),
    "prefill layout": (0.11, 0.02, 0.1),
    "prefill settings": (0.01, 0.01, 0.02),
    "decode layout": (0.01, 0.05, 0.1),
    "decode settings": (0.01, 0.01, 0.02),
    "drafts": (0.01, 0.1, 0.1),
    "chunk": (0.04, 0.02, 0.05),
    "prefill replicas": (0.12, 0.02, 0.02),
    "decode replicas": (0.01, 0.22, 0.02),
    "ttft slack": (0.86, 0.03, 0.2),
    "tpot slack": (0.03, 0.69, 0.02),
}
LEAST_NOISE, NOISE_OF_SLACK = 0.2, 0.2  # of SPREAD; and of a replay's slack, which is vague far from a limit
TRUSTED_REPLAYS = 3  # that SPREAD counts as, against the errors seen


def features(table: Table) -> Any:
    """A row for each deployment, in the order of UNLIKENESS. Differences count up to 1."""
    screen, (front, back) = table.screen, table.rows.kinds.T[[0, -1]]
    space, roles = screen.space, screen.roles
    columns = [
        _number(space.gpu.name),
        _number(space.engine.name),
        screen.split,
        table.rows.max_requests > 0,
        space.shapes(roles[0])[front],
        front,
        space.shapes(roles[-1])[back],
        back,
        space.settings(roles[-1], "draft_tokens")[back],
        np.log(space.settings(roles[0], "max_batched_tokens"))[front] / 2,
        np.log(table.rows.replicas[:, 0]),
        np.log(table.rows.replicas[:, len(roles) - 1]),
        *table.slack.T[:2],
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=1).astype(np.float32)


def _number(name: str) -> int:
    return int.from_bytes(name.encode()) % 1_000_003


class Corrections:
    """Never changed once made, so a search can also ask what it would do after a replay yet to end."""

    def __init__(self, seen: Any = None, errors: Any = None, noise: Any = None) -> None:
        """A row for each replay: its features, and its errors in slack, NaN where it showed none."""
        self.seen = np.zeros((0, len(UNLIKENESS)), np.float32) if seen is None else seen
        self.errors, self.noise = (np.zeros((0, 3)) if each is None else each for each in (errors, noise))
        known = ~np.isnan(self.errors.T)
        errors = np.nan_to_num(self.errors - BIAS).T / SPREAD[:, None]
        variance = np.where(known, LEAST_NOISE**2 + (self.noise / SPREAD).T ** 2, 1e9)
        self._inverse = np.linalg.inv(self._likeness(self.seen) + variance[:, None] * np.eye(len(self.seen)))
        self._weights = (self._inverse @ errors[..., None])[..., 0]
        surprise = (self._weights * errors).sum(axis=1)
        # Large errors widen the doubt. Small ones do not narrow it, since like replays repeat each other.
        self._scale = np.maximum((TRUSTED_REPLAYS + surprise) / (TRUSTED_REPLAYS + known.sum(axis=1)), 1)

    def after(self, own: Any, predicted: Any, replayed: Any) -> "Corrections":
        """With one more deployment's features, and its slack in the closed form and in a replay."""
        added = own, replayed - predicted, NOISE_OF_SLACK * np.abs(replayed)
        return Corrections(*map(np.vstack, zip((self.seen, self.errors, self.noise), added, strict=True)))

    def error(self, others: Any) -> tuple[Any, Any]:
        """The mean and the standard deviation of the error, for deployments with these features."""
        likeness = self._likeness(others)
        unexplained = 1 + LEAST_NOISE**2 - (likeness @ self._inverse * likeness).sum(axis=2)
        mean = (likeness @ self._weights[..., None])[..., 0]
        return BIAS + mean.T * SPREAD, np.sqrt(unexplained.T.clip(1e-9) * self._scale) * SPREAD

    def _likeness(self, others: Any) -> Any:
        """By limit, by one of `others`, and by replay."""
        apart = np.minimum(np.abs(others[:, None] - self.seen), 1)
        return np.exp(-np.moveaxis(apart @ np.array([*UNLIKENESS.values()], np.float32), 2, 0)).astype(float)
