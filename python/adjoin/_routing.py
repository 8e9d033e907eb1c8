"""What governs Vulkan's choice between cooperative matrices and the wide f32 kernel."""

from __future__ import annotations

from typing import Any, NamedTuple

import adjoin as aj
from adjoin import _core
from adjoin._errors import ArgumentError


class Routing(NamedTuple):
    """The routing options of `compile` and `jit`, in the order that the extension takes them."""

    matmul_routing: str = "measured"
    oscillation_threshold: float = 0.35
    allow_large_n: bool = False
    auto_widen: bool = True

    @staticmethod
    def checked(policy: str, threshold: float, allow_large_n: bool, auto_widen: bool) -> Routing:
        if not isinstance(policy, str):
            raise ArgumentError(f"matmul_routing: expected the name of a policy, got {policy!r}")
        _core.check_matmul_routing(policy)
        if not hasattr(threshold, "__float__") or not float(threshold) >= 0:
            raise ArgumentError(
                f"oscillation_threshold: expected a number of 0 or more, got {threshold!r}"
            )
        for name, switch in ("allow_large_n", allow_large_n), ("auto_widen", auto_widen):
            if switch not in (False, True):
                raise ArgumentError(f"{name}: expected True or False, got {switch!r}")
        return Routing(policy, float(threshold), bool(allow_large_n), bool(auto_widen))


def oscillation_score(weights: Any, /) -> float:
    """The mean of |w[i + 1] - w[i]| over the mean of |w|, along the flat array.

    The sums are float64, and the divisor is at least 1e-12. Fewer than two elements score 0.
    `matmul_routing="oscillation"` sends weights with a high score to the wide kernel.
    """
    return _core.oscillation_score(_core.view(aj.asarray(weights)))
