"""The op table's rows for the rarer functions, statistics, contractions, indexing and sorting."""

import numpy as np

import adjoin as aj
from op_table import (
    ALL,
    FLOATS,
    NUMBERS,
    SIGNED,
    UNSIGNED,
    Row,
    binary,
    boolean,
    exact,
    floating,
    indexing,
    layout,
    real,
    widened,
)

INTEGERS = SIGNED + UNSIGNED
BITS = (*INTEGERS, aj.bool)
COMMON = (aj.float32, aj.float64, aj.int32)
SOME = (*COMMON, aj.bool, aj.uint8, aj.float16)
CUBE = ((4, 3, 19),)
PICKS = np.array([[2, -1, 0], [2, 2, -3]])
CHOSEN = np.arange(15).reshape(3, 5) % 4 == 1
COUNTS = np.array([2, 0, 1, 3, 0])


def index(dtype):
    return aj.int64


def real_pair(name, reference, **fields):
    fields = {"result": floating, "epsilons": 4, **fields}
    return binary(name, reference, (*FLOATS, aj.int16), **fields)


def alike(
    name, *arguments, reference=None, shapes=((3, 5, 7),), dtypes=COMMON, fields=(), **options
):
    """A function that takes the same arguments as NumPy's, after its operands."""
    function, reference = getattr(aj, name), reference or getattr(np, name)
    return Row(
        f"{name} {[*arguments, *options.values()]} {len(shapes)}",
        lambda *operands: function(*operands, *arguments, **options),
        lambda *operands: reference(*operands, *arguments, **options),
        shapes,
        dtypes,
        **dict(fields),
    )


def statistic(name, **fields):
    yield alike(name, shapes=CUBE, dtypes=SOME, fields=fields, axis=-1)
    yield alike(name, shapes=((4, 3),), fields=fields, keepdims=True)


def contraction(subscripts, *shapes):
    return Row(
        f"einsum {subscripts}",
        lambda *operands: aj.einsum(subscripts, *operands),
        lambda *operands: np.einsum(subscripts, *operands),
        shapes,
        COMMON,
        epsilons=4,
        scale=100,
    )


def updating(name, key, shape):
    def assigned(x, values):
        x = x.copy()
        x[key] = values
        return x

    def added(x, values):
        x = x.copy()
        np.add.at(x, key, values)
        return x

    shapes = ((3, 5, 7), shape)
    yield layout(f"at.set {name}", lambda x, v: aj.asarray(x).at[key].set(v), assigned, *shapes)
    yield Row(
        f"at.add {name}",
        lambda x, v: aj.asarray(x).at[key].add(v),
        added,
        shapes,
        COMMON,
        epsilons=2,
        scale=9,
    )


def with_block(x, block):
    x = x.copy()
    x[1:3, :, 4:7] = block
    return x


def sorting(name, function, reference, **fields):
    return Row(name, function, reference, ((3, 21),), SOME, special=True, **fields)


SUMMED = {"epsilons": 4, "scale": 40}
RUNNING = {"result": widened, **SUMMED}
MULTIPLIED = {"result": widened, "epsilons": 8, "low": 0.5, "high": 1.5}

ARRAY_ROWS = [
    exact("positive", np.positive),
    exact("trunc", lambda x: x if x.dtype.kind in "iu" else np.trunc(x)),
    exact("signbit", np.signbit, result=boolean),
    exact("bitwise_invert", np.invert, BITS),
    binary("bitwise_and", np.bitwise_and, BITS),
    binary("bitwise_or", np.bitwise_or, BITS),
    binary("bitwise_xor", np.bitwise_xor, BITS),
    binary("bitwise_left_shift", np.left_shift, INTEGERS),
    binary("bitwise_right_shift", np.right_shift, INTEGERS),
    binary("logical_xor", np.logical_xor, ALL, result=boolean),
    Row(
        "bitcast",
        lambda x: aj.bitcast(x, aj.int32),
        lambda x: x.astype(np.float32).view(np.int32),
        dtypes=(aj.float32,),
        result=lambda _: aj.int32,
    ),
    real("tan", np.tan, low=-1.3, high=1.3),
    real("asin", np.arcsin, low=-0.9, high=0.9),
    real("acos", np.arccos, low=-0.9, high=0.9),
    real("atan", np.arctan),
    real("sinh", np.sinh),
    real("cosh", np.cosh),
    real("asinh", np.arcsinh),
    real("acosh", np.arccosh, low=1.1),
    real("atanh", np.arctanh, low=-0.9, high=0.9),
    real("log2", np.log2, low=0.1),
    real("log10", np.log10, low=0.1),
    real_pair("atan2", np.arctan2),
    real_pair("hypot", np.hypot),
    real_pair("logaddexp", np.logaddexp, scale=1),
    real_pair("copysign", np.copysign, epsilons=0),
    Row("nextafter", aj.nextafter, np.nextafter, ((5, 37), (37,)), epsilons=1, scale=0.01),
    Row("clip", aj.clip, np.clip, ((5, 37), (37,), (5, 1)), NUMBERS, special=True),
    *statistic("prod", **MULTIPLIED),
    *statistic("any", result=boolean, special=True),
    *statistic("all", result=boolean, special=True),
    *statistic("count_nonzero", result=index, special=True),
    *statistic("argmax", result=index, special=True),
    *statistic("argmin", result=index, special=True),
    *statistic("var", result=floating, epsilons=8),
    alike("std", fields={"result": floating, "epsilons": 8}, axis=(0, 2), correction=1),
    alike("diff", dtypes=SOME, fields=SUMMED, axis=1, n=2),
    alike("cumulative_sum", shapes=CUBE, dtypes=SOME, fields=RUNNING, axis=-1),
    alike("cumulative_sum", shapes=((5, 16),), fields=RUNNING, axis=0, include_initial=True),
    alike("cumulative_prod", shapes=CUBE, dtypes=SOME, fields=MULTIPLIED, axis=-1),
    alike("cumulative_prod", fields=MULTIPLIED, axis=0, include_initial=True),
    layout("empty", lambda x: aj.empty(3, x.dtype), lambda x: np.zeros(3)),
    layout("empty_like", aj.empty_like, np.zeros_like),
    layout("eye", lambda x: aj.eye(3, 5, k=1, dtype=x.dtype), lambda x: np.eye(3, 5, 1)),
    alike("linspace", 7, shapes=((3,), (2, 1)), dtypes=FLOATS, fields=SUMMED),
    layout(
        "meshgrid",
        lambda *vectors: aj.stack(aj.meshgrid(*vectors)),
        lambda *vectors: np.stack(np.meshgrid(*vectors)),
        (3,),
        (5,),
        (2,),
    ),
    layout(
        "broadcast_arrays",
        lambda *both: aj.stack(aj.broadcast_arrays(*both)),
        lambda *both: np.stack(np.broadcast_arrays(*both)),
        (3, 1),
        (7,),
    ),
    layout("unstack", lambda x: aj.unstack(x, axis=1)[3], lambda x: x[:, 3]),
    alike("tril", dtypes=SOME, k=1),
    alike("triu", k=-2),
    alike("moveaxis", (0, -1), (1, 0)),
    alike("roll", (4, -9), axis=(0, 2)),
    alike("tile", (2, 1, 3), shapes=((3, 5),)),
    alike("repeat", 3, axis=1),
    alike("repeat", COUNTS, axis=1),
    alike("tensordot", shapes=((3, 5, 7), (7, 2, 3)), fields=SUMMED, axes=((2, 0), (0, -1))),
    alike("vecdot", shapes=((3, 7, 5), (7, 1)), fields=SUMMED, axis=-2),
    contraction("bqhd,bkhd->bhqk", (2, 5, 3, 7), (2, 4, 3, 7)),
    contraction("i...i,j,...k", (3, 2, 3), (4,), (5, 1, 2)),
    *map(indexing, [np.s_[PICKS, :, [6, 0, -2]], np.s_[None, ..., [1, 4, 1], PICKS], CHOSEN]),
    *updating("slices", np.s_[1, ::-2, None, 2:6], (3, 1, 1)),
    *updating("arrays", np.s_[PICKS, 1:4, [6, 0, 6]], (2, 3, 3)),
    alike("take_along_axis", np.stack([PICKS] * 3), shapes=((3, 4, 1),), axis=1),
    layout(
        "dynamic_slice",
        lambda x: aj.dynamic_slice(x, (1, 3, 9), (2, 5, 3)),
        lambda x: x[1:3, :, 4:7],
    ),
    layout(
        "dynamic_update_slice",
        lambda x, block: aj.dynamic_update_slice(x, block, (-2, 3, 9)),
        with_block,
        (3, 5, 7),
        (2, 5, 3),
    ),
    sorting("sort", aj.sort, np.sort),
    sorting(
        "argsort",
        lambda x: aj.argsort(x, axis=0),
        lambda x: np.argsort(x, 0, stable=True),
        result=index,
    ),
    sorting("top_k", lambda x: aj.top_k(x, 4).values, lambda x: np.sort(x)[:, :-5:-1]),
    sorting(
        "searchsorted",
        lambda x: aj.searchsorted(aj.sort(x[0]), x, side="right"),
        lambda x: np.searchsorted(np.sort(x[0]), x, side="right"),
        result=index,
    ),
    sorting(
        "nonzero",
        lambda x: aj.stack(aj.nonzero(x, size=9)),
        lambda x: np.stack(np.nonzero(x))[:, :9],
        result=index,
    ),
    Row(
        "unique_values",
        lambda x: aj.unique_values(x, size=4),
        lambda x: np.unique(x)[:4],
        ((9,),),
        COMMON,
    ),
    *(
        Row(
            name,
            lambda x, name=name: getattr(aj, name)(x, size=2)[1],
            lambda x, name=name, cut=cut: getattr(np, name)(x)[1][:cut],
            ((13,),),
            (aj.int32,),
            index,
            low=0,
        )
        for name, cut in [("unique_all", 2), ("unique_counts", 2), ("unique_inverse", None)]
    ),
]
