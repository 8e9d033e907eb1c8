"""Mamba's block, its convolution, and the gated delta rule."""

from __future__ import annotations

from typing import Any, NamedTuple

from adjoin import _core
from adjoin._apply import Operation, apply_several
from adjoin._tensor import ArrayLike


class MambaWeights(NamedTuple):
    """Matrices are [outputs, inputs], as PyTorch stores them."""

    #: [2 * channels, width]. The first half gives the scan's input, and the second its gate.
    in_projection: ArrayLike
    #: [channels, window]
    conv: ArrayLike
    #: [rank + 2 * state, channels]. Gives delta's low-rank form, then b, then c.
    scan_projection: ArrayLike
    #: [channels, rank]
    delta_projection: ArrayLike
    #: [channels]
    delta_bias: ArrayLike
    #: [channels, state]. The scan's `a` is minus its exponential.
    a_log: ArrayLike
    #: [channels]. How much of the scan's input is added to its result.
    skip: ArrayLike
    #: [width, channels]
    out_projection: ArrayLike
    in_bias: ArrayLike | None = None
    conv_bias: ArrayLike | None = None
    out_bias: ArrayLike | None = None


class MambaState(NamedTuple):
    """The states of `causal_conv` and of `selective_scan`. None is zeros."""

    conv: ArrayLike | None = None
    scan: ArrayLike | None = None


def causal_conv(
    x: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    initial_state: ArrayLike | None = None,
    resets: ArrayLike | None = None,
    return_state: bool = False,
) -> Any:
    """Convolves each channel of `x` [batch, length, channels] with its row of `weights`.

    `weights` is [channels, window], and its last element meets the present step. The state is
    [batch, window - 1, channels]: the inputs that later steps will see, oldest first. The last
    three arguments are as in `selective_scan`.
    """
    operation = Operation(_core.causal_conv, apart=1, takes_none=True)
    y, state = apply_several(operation, resets, x, weights, bias, initial_state)
    return (y, state) if return_state else y


def mamba_block(
    x: ArrayLike,
    weights: MambaWeights,
    initial_state: MambaState | None = None,
    resets: ArrayLike | None = None,
    return_state: bool = False,
) -> Any:
    """Mamba's mixer (Gu and Dao, 2023), from [batch, length, width] to the same.

    The norm before it and the residual around it are the caller's. The last three arguments are as
    in `selective_scan`.
    """
    operation = Operation(_stage_block, apart=1, takes_none=True)
    state = MambaState(*initial_state or ())
    y, *last = apply_several(operation, resets, x, *state, *MambaWeights(*weights))
    return (y, MambaState(*last)) if return_state else y


def _stage_block(*operands: Any) -> list[_core.Value]:
    return _core.mamba_block(operands[0], operands[1], operands[2:4], operands[4:])


def gated_delta_rule(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    log_decay: ArrayLike,
    beta: ArrayLike,
    initial_state: ArrayLike | None = None,
    resets: ArrayLike | None = None,
    return_state: bool = False,
    scale: float | None = None,
) -> Any:
    """The recurrence of Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2024). For each head and step:

        state = exp(log_decay) * state
        state = state + outer(k, beta * (v - k @ state))
        y = scale * q @ state

    `q` and `k` are [batch, length, heads, key width], `v` is [batch, length, heads, value width],
    and `log_decay` and `beta` are [batch, length, heads]. The state is [batch, heads, key width,
    value width]. `scale` is 1 / sqrt(key width) by default. Keys of length 1 keep the state
    bounded. `initial_state`, `resets` and `return_state` are as in `selective_scan`.
    """
    options = (None if scale is None else float(scale),)
    operation = Operation(_core.gated_delta_rule, options, apart=1, takes_none=True)
    y, state = apply_several(operation, resets, q, k, v, log_decay, beta, initial_state)
    return (y, state) if return_state else y
