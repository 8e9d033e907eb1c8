"""What the op table cannot show: whole ranges, long rows, every kind of key, and refusals."""

import ml_dtypes
import numpy as np
import pytest

import adjoin as aj
from op_table import ALL, FLOATS, SIGNED, UNSIGNED

equal = np.testing.assert_array_equal

UNARY = ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "log2", "log10"]
EDGES = [0, 1, 1 - 1e-7, 1 + 1e-7, 80, 89.4, 89.5, 710.4, 710.5, 1e18, 1e-45, np.inf, np.nan]


def whole_range(rng, dtype):
    """Floats of every exponent and sign, and many of ordinary size."""
    count = 20_000
    anything = np.frombuffer(rng.bytes(count * dtype.size_bytes), dtype)
    ordinary = rng.standard_normal(count) * rng.choice([0.5, 3, 50], count)
    with np.errstate(invalid="ignore"):
        return np.concatenate([anything, ordinary, EDGES, np.negative(EDGES)]).astype(dtype)


@pytest.mark.parametrize("dtype", [aj.float32, aj.float64])
@pytest.mark.parametrize("name", [*UNARY, "atan2", "hypot"])
def test_functions_are_accurate_over_the_whole_range(name, dtype, device, keeps_subnormals, rng):
    x = whole_range(rng, dtype)
    least = 0 if keeps_subnormals else np.finfo(dtype).tiny
    x = x[~((x != 0) & (np.abs(x) < least))]
    operands = [x]
    if name not in UNARY:
        operands = [np.tile(x, 3), np.concatenate([x, rng.permutation(x), np.roll(x, 1)])]
    actual = np.asarray(aj.jit(getattr(aj, name), device=device)(*operands))
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(*(operand.astype(np.longdouble) for operand in operands))
        rounded = exact.astype(dtype)
        ordinary = np.isfinite(rounded) & (exact != 0)
        actual = np.where((actual == 0) & (np.abs(rounded) < least), rounded, actual)
        ulps = np.abs(actual - exact)[ordinary] / np.spacing(np.abs(rounded[ordinary]))
    assert ulps.max() <= 4
    equal(actual[~ordinary], rounded[~ordinary])
    equal(np.signbit(actual[exact == 0]), np.signbit(rounded[exact == 0]))


@pytest.mark.parametrize("dtype", [aj.float32, aj.float64])
def test_logarithms_of_powers_are_exact(dtype, device, keeps_subnormals):
    twos, tens = np.arange(-149 if keeps_subnormals else -126, 128), np.arange(11)
    equal(aj.log2(aj.asarray(2.0**twos, dtype, device=device)), twos)
    equal(aj.log10(aj.asarray(10.0**tens, dtype, device=device)), tens)


@pytest.mark.parametrize("dtype", [aj.float16, aj.float32, aj.float64])
def test_nextafter_takes_one_step(dtype, device, keeps_subnormals):
    limits = np.finfo(dtype)
    least = [0, limits.smallest_subnormal] if keeps_subnormals else [2 * limits.tiny]
    x = np.array([*least, 1, 0.3, limits.max, np.inf, np.nan], dtype)
    x, toward = np.meshgrid(np.concatenate([x, -x]), np.concatenate([x, -x]))
    with np.errstate(over="ignore"):
        equal(aj.jit(aj.nextafter, device=device)(x, toward), np.nextafter(x, toward))


def test_operators_on_bits(device, rng):
    def formula(x, count):
        return ~(x << count) ^ (x >> count) & 0x35 | (1 << count) ^ (x >> 3)

    cases = [
        (rng.integers(-999, 999, 80).astype(dtype), np.arange(-5, 75).astype(dtype))
        for dtype in SIGNED + UNSIGNED
    ]
    results = aj.jit(lambda cases: [formula(*case) for case in cases], device=device)(cases)
    for case, result in zip(cases, results, strict=True):
        equal(np.asarray(result), formula(*case), strict=True)


def test_derivatives_at_awkward_points():
    x = np.array([2.0, 0, 3])
    equal(aj.grad(aj.prod)(x), [0, 6, 0])
    equal(aj.grad(lambda x: aj.sum(aj.cumulative_prod(x)))(x), [1, 8, 0])
    equal(aj.grad(aj.hypot, (0, 1))(0.0, 0.0), [0, 0])
    equal(aj.grad(aj.logaddexp, (0, 1))(-np.inf, 2.0), [0, 1])
    assert float(aj.grad(aj.grad(aj.logaddexp))(1e9, 1e9)) == pytest.approx(0.25)


def test_argmax_finds_nan_at_every_position(device):
    rows = [np.where(np.eye(n), np.nan, np.arange(n)).astype(np.float32) for n in range(1, 41)]
    found = aj.jit(lambda rows: [aj.argmax(x, axis=1) for x in rows], device=device)(rows)
    for positions in found:
        equal(positions, np.arange(len(positions)))


@pytest.mark.parametrize(("shape", "axis"), [((300_001,), 0), ((1025, 8), 0), ((3, 2049), 1)])
def test_long_running_sums(shape, axis, device, rng):
    x = rng.integers(-99, 99, shape)
    equal(aj.cumulative_sum(aj.asarray(x, device=device), axis), np.cumsum(x, axis))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(aj.float32, (20_001,)), (aj.float64, (2, 8193)), *((dtype, (2, 7)) for dtype in ALL)],
)
def test_sorting_is_stable_in_both_directions(dtype, shape, device, rng):
    x = np.round(rng.standard_normal(shape) * 3)
    if dtype in FLOATS:
        x[rng.random(shape) < 0.2] = -np.nan
    x = x.astype(np.int64).astype(dtype) if dtype not in FLOATS else x.astype(dtype)
    both = aj.jit(lambda x: (aj.argsort(x), aj.argsort(x, descending=True)), device=device)
    ascending, descending = both(x)
    x = x.astype(np.float64) if dtype in FLOATS else x
    equal(ascending, np.argsort(x, stable=True))
    equal(descending, shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)[..., ::-1])


def test_shapes_that_depend_on_elements(device, rng):
    x = rng.choice([0, 2, -1, 7.5, np.nan], (4, 9))
    array = aj.asarray(x, device=device)
    for actual, expected in zip(aj.unique_all(array), np.unique_all(x), strict=True):
        equal(np.asarray(actual), expected, strict=True)
    equal(aj.nonzero(array), np.nonzero(x))
    equal(array[array > 0], x[x > 0])
    equal(aj.nonzero(aj.asarray([0, 3, 0]), size=3), [[1, 0, 0]])
    equal(aj.unique_counts([5, 2, 5], size=3), [[2, 5, 2], [1, 2, 0]])
    equal(aj.repeat([4, 5], [2, 1], total_repeat_length=5), [4, 4, 5, 5, 5])
    for function in (aj.nonzero, aj.unique_values, lambda x: x[x > 0], lambda x: aj.repeat(x, x)):
        with pytest.raises(aj.TracerError, match="shape"):
            aj.jit(function)(np.arange(3))


@pytest.mark.parametrize(
    "name", ["sort", "argsort", "prod", "any", "all", "cumulative_sum", "cumulative_prod", "tril"]
)
def test_empty_arrays(name):
    x = np.zeros((3, 0), np.float32)
    options = {} if name == "tril" else {"axis": 1}
    expected = getattr(np, name)(x, **options)
    equal(np.asarray(getattr(aj, name)(x, **options)), expected, strict=True)


def random_key(rng, shape):
    def item(extent):
        choices = [
            int(rng.integers(-extent, extent)),
            slice(*rng.integers(-extent, extent, 2).tolist(), int(rng.choice([-2, -1, 1, 3]))),
            slice(None),
            rng.integers(-extent, extent, (2, 1)),
            rng.integers(-extent, extent, 2).astype(np.int8),
            rng.permutation(extent) < 2,
        ]
        return choices[rng.integers(len(choices))]

    key = [item(extent) for extent in shape]
    if rng.random() < 0.5:
        first = rng.integers(len(key))
        key[first : first + rng.integers(3)] = [...]
    for extra in (None, None, True):
        if rng.random() < 0.3:
            key.insert(rng.integers(len(key) + 1), extra)
    return tuple(key)


def test_random_keys_read_and_write_as_in_numpy(device, rng):
    x = rng.integers(100, size=(3, 4, 5, 3))

    for _ in range(40):
        key = random_key(rng, x.shape)
        values = rng.integers(100, size=x[key].shape)
        assigned, added = x.copy(), x.copy()
        assigned[key] = values
        np.add.at(added, key, values)
        results = aj.jit(
            lambda x, v, key=key: (x[key], x.at[key].set(v), x.at[key].add(v)), device=device
        )(x, values)
        for actual, expected in zip(results, (x[key], assigned, added), strict=True):
            equal(np.asarray(actual), expected, err_msg=str(key), strict=True)


def test_each_index_is_checked_against_its_own_axis(device):
    x = aj.reshape(aj.arange(6, device=device), (2, 3))
    at = x.at[[0, 1, 0], [3, -1, -4]]
    for action in (at.get, lambda: at.set(9), lambda: at.add(9)):
        with pytest.raises(aj.IndexError, match="extent 3"):
            action()
    equal(at.get(mode="clamp"), [2, 5, 0])
    equal(at.get(mode="fill"), [0, 5, 0])
    equal(at.set([7, 8, 9], mode="clamp"), [[9, 1, 7], [3, 4, 8]])
    equal(at.set([7, 8, 9], mode="fill"), [[0, 1, 2], [3, 4, 8]])
    equal(at.add([7, 8, 9], mode="fill"), [[0, 1, 2], [3, 4, 13]])
    equal(x.at[5].set(9, mode="fill"), x)
    equal(aj.jit(lambda x, i: x.at[i, i].set(x[0, i]))(x, -1), [[0, 1, 2], [3, 4, 2]])


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("bA", [(2, 3)]),
        (",i -> i", [(), (3,)]),
        ("ij,ij->j", [(1, 3), (4, 3)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("ab,bc,bd,de->ace", [(2, 3), (3, 4), (3, 5), (5, 2)]),
        ("...ij,...jk->k...i", [(2, 1, 3, 4), (5, 4, 2)]),
    ],
)
def test_einsum(subscripts, shapes, rng):
    operands = [rng.integers(-9, 9, shape) for shape in shapes]
    expected = np.einsum(subscripts, *operands)
    equal(np.asarray(aj.einsum(subscripts, *operands)), expected, strict=True)


def test_einsum_keeps_its_partial_products_small():
    matrix, vector = np.ones((50, 50)), np.ones(50)
    graph = aj.trace(lambda *x: aj.einsum("ij,jk,kl,l", *x), matrix, matrix, matrix, vector)
    assert [node.results[0].size for node in graph.nodes() if node.op == "dot"] == [50] * 3


def test_dtype_functions():
    for dtype in FLOATS:
        ours, theirs = aj.finfo(dtype), ml_dtypes.finfo(dtype.dtype)
        assert ours[:-1] == tuple(float(getattr(theirs, name)) for name in ours._fields[:-1])
    for dtype in SIGNED + UNSIGNED:
        ours, theirs = aj.iinfo(aj.zeros(1, dtype)), np.iinfo(dtype)
        assert ours == (theirs.bits, theirs.max, theirs.min, dtype)
    for dtype in set(ALL) - {aj.bfloat16}:
        for kind in ("bool", "signed integer", "integral", "real floating", "numeric"):
            assert aj.isdtype(dtype, kind) == np.isdtype(dtype.dtype, kind)
    assert aj.result_type(aj.uint8, np.zeros(1, np.int8), 1) is aj.int16
    assert aj.result_type(aj.uint64, aj.int8, aj.float32, 0.5) is aj.float32
    assert aj.result_type(aj.int32, 0.5) is aj.float64
    assert aj.can_cast(aj.uint8, aj.int16)
    assert not aj.can_cast(aj.int8, aj.uint64)
    assert aj.zeros(1).__array_namespace__() is aj
    info = aj.__array_namespace_info__()
    assert info.default_device() in info.devices()
    assert tuple(info.dtypes(kind="unsigned integer").values()) == UNSIGNED


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda x: x << 1, aj.DTypeError),
        (lambda x: ~x, aj.DTypeError),
        (lambda x: aj.bitcast(x, aj.int16), aj.DTypeError),
        (lambda x: aj.argmax(x[:0], axis=0), aj.ShapeError),
        (lambda x: aj.cumulative_sum(x), aj.ShapeError),
        (lambda x: aj.top_k(x, 4), aj.ShapeError),
        (lambda x: aj.searchsorted(x, 1), aj.ShapeError),
        (lambda x: aj.repeat(x, [1, -1], axis=0), aj.ShapeError),
        (lambda x: aj.repeat(x, [1, 2], axis=1), aj.ShapeError),
        (lambda x: aj.tile(x, -1), aj.ShapeError),
        (lambda x: aj.moveaxis(x, (0, 1), (1, 1)), aj.ShapeError),
        (lambda x: aj.tensordot(x, x, axes=1), aj.ShapeError),
        (lambda x: aj.vecdot(x, x[:, :1]), aj.ShapeError),
        (lambda x: aj.take_along_axis(x, [0]), aj.ShapeError),
        (lambda x: aj.dynamic_slice(x, (0, 0), (3, 1)), aj.ShapeError),
        (lambda x: x.at[0].set([1, 2]), aj.ShapeError),
        (lambda x: x[[0, 1], [0, 1, 2]], aj.ShapeError),
        (lambda x: x[[True]], aj.IndexError),
        (lambda x: x.at[0].get(mode="wrap"), aj.ArgumentError),
        (lambda x: aj.finfo(aj.int8), aj.DTypeError),
        *(
            (lambda x, text=text: aj.einsum(text, x), aj.ShapeError)
            for text in ("i", "ii", "ijk", "ij,j", "ij->k", "ij->ii", "i.", "...i...", "ié")
        ),
    ],
)
def test_refusals(action, error):
    with pytest.raises(error):
        action(aj.ones((2, 3)))
