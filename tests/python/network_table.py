"""The op table's rows for convolution, pooling and the other layers made of ordinary operations."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import adjoin as aj
from op_table import Row, layer_norm

SEED = 7


def windows(x, window, stride=1, padding=0, dilation=1, fill=0):
    """[batch, channels, windows..., elements]"""
    axes = x.ndim - 2
    window, stride, dilation = (np.broadcast_to(each, axes) for each in (window, stride, dilation))
    widths = np.broadcast_to(np.array(padding).T, (2, axes)).T
    x = np.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)
    view = sliding_window_view(x, tuple((window - 1) * dilation + 1), tuple(range(2, x.ndim)))
    view = view[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    return view.reshape(*view.shape[: x.ndim], -1)


def conv(x, weights, bias=0, groups=1, **options):
    patches = windows(x, weights.shape[2:], **options)
    patches = patches.reshape(len(x), groups, -1, *patches.shape[2:])
    filters = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    y = np.einsum("ngc...k,gock->n...go", patches, filters)
    return np.moveaxis(y.reshape(*y.shape[:-2], -1) + bias, -1, 1)


def conv_transpose(x, weights, bias, stride):
    """Along one axis: each position adds a copy of the filters to the result."""
    window = weights.shape[2]
    y = np.zeros((len(x), weights.shape[1], (x.shape[2] - 1) * stride + window))
    for at in range(x.shape[2]):
        y[..., at * stride : at * stride + window] += np.tensordot(x[..., at], weights, 1)
    return y + bias[:, None]


def max_pool(x, **options):
    return windows(x, **options, fill=-np.inf).max(-1)


def avg_pool(x, **options):
    return windows(x, **options).mean(-1)


def group_norm(x, scale, bias):
    """Of [batch, channels, height, width], in three groups."""
    normalised = layer_norm(x.reshape(len(x), 3, -1)).reshape(x.shape)
    return normalised * scale[:, None, None] + bias[:, None, None]


def rope(x, base, positions=None, interleaved=False):
    half = x.shape[-1] // 2
    real, imaginary = (np.s_[::2], np.s_[1::2]) if interleaved else (np.s_[:half], np.s_[half:])
    where = np.arange(x.shape[-2]) if positions is None else positions
    angles = where[..., None] * base ** (-np.arange(half) / half)
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * angles)
    y = np.empty_like(x)
    y[..., real], y[..., imaginary] = turned.real, turned.imag
    return y


def grouped_matmul(x, weights, group_sizes):
    owners = np.searchsorted(np.cumsum(group_sizes), np.arange(len(x)), "right")
    return np.einsum("rd,rdc->rc", x, np.pad(weights, [(0, 1), (0, 0), (0, 0)])[owners])


def selective_scan(x, delta, a, b, c):
    state, ys = 0, []
    for at in range(x.shape[1]):
        step = delta[:, at, :, None]
        state = np.exp(step * a) * state + step * x[:, at, :, None] * b[:, at, None]
        ys.append((state * c[:, at, None]).sum(-1))
    return np.stack(ys, 1)


def cross_entropy(logits, labels, ignore_index):
    counted = labels != ignore_index
    return -special.log_softmax(logits, -1)[counted, labels[counted]].mean()


def dropout(x, rate):
    """Which elements stay is the generator's choice, and has its own tests."""
    kept = aj.random.bernoulli(aj.random.key(SEED), np.float32(1 - rate), x.shape)
    return x * np.asarray(kept) / (1 - rate)


def layer(reference, *shapes, function=None, scale=2, **options):
    name = reference.__name__
    return Row(
        f"nn.{name}",
        partial(function or getattr(aj.nn, name), **options),
        partial(reference, **options),
        shapes,
        epsilons=8,
        scale=scale,
    )


NETWORK_ROWS = [
    layer(conv, (2, 4, 5, 9), (6, 2, 2, 3), (6,), scale=10, stride=(2, 1), padding=1, groups=2),
    layer(conv_transpose, (2, 3, 7), (3, 5, 3), (5,), scale=10, stride=2),
    layer(max_pool, (2, 3, 5, 9), window=(3, 2), stride=2, padding=1),
    layer(avg_pool, (2, 3, 5, 9), window=(3, 2), stride=2, padding=1),
    layer(
        group_norm,
        (2, 6, 3, 5),
        (6,),
        (6,),
        function=lambda x, *rest: aj.nn.group_norm(x, 3, *rest),
    ),
    layer(rope, (2, 3, 5, 6), base=50),
    layer(grouped_matmul, (11, 7), (4, 7, 9), scale=10, group_sizes=np.array([5, 0, 1, 3])),
    replace(
        layer(selective_scan, (2, 3, 5), (2, 3, 5), (5, 3), (2, 3, 3), (2, 3, 3)), low=-1, high=1
    ),
    layer(cross_entropy, (5, 37), labels=np.array([36, 0, -9, 4, 4]), ignore_index=-9),
    layer(
        dropout,
        (5, 37),
        function=lambda x, rate: aj.nn.dropout(aj.random.key(SEED), x, rate),
        rate=0.25,
    ),
]
