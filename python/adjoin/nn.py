"""Neural-network operations. A back end runs each with a tuned kernel, or fuses its definition."""

from __future__ import annotations

from adjoin import _core
from adjoin._apply import Operation, apply
from adjoin._arguments import integer
from adjoin._tensor import ArrayLike, Tensor

__all__ = [
    "attention",
    "gelu",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "relu",
    "rms_norm",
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
) -> Tensor:
    """softmax(scale * q kᵀ + bias) v, on [batch, heads, length, width].

    `mask` is boolean, where true means attend; it and `bias` broadcast to [batch, heads, queries,
    keys]. With `causal`, query i attends to keys 0 to i; with `window`, to keys i - window to
    i + window. `scale` is 1 / sqrt(width) by default. A query with no key to attend to gives zeros.
    """
    options = (
        bool(causal),
        None if window is None else integer(window),
        None if scale is None else float(scale),
    )
    operation = Operation(_core.attention, options, apart=1, takes_none=True)
    return apply(operation, mask, q, k, v, bias)
