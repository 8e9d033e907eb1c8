"""Mamba's selective scan."""

from __future__ import annotations

from typing import Literal, overload

from adjoin import _core
from adjoin._apply import Operation, apply_several
from adjoin._tensor import ArrayLike, Tensor


@overload
def selective_scan(
    x: ArrayLike,
    delta: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    initial_state: ArrayLike | None = None,
    resets: ArrayLike | None = None,
    return_state: Literal[False] = False,
) -> Tensor: ...


@overload
def selective_scan(
    x: ArrayLike,
    delta: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    initial_state: ArrayLike | None = None,
    resets: ArrayLike | None = None,
    *,
    return_state: Literal[True],
) -> tuple[Tensor, Tensor]: ...


def selective_scan(
    x: ArrayLike,
    delta: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    initial_state: ArrayLike | None = None,
    resets: ArrayLike | None = None,
    return_state: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Mamba's recurrence. For each row and step, with h a channel and n an element of its state:

        state[h, n] = exp(delta[h] * a[h, n]) * state[h, n] + delta[h] * x[h] * b[n]
        y[h] = sum(c[n] * state[h, n] for n in range(state))

    `x` and `delta` are [batch, length, channels], and `a` is [channels, state]. `b` and `c` are
    [batch, length, state], or [batch, length, groups, state] with a group for each run of
    neighbouring channels. The state is [batch, channels, state], and starts as `initial_state` or
    zeros. Where the boolean `resets` [batch, length] is true, it becomes zero before the step.

    Gives y, or with `return_state` y and the final state, which is float32 if y is narrower.
    """
    operation = Operation(_core.selective_scan, apart=1, takes_none=True)
    y, state = apply_several(operation, resets, x, delta, a, b, c, initial_state)
    return (y, state) if return_state else y
