"""A row for every public operation: how to call it, and what NumPy or SciPy says it gives."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from scipy import special

import adjoin as aj

FLOATS = (aj.float16, aj.bfloat16, aj.float32, aj.float64)
SIGNED = (aj.int8, aj.int16, aj.int32, aj.int64)
UNSIGNED = (aj.uint8, aj.uint16, aj.uint32, aj.uint64)
NUMBERS = FLOATS + SIGNED + UNSIGNED
ALL = (*NUMBERS, aj.bool)
REALS = (*FLOATS, aj.int8, aj.uint16, aj.int32, aj.int64)
# Moving elements depends on their width alone.
WIDTHS = (aj.bool, aj.float16, aj.float32, aj.float64, aj.int64)


def same(dtype):
    return dtype


def boolean(dtype):
    return aj.bool


def floating(dtype):
    if dtype in FLOATS:
        return dtype
    return aj.float64 if dtype.size_bytes == 8 else aj.float32


def widened(dtype):
    if dtype in FLOATS:
        return dtype
    return aj.uint64 if dtype in UNSIGNED else aj.int64


@dataclass(frozen=True)
class Row:
    #: The public name, then anything that tells this row from others of the operation.
    name: str
    function: Callable
    #: Is given float64 arrays if the result is a float or the operands are, else the operands.
    reference: Callable
    shapes: tuple = ((5, 37),)
    dtypes: tuple = FLOATS
    result: Callable = same
    #: Operands are drawn from this range; integers only if it is positive.
    low: float = -3.0
    high: float = 3.0
    #: The error allowed, in epsilons of the result's dtype, relative to |result| + scale.
    epsilons: float = 0
    scale: float = 0
    #: Whether the operands hold zeros, infinities, NaN and ties.
    special: bool = False

    def operands(self, rng, dtype, smooth=False):
        arrays = [self._draw(rng, shape, dtype) for shape in self.shapes]
        if smooth:
            # Finite differences must not straddle a kink at 0, or the jumps of a quotient near it.
            return [np.array(x + np.copysign(0.05, x)) for x in arrays]
        if self.special:
            for array in arrays:
                values = [0, 1, 1, 2] + [np.inf, -np.inf, np.nan, -0.0, 2.5] * (dtype in FLOATS)
                chosen = rng.random(array.shape) < 0.4
                array[chosen] = rng.choice(values, chosen.sum()).astype(dtype)
        return arrays

    def _draw(self, rng, shape, dtype):
        if dtype in FLOATS:
            return np.array(rng.uniform(self.low, self.high, shape)).astype(dtype)
        if dtype is aj.bool:
            return np.array(rng.random(shape) < 0.5)
        if self.low > -3:
            return np.array(rng.integers(1, 5, shape, dtype=dtype))
        limits = np.iinfo(dtype)
        return np.array(rng.integers(limits.min, limits.max, shape, dtype=dtype, endpoint=True))


def assert_matches_reference(row, operands, actual):
    dtype = aj.asarray(operands[0]).dtype
    wanted = row.result(dtype)
    in_floats = dtype in FLOATS or wanted in FLOATS
    with np.errstate(all="ignore"):
        expected = row.reference(*(x.astype(np.float64) if in_floats else x for x in operands))
        expected = np.asarray(expected).astype(wanted)
    assert (actual.dtype, actual.shape) == (wanted, expected.shape), dtype
    if wanted not in FLOATS:
        np.testing.assert_array_equal(actual, expected, err_msg=str(dtype))
        return
    error = row.epsilons * float(ml_dtypes.finfo(wanted.dtype).eps)
    actual, expected = (np.asarray(x).astype(np.float64) for x in (actual, expected))
    np.testing.assert_allclose(actual, expected, error, error * row.scale, err_msg=str(dtype))


def exact(name, reference, dtypes=NUMBERS, **fields):
    return Row(name, getattr(aj, name), reference, dtypes=dtypes, special=True, **fields)


def real(name, reference, low=-2.9, **fields):
    fields = {"dtypes": REALS, "result": floating, "epsilons": 4, "special": True, **fields}
    return Row(name, getattr(aj, name), reference, low=low, **fields)


def binary(name, reference, dtypes=NUMBERS, **fields):
    return exact(name, reference, dtypes, shapes=((3, 1, 37), (5, 37)), **fields)


def layout(name, function, reference, *shapes):
    return Row(name, function, reference, shapes or ((3, 5, 7),), WIDTHS)


def indexing(key):
    return layout(f"__getitem__ {key}", lambda x: x[key], lambda x: x[key])


def reductions(name, reference, **fields):
    function = getattr(aj, name)
    for axis, keepdims in [(None, False), (-1, False), (0, True), ((0, 2), False)]:
        yield Row(
            f"{name} axis={axis}",
            lambda x, axis=axis, keepdims=keepdims: function(x, axis=axis, keepdims=keepdims),
            lambda x, axis=axis, keepdims=keepdims: reference(x, axis=axis, keepdims=keepdims),
            shapes=((7, 3, 37),),
            dtypes=ALL if axis == -1 else (aj.float32, aj.float64, aj.int32),
            **fields,
        )


def product(left, right, dtypes=(aj.float32, aj.float64)):
    name = f"matmul {left} {right}"
    return Row(name, aj.matmul, np.matmul, (left, right), dtypes, epsilons=2, scale=40)


def network(name, reference, *shapes, **options):
    function = getattr(aj.nn, name)
    return Row(
        f"nn.{name} {len(shapes)} {list(options)}",
        lambda *operands: function(*operands, **options),
        reference,
        shapes or ((5, 37),),
        epsilons=8,
        scale=2,
    )


def layer_norm(x, scale=1, bias=0):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias


def rms_norm(x, scale=1):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale


def attention(q, k, v, bias=0, mask=True, scale=None):
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5) + bias
    return special.softmax(np.where(mask, scores, -np.inf), axis=-1) @ v


QKV = ((2, 3, 9, 5), (2, 3, 11, 5), (2, 3, 11, 7))
OFFSETS = np.arange(11) - np.arange(9)[:, None]
MASK = np.arange(2 * 9 * 11).reshape(2, 1, 9, 11) % 7 > 1
CONDITION = np.arange(37) % 3 == 0
INDICES = np.array([[4, -1, 0], [2, 2, -5]])
FAR_INDICES = np.array([9, 1, -9])

ROWS = [
    exact("negative", np.negative),
    exact("abs", np.abs),
    exact("sign", np.sign),
    exact("square", np.square),
    exact("floor", lambda x: x if x.dtype.kind in "iu" else np.floor(x)),
    exact("ceil", lambda x: x if x.dtype.kind in "iu" else np.ceil(x)),
    exact("round", np.round),
    exact("isnan", np.isnan, ALL, result=boolean),
    exact("isinf", np.isinf, ALL, result=boolean),
    exact("isfinite", np.isfinite, ALL, result=boolean),
    exact("logical_not", np.logical_not, ALL, result=boolean),
    real("reciprocal", np.reciprocal, low=0.3),
    real("sqrt", np.sqrt, low=0.1),
    real("rsqrt", lambda x: 1 / np.sqrt(x), low=0.2),
    real("exp", np.exp),
    real("expm1", np.expm1),
    real("log", np.log, low=0.1),
    real("log1p", np.log1p, low=-0.8),
    real("sin", np.sin),
    real("cos", np.cos),
    real("tanh", np.tanh),
    real("erf", special.erf),
    binary("add", np.add),
    binary("subtract", np.subtract),
    binary("multiply", np.multiply),
    binary("divide", np.divide, result=floating, low=0.3, epsilons=1),
    binary("floor_divide", np.floor_divide),
    binary("remainder", np.remainder),
    binary("pow", np.power, low=0.2, epsilons=4),
    Row("pow cube", lambda x: x**3, lambda x: x**3, dtypes=NUMBERS, epsilons=2, scale=1e-3),
    binary("maximum", np.maximum, ALL),
    binary("minimum", np.minimum, ALL),
    binary("equal", np.equal, ALL, result=boolean),
    binary("not_equal", np.not_equal, ALL, result=boolean),
    binary("less", np.less, ALL, result=boolean),
    binary("less_equal", np.less_equal, ALL, result=boolean),
    binary("greater", np.greater, ALL, result=boolean),
    binary("greater_equal", np.greater_equal, ALL, result=boolean),
    binary("logical_and", np.logical_and, ALL, result=boolean),
    binary("logical_or", np.logical_or, ALL, result=boolean),
    layout(
        "where",
        lambda a, b: aj.where(CONDITION, a, b),
        lambda a, b: np.where(CONDITION, a, b),
        (5, 37),
        (5, 1),
    ),
    Row(
        "astype to float64",
        lambda x: aj.astype(x, aj.float64),
        lambda x: x,
        dtypes=ALL,
        result=lambda _: aj.float64,
    ),
    Row(
        "astype to int16",
        lambda x: aj.astype(x, aj.int16),
        lambda x: x.astype(np.int16),
        dtypes=ALL,
        result=lambda _: aj.int16,
    ),
    layout("reshape", lambda x: aj.reshape(x, (7, -1)), lambda x: x.reshape(7, -1)),
    layout(
        "broadcast_to",
        lambda x: aj.broadcast_to(x, (2, 3, 5, 7)),
        lambda x: np.broadcast_to(x, (2, 3, 5, 7)),
        (3, 1, 7),
    ),
    layout("permute_dims", lambda x: aj.permute_dims(x, (2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    layout("matrix_transpose", aj.matrix_transpose, lambda x: x.swapaxes(-1, -2), (2, 19, 37)),
    layout("expand_dims", lambda x: aj.expand_dims(x, axis=-2), lambda x: np.expand_dims(x, -2)),
    layout("squeeze", lambda x: aj.squeeze(x, axis=1), lambda x: x.squeeze(1), (1, 1, 7)),
    layout("squeeze all", aj.squeeze, np.squeeze, (1, 7, 1)),
    layout("flip", lambda x: aj.flip(x, axis=(0, -1)), lambda x: np.flip(x, (0, -1))),
    layout("flip all", aj.flip, np.flip),
    layout("pad", lambda x: aj.pad(x, (2, 1)), lambda x: np.pad(x, (2, 1))),
    layout(
        "pad with a value",
        lambda x, value: aj.pad(x, [(0, 2), (3, 1)], constant_values=value),
        lambda x, value: np.pad(x, [(0, 2), (3, 1)], constant_values=value),
        (5, 19),
        (),
    ),
    layout(
        "concat",
        lambda *parts: aj.concat(parts, axis=-1),
        lambda *parts: np.concatenate(parts, -1),
        (3, 5),
        (3, 0),
        (3, 19),
    ),
    layout(
        "concat flat",
        lambda *parts: aj.concat(parts, axis=None),
        lambda *parts: np.concatenate(parts, None),
        (3, 5),
        (7,),
    ),
    layout(
        "stack",
        lambda *parts: aj.stack(parts, axis=1),
        lambda *parts: np.stack(parts, 1),
        (3, 7),
        (3, 7),
    ),
    layout("take", lambda x: aj.take(x, INDICES, axis=1), lambda x: np.take(x, INDICES, 1)),
    layout("take flat", lambda x: aj.take(x, INDICES), lambda x: np.take(x, INDICES)),
    layout(
        "take clamp",
        lambda x: aj.take(x, FAR_INDICES, axis=0, mode="clamp"),
        lambda x: x[[2, 1, 0]],
    ),
    layout(
        "take fill",
        lambda x: aj.take(x, FAR_INDICES, axis=0, mode="fill"),
        lambda x: np.stack([np.zeros_like(x[1]), x[1], np.zeros_like(x[1])]),
    ),
    layout("barrier", aj.barrier, lambda x: x),
    layout("asarray", aj.asarray, lambda x: x),
    layout("zeros_like", aj.zeros_like, np.zeros_like),
    layout("ones_like", aj.ones_like, np.ones_like),
    layout("full_like", lambda x: aj.full_like(x, 3), lambda x: np.full_like(x, 3)),
    layout("zeros", lambda x: aj.zeros((2, 3), x.dtype), lambda x: np.zeros((2, 3))),
    layout("ones", lambda x: aj.ones(5, x.dtype), lambda x: np.ones(5)),
    layout("full", lambda x: aj.full((2, 3), x), lambda x: np.full((2, 3), x), ()),
    Row(
        "arange",
        lambda x: aj.arange(40, 1, -3, dtype=x.dtype),
        lambda x: np.arange(40, 1, -3),
        dtypes=NUMBERS,
    ),
    Row("stop_gradient", aj.stop_gradient, lambda x: x, dtypes=(aj.float32, aj.int32)),
    *map(indexing, [1, np.s_[-1, 1:4], np.s_[..., ::-2], np.s_[:, None, 4:0:-3, 6], np.s_[9:]]),
    *map(indexing, [np.s_[:, [4, 0, 4]], np.s_[1, :, [6, 0]], np.s_[:, 2, [[1], [-1]]]]),
    *reductions("sum", np.sum, result=widened, epsilons=2, scale=100),
    *reductions("mean", np.mean, result=floating, low=0.1, epsilons=4),
    *reductions("max", np.max),
    *reductions("min", np.min),
    product((13, 37), (37, 19), (*FLOATS, aj.int8, aj.int32, aj.uint64)),
    product((37,), (37,)),
    product((37,), (3, 37, 5)),
    product((5, 37), (37,)),
    product((2, 1, 5, 37), (3, 37, 7)),
    product((2, 0), (0, 5)),
    network("relu", lambda x: np.maximum(x, 0)),
    network("gelu", lambda x: x * special.ndtr(x)),
    network(
        "gelu",
        lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
        approximate=True,
    ),
    network("sigmoid", special.expit),
    network("silu", lambda x: x * special.expit(x)),
    network("softplus", lambda x: np.logaddexp(x, 0)),
    network("softmax", lambda x: special.softmax(x, -1)),
    network("softmax", lambda x: special.softmax(x, 0), axis=0),
    network("log_softmax", lambda x: special.log_softmax(x, -1)),
    network("logsumexp", lambda x: special.logsumexp(x, -1)),
    network("logsumexp", lambda x: special.logsumexp(x, 0, keepdims=True), axis=0, keepdims=True),
    network("layer_norm", layer_norm),
    network("layer_norm", layer_norm, (5, 37), (37,), (37,)),
    network("rms_norm", rms_norm),
    network("rms_norm", rms_norm, (5, 37), (37,)),
    network("attention", attention, *QKV),
    network(
        "attention", lambda *qkv: attention(*qkv, mask=MASK, scale=0.3), *QKV, mask=MASK, scale=0.3
    ),
    network("attention", lambda *qkv: attention(*qkv, mask=OFFSETS <= 0), *QKV, causal=True),
    network("attention", lambda *qkv: attention(*qkv, mask=abs(OFFSETS) <= 2), *QKV, window=2),
    Row(
        "nn.attention bias",
        lambda q, k, v, bias: aj.nn.attention(q, k, v, bias=bias),
        attention,
        (*QKV, (3, 1, 11)),
        epsilons=8,
        scale=2,
    ),
]
