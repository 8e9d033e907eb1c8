"""Neural-network operations. A back end runs each with a tuned kernel, or fuses its definition."""

from __future__ import annotations

from typing import Literal

from adjoin import _core
from adjoin._apply import Operation, apply
from adjoin._arguments import integer, optional_integer
from adjoin._convolution import avg_pool, conv, conv_transpose, max_pool
from adjoin._mamba import MambaState, MambaWeights, causal_conv, gated_delta_rule, mamba_block
from adjoin._selective_scan import selective_scan
from adjoin._tensor import ArrayLike, Tensor

__all__ = [
    "MambaState",
    "MambaWeights",
    "attention",
    "avg_pool",
    "causal_conv",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "dropout",
    "gated_delta_rule",
    "gelu",
    "group_norm",
    "grouped_matmul",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "mamba_block",
    "max_pool",
    "relu",
    "rms_norm",
    "rope",
    "selective_scan",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]


def relu(x: ArrayLike) -> Tensor:
    """max(x, 0). Its derivative at 0 is 0."""
    return apply(Operation(_core.relu), x)


def gelu(x: ArrayLike, approximate: bool = False) -> Tensor:
    """x times the normal distribution function of x. `approximate` picks the tanh form."""
    return apply(Operation(_core.gelu, (bool(approximate),)), x)


def sigmoid(x: ArrayLike) -> Tensor:
    """1 / (1 + exp(-x))."""
    return apply(Operation(_core.sigmoid), x)


def silu(x: ArrayLike) -> Tensor:
    """x * sigmoid(x)."""
    return apply(Operation(_core.silu), x)


def softplus(x: ArrayLike) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    return apply(Operation(_core.softplus), x)


def softmax(x: ArrayLike, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along `axis`."""
    return apply(Operation(_core.softmax, (integer(axis),)), x)


def log_softmax(x: ArrayLike, axis: int = -1) -> Tensor:
    """log(softmax(x)), without underflow."""
    return apply(Operation(_core.log_softmax, (integer(axis),)), x)


def logsumexp(x: ArrayLike, axis: int = -1, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))) along `axis`, without overflow."""
    return apply(Operation(_core.logsumexp, (integer(axis), bool(keepdims))), x)


def layer_norm(
    x: ArrayLike, scale: ArrayLike | None = None, bias: ArrayLike | None = None, eps: float = 1e-5
) -> Tensor:
    """Gives the last axis a mean of 0 and a variance of 1, then scales and shifts it."""
    return apply(Operation(_core.layer_norm, (float(eps),), takes_none=True), x, scale, bias)


def rms_norm(x: ArrayLike, scale: ArrayLike | None = None, eps: float = 1e-6) -> Tensor:
    """Gives the last axis a mean square of 1, then scales it."""
    return apply(Operation(_core.rms_norm, (float(eps),), takes_none=True), x, scale)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    offset: ArrayLike | None = None,
) -> Tensor:
    """softmax(scale * q kᵀ + bias) v, on [batch, heads, length, width].

    `mask` is boolean, where true means attend; it and `bias` broadcast to [batch, heads, queries,
    keys]. With `causal`, query i attends to keys 0 to i; with `window`, to keys i - window to
    i + window. `scale` is 1 / sqrt(width) by default. A query with no key to attend to gives zeros.
    `k` and `v` may have fewer heads than `q`: each then serves a run of neighbouring query heads.

    `offset` is an integer, or one for each of the batch, clamped to [0, keys]. `causal` and
    `window` take query i to be at position offset + i, as after `offset` cached keys. Keys that are
    out of reach cost no time, but must be finite.
    """
    options = (
        bool(causal),
        optional_integer(window),
        None if scale is None else float(scale),
    )
    operation = Operation(_core.attention, options, apart=2, takes_none=True)
    return apply(operation, mask, offset, q, k, v, bias)


def rope(
    x: ArrayLike,
    positions: ArrayLike | None = None,
    base: float = 10000.0,
    interleaved: bool = False,
) -> Tensor:
    """Rotary position embedding of [..., length, width].

    Turns pair i of each row by the angle position * base ** (-2i / width). The pair is elements i
    and i + width / 2, or 2i and 2i + 1 if `interleaved`. `positions` broadcasts to all but the last
    axis, and is 0, 1, ... along the length by default.
    """
    operation = Operation(_core.rope, (float(base), bool(interleaved)), apart=1, takes_none=True)
    return apply(operation, positions, x)


def group_norm(
    x: ArrayLike,
    groups: int,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises [batch, channels, ...] over each of `groups` runs of channels.

    `scale` and `bias` have an element for each channel.
    """
    operation = Operation(_core.group_norm, (integer(groups), float(eps)), takes_none=True)
    return apply(operation, x, scale, bias)


def grouped_matmul(x: ArrayLike, weights: ArrayLike, group_sizes: ArrayLike) -> Tensor:
    """The product of a mixture of experts: x [rows, depth] by weights [groups, depth, columns].

    The first `group_sizes[0]` rows are multiplied by `weights[0]`, the next `group_sizes[1]` by
    `weights[1]`, and so on. Rows left over give zeros. A negative size, or too large a total, is an
    IndexError.
    """
    return apply(Operation(_core.grouped_matmul, apart=1), group_sizes, x, weights)


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    ignore_index: int | None = None,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> Tensor:
    """-log softmax(logits)[label], for logits [..., classes] and integer labels [...].

    Rows labelled `ignore_index` have no loss and no gradient, and the mean does not count them; the
    mean of no rows is 0. Any other label outside [0, classes) is an IndexError.
    """
    options = (optional_integer(ignore_index), str(reduction))
    return apply(Operation(_core.cross_entropy, options, apart=1), labels, logits)


def dropout(key: ArrayLike, x: ArrayLike, rate: float) -> Tensor:
    """Zeroes each element with probability `rate`, and divides the others by 1 - rate."""
    return apply(Operation(_core.dropout, (float(rate),), apart=1), key, x)
