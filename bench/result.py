"""A workload's measurements, and the figures drawn from them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from bench.workload import OURS, Target

# On a shared machine one timing can be off by a factor of two, so fewer rounds settle nothing.
LEAST_ROUNDS = 15


@dataclass(frozen=True)
class Spread:
    lower_quartile: float
    median: float
    upper_quartile: float

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        if len(values) == 1:
            return Spread(values[0], values[0], values[0])
        return Spread(*statistics.quantiles(values, method="inclusive"))


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)
    """The time of a call, in each round."""
    peak_bytes: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass
class Result:
    name: str
    target: Target
    timings: dict[str, Timing] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The peers that were not timed, with the reasons."""
    error: str | None = None

    @property
    def fastest_peer(self) -> str | None:
        peers = (name for name in self.timings if name != OURS)
        return min(peers, key=lambda name: self.timings[name].median, default=None)

    @property
    def ratio(self) -> Spread | None:
        """The fastest peer's time over ours, round by round."""
        if self.fastest_peer is None:
            return None
        rounds = zip(
            self.timings[self.fastest_peer].seconds, self.timings[OURS].seconds, strict=True
        )
        return Spread.of([theirs / ours for theirs, ours in rounds])

    @property
    def verdict(self) -> str:
        ratio, must, goal = self.ratio, self.target.must, self.target.goal
        if ratio is None:
            return "failed"
        if must is None:
            return "no target"
        if len(self.timings[OURS].seconds) < LEAST_ROUNDS:
            return "too few rounds"
        if ratio.median < must:
            return "missed"
        return "goal met" if goal is not None and ratio.median >= goal else "must met"


def mean_ratio(results: Sequence[Result]) -> float | None:
    """The geometric mean over the workloads that have a target, unless one of them failed."""
    ratios = [result.ratio for result in results if result.target.must is not None]
    if not ratios or not all(ratios):
        return None
    return statistics.geometric_mean(ratio.median for ratio in ratios if ratio)
