"""Convolution and pooling, on [batch, channels, spatial axes...]. Layouts are PyTorch's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, TypeAlias

from adjoin import _core
from adjoin._apply import Operation, apply, as_tensor
from adjoin._arguments import Integers, integer, integers
from adjoin._errors import ArgumentError
from adjoin._tensor import ArrayLike, Tensor

#: For all spatial axes or for each: a width for both sides, or a pair (before, after).
Padding: TypeAlias = int | Iterable[Integers]


def _pairs(padding: Padding) -> tuple[tuple[int, ...], ...]:
    entries = padding if isinstance(padding, Iterable) else [padding]
    widths = [] if isinstance(padding, str) else [integers(entry) for entry in entries]
    if isinstance(padding, str) or any(len(entry) not in (1, 2) for entry in widths):
        raise ArgumentError(f"expected padding as widths or pairs of widths, got {padding!r}")
    return tuple((entry[0], entry[-1]) for entry in widths)


def _same(window: tuple[int, ...], stride: Integers, dilation: Integers) -> Padding:
    if any(step != 1 for step in integers(stride)):
        raise ArgumentError(f'conv: the padding "same" needs a stride of 1, got {stride}')
    gaps = integers(dilation) * max(len(window), 1)
    totals = [gap * (extent - 1) for extent, gap in zip(window, gaps, strict=False)]
    return [(total // 2, total - total // 2) for total in totals]


def conv(
    x: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integers = 1,
    padding: Padding | Literal["same", "valid"] = 0,
    dilation: Integers = 1,
    groups: int = 1,
) -> Tensor:
    """The cross-correlation of `x` with `weights` [output channels, channels / groups, window...].

    `x` is [batch, channels, spatial axes...]. `stride`, `padding` and `dilation` have one entry for
    all spatial axes, or one for each; an entry of `padding` may be a pair (before, after). The
    padding "same" keeps the extents, and needs a stride of 1.
    """
    if isinstance(padding, str) and padding in ("same", "valid"):
        padding = _same(as_tensor(weights).shape[2:], stride, dilation) if padding == "same" else 0
    options = (integers(stride), _pairs(padding), integers(dilation), integer(groups))
    return apply(Operation(_core.conv, options, takes_none=True), x, weights, bias)


def conv_transpose(
    x: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: int = 1,
    output_padding: Integers = 0,
) -> Tensor:
    """The transpose of `conv`, with `weights` [channels, output channels / groups, window...].

    A strided `conv` maps several extents to one: the result has the least of them, plus
    `output_padding`, which must be less than the stride.
    """
    options = (integers(stride), _pairs(padding), integers(dilation), integer(groups))
    operation = Operation(
        _core.conv_transpose, (*options, integers(output_padding)), takes_none=True
    )
    return apply(operation, x, weights, bias)


def _pooling(
    window: Integers, stride: Integers | None, padding: Padding, dilation: Integers
) -> tuple[object, ...]:
    strides = () if stride is None else integers(stride)
    return integers(window), strides, _pairs(padding), integers(dilation)


def max_pool(
    x: ArrayLike,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    dilation: Integers = 1,
) -> Tensor:
    """The greatest element of each window. `stride` is the window by default.

    Padding counts as the dtype's lowest value. Ties share the derivative equally.
    """
    return apply(Operation(_core.max_pool, _pooling(window, stride, padding, dilation)), x)


def avg_pool(
    x: ArrayLike,
    window: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    dilation: Integers = 1,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. `stride` is the window by default.

    Padding counts as zeros if `count_include_pad`, and is otherwise left out of the mean.
    """
    options = (*_pooling(window, stride, padding, dilation), bool(count_include_pad))
    return apply(Operation(_core.avg_pool, options), x)
