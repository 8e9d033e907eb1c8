"""The collectives, for any number of ranks: one here, and more when test_distributed.py launches
this file. Every rank draws the data of all, so each can work out with NumPy what it should get."""

import os
import re

import ml_dtypes
import numpy as np
import pytest

import adjoin as aj
from adjoin import distributed as dist

RANK, SIZE = dist.rank(), dist.size()
LAST = SIZE - 1
several_ranks = pytest.mark.skipif(SIZE == 1, reason="needs several ranks")

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
DTYPES = [np.bool_, *INTEGERS, *FLOATS, np.complex64, np.complex128]


def draw(rng, shape, dtype=np.float64):
    """An array for each rank."""
    shape = (SIZE, *shape)
    if dtype is np.bool_:
        return rng.random(shape) < 0.5
    if dtype in INTEGERS:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    imaginary = 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else 0
    return (rng.normal(size=shape) + imaginary).astype(dtype)


def steps_of(jitted, *arguments):
    """The steps that communicate, in order."""
    names = "all_reduce|all_gather|all_to_all|broadcast_from_rank"
    return re.findall(rf"\b({names}) -> .*\[", jitted.explain(*arguments))


def assert_identical(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


@pytest.mark.software_cases(1)
@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_every_dtype(dtype, device, rng):
    all_x = draw(rng, (5, 7), dtype)
    is_complex = np.dtype(dtype).kind == "c"
    wide = all_x.astype(np.complex128 if is_complex else np.float64)
    exact = {} if is_complex else {"max": all_x.max(0), "min": all_x.min(0)}
    rounded = {"mean": wide.mean(0)}
    if dtype in INTEGERS:
        exact["sum"] = all_x.sum(0, dtype)
    elif dtype is not np.bool_:
        rounded["sum"] = wide.sum(0)

    def collectives(x):
        reduced = {op: dist.all_reduce(x, op) for op in [*exact, *rounded]}
        return (
            reduced,
            dist.all_gather(reduced["mean"]),
            dist.all_gather(x),
            dist.broadcast(x, LAST),
        )

    reduced, means, gathered, last = aj.jit(collectives, device=device)(all_x[RANK])
    assert_identical(gathered, all_x)
    assert_identical(last, all_x[LAST])
    assert_identical(means, np.stack([np.asarray(reduced["mean"])] * SIZE))
    for op, expected in exact.items():
        assert_identical(reduced[op], expected)
    for op, expected in rounded.items():
        result = np.asarray(reduced[op])
        assert result.dtype == dtype or dtype in (np.bool_, *INTEGERS)
        bound = SIZE * float(ml_dtypes.finfo(result.dtype).eps) * np.abs(wide).max()
        np.testing.assert_allclose(result.astype(wide.dtype), expected, rtol=0, atol=bound)


def test_halves_are_added_in_f32(device):
    large = aj.device_put(np.full(3, 60000, np.float16), device)
    assert_identical(dist.all_reduce(large, "mean"), np.full(3, 60000, np.float16))
    terms = np.array([2048] + [1] * LAST, np.float16)
    total = dist.all_reduce(aj.device_put(terms[RANK], device))
    assert_identical(total, np.float16(2048 + LAST))


def test_nan_and_infinity_reach_every_rank(device):
    all_x = np.ones((SIZE, SIZE + 1), np.float32)
    all_x[range(SIZE), range(SIZE)] = np.nan
    all_x[LAST, SIZE] = np.inf
    x = aj.device_put(all_x[RANK], device)
    for op in ("sum", "max", "min"):
        assert_identical(dist.all_reduce(x, op), getattr(np, op)(all_x, axis=0))


@pytest.mark.software_cases(1)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,)], ids=str)
def test_scalars_and_empty_arrays(shape, device, rng):
    all_x = draw(rng, shape, np.float32)

    def collectives(x):
        return dist.all_reduce(x), dist.all_reduce(x, "min"), dist.all_gather(x), dist.broadcast(x)

    total, least, gathered, first = aj.jit(collectives, device=device)(all_x[RANK])
    np.testing.assert_allclose(total, all_x.sum(0), atol=1e-6, strict=True)
    assert_identical(least, all_x.min(0))
    assert_identical(gathered, all_x)
    assert_identical(first, all_x[0])


def test_arrays_that_travel_in_pieces(device, rng):
    all_x = rng.integers(-1000, 1000, (SIZE, 2_200_003)).astype(np.float32)

    def collectives(x):
        parts = aj.stack([x + rank for rank in range(SIZE)])
        moved = dist.all_gather(x), dist.broadcast(x, LAST)
        return dist.all_reduce(x), dist.reduce_scatter(parts, "max"), *moved

    total, greatest, gathered, last = aj.jit(collectives, device=device)(all_x[RANK])
    assert np.array_equal(total, all_x.sum(0))
    assert np.array_equal(greatest, all_x.max(0) + RANK)
    assert np.array_equal(gathered, all_x)
    assert np.array_equal(last, all_x[LAST])


@pytest.mark.skipif("ADJOIN_TEST_EVERYTHING" not in os.environ, reason="needs 7 GB for each rank")
def test_more_elements_than_an_int_counts(device):
    if device not in ("cpu", "cuda"):
        pytest.skip("the device has no buffers so large")
    count = 2**31 + 5
    x = np.zeros(count, np.uint8)
    places = [0, 2**30 + 1, 2**31 - 1, 2**31, count - 1]
    x[places] = RANK + 1
    for collective, expected in [
        (dist.all_reduce, [SIZE * (SIZE + 1) // 2]),
        (lambda x: dist.broadcast(x, LAST), [SIZE]),
        (dist.all_gather, range(1, SIZE + 1)),
    ]:
        rows = np.asarray(aj.jit(collective, device=device)(x)).reshape(-1, count)
        assert rows[:, places].tolist() == [[value] * len(places) for value in expected]
        assert np.count_nonzero(rows) == len(expected) * len(places)
        del rows


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_parts_along_any_axis(axis, rng):
    all_x = draw(rng, (2 * SIZE, SIZE, 3 * SIZE))
    x = all_x[RANK]
    assert_identical(dist.all_gather(x, axis=axis), np.stack(all_x, axis))
    assert_identical(dist.all_gather(x, axis=axis, tiled=True), np.concatenate(all_x, axis))
    own = np.split(all_x.sum(0), SIZE, axis)[RANK]
    np.testing.assert_allclose(dist.reduce_scatter(x, axis=axis, tiled=True), own, strict=True)
    assert_identical(dist.reduce_scatter(x, "min", axis=1), all_x.min(0)[:, RANK])


def test_python_numbers_stay_weak():
    total = dist.all_reduce(RANK + 1.0)
    assert float(total) == SIZE * (SIZE + 1) / 2
    assert (total * aj.ones(2, dtype=aj.float16)).dtype == aj.float16


# Derivatives. Each row is a function of one rank's vector, and NumPy's form of it for all ranks.


def to_all(x):
    return np.stack([x] * SIZE)


def looped(x):
    def body(carry, weight):
        carry = aj.sin(dist.all_reduce(carry * x, "mean") + weight * carry)
        return carry, dist.broadcast(carry, LAST)

    last, stacked = aj.scan(body, x, aj.asarray([0.5, -1.0], dtype=x.dtype))
    return last + aj.sum(stacked, axis=0)


def looped_for_all(x):
    carry, total = x, 0
    for weight in (0.5, -1.0):
        carry = np.sin((carry * x).mean(0) + weight * carry)
        total = total + carry[LAST]
    return carry + total


def layer(x):
    return aj.tanh(dist.all_reduce(aj.sin(x))) * x


def layer_for_all(x):
    return np.tanh(np.sin(x).sum(0)) * x


def checkpointed_loop(x):
    body = aj.checkpoint(lambda carry: layer(aj.checkpoint(layer)(carry)))
    return aj.scan(lambda carry, _: (body(carry), None), x, None, length=2)[0]


def reduction(op):
    return lambda x: dist.all_reduce(x, op), lambda x: to_all(getattr(np, op)(x, axis=0))


FUNCTIONS = {
    **{op: reduction(op) for op in ("sum", "mean", "max", "min")},
    "all_gather": (dist.all_gather, to_all),
    "broadcast": (lambda x: dist.broadcast(x, LAST), lambda x: to_all(x[LAST])),
    "reduce_scatter": (
        lambda x: dist.reduce_scatter(x, tiled=True),
        lambda x: x.sum(0).reshape(SIZE, -1),
    ),
    "complex": (
        lambda x: aj.imag(dist.all_reduce(aj.exp(1j * x)) * dist.broadcast(x + 2j)),
        lambda x: to_all((np.exp(1j * x).sum(0) * (x[0] + 2j)).imag),
    ),
    "buckets": (
        lambda x: aj.concat(dist.all_reduce([x[:1], x[1:] ** 2, x], bucket_bytes=16 * SIZE)),
        lambda x: to_all(np.concatenate([x[:, :1], x[:, 1:] ** 2, x], axis=1).sum(0)),
    ),
    "scan": (looped, looped_for_all),
    "cond": (lambda x: aj.cond(x[0] < 99, layer, aj.cos, x), layer_for_all),
    "checkpoint": (aj.checkpoint(layer), layer_for_all),
    "checkpointed_loop": (
        checkpointed_loop,
        lambda x: layer_for_all(layer_for_all(layer_for_all(layer_for_all(x)))),
    ),
}


def slope(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_match_finite_differences(name, device, rng):
    function, for_all = FUNCTIONS[name]
    all_x, all_v = draw(rng, (2 * SIZE,)), draw(rng, (2 * SIZE,))
    weights = draw(rng, for_all(all_x).shape[1:])

    def loss(x):
        return aj.sum(aj.sin(function(x)) * weights[RANK])

    def derivatives(x, v):
        value, tangent = aj.jvp(function, (x,), (v,))
        pulled = aj.vjp(loss, x)[1](1.0)[0]
        twice_reversed = aj.grad(lambda x: aj.sum(aj.grad(loss)(x) * v))(x)
        return value, tangent, aj.grad(loss)(x), pulled, aj.hvp(loss, x, v), twice_reversed

    jitted = aj.jit(derivatives, device=device)
    value, tangent, gradient, pulled, product, twice_reversed = jitted(all_x[RANK], all_v[RANK])

    def total_loss(x):
        return np.sum(np.sin(for_all(x)) * weights)

    def close(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)

    close(value, for_all(all_x)[RANK])
    close(tangent, slope(for_all, all_x, all_v)[RANK])
    own_axes = np.eye(all_x.size).reshape(SIZE, -1, *all_x.shape)[RANK]
    close(gradient, [slope(total_loss, all_x, axis) for axis in own_axes])
    close(pulled, gradient)
    # All ranks move at once, so this is a slope in the space of all their arguments.
    second = slope(lambda x: np.asarray(jitted(x, all_v[RANK])[2]), all_x[RANK], all_v[RANK])
    close(product, second)
    close(twice_reversed, second)


def test_the_third_derivative(rng):
    all_x, all_v = draw(rng, (3,)), draw(rng, (3,))

    def loss(x):
        return aj.sum(layer(dist.broadcast(x) * dist.all_reduce(x, "max") + x))

    def second(x):
        return aj.sum(aj.hvp(loss, x, all_v[RANK]) * all_v[RANK])

    third = aj.sum(aj.grad(second)(all_x[RANK]) * all_v[RANK])
    jitted = aj.jit(second)
    expected = slope(lambda x: float(jitted(x)), all_x[RANK], all_v[RANK])
    np.testing.assert_allclose(*dist.all_reduce([third, expected]), rtol=1e-6)


def test_ranks_that_tie_share_the_gradient():
    gradient = aj.grad(lambda x: dist.all_reduce(x, "max") * (RANK == 0))(np.float32(2))
    assert float(gradient) == pytest.approx(1 / SIZE)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "checkpointed_loop"])
def test_batches(name, rng):
    function, for_all = FUNCTIONS[name]
    all_x = draw(rng, (2 * SIZE, 4))
    expected = [for_all(all_x[..., member])[RANK] for member in range(4)]
    np.testing.assert_allclose(aj.vmap(function, in_axes=1)(all_x[RANK]), expected, rtol=1e-12)


def test_a_while_loop_ends_when_all_ranks_agree(device):
    def count(x):
        return aj.while_loop(lambda x: dist.all_reduce(x, "min") < 5, lambda x: x + 1, x)

    assert int(aj.jit(count, device=device)(np.int32(RANK))) == 5 + RANK


# Effects


def test_none_is_merged_dropped_folded_or_hoisted(device):
    weight = aj.ones(3)

    def function(x):
        dist.all_gather(x)
        dist.broadcast(aj.zeros(0))
        dist.barrier()
        twice = dist.all_reduce(x) + dist.all_reduce(x)
        return twice + dist.broadcast(weight) + dist.all_reduce(aj.ones(3))

    jitted = aj.jit(function, device=device)
    x = np.ones(3, np.float32)
    assert steps_of(jitted, x) == [
        *("all_gather", "broadcast_from_rank"),
        *("all_reduce", "all_reduce", "all_reduce", "broadcast_from_rank", "all_reduce"),
    ]
    assert_identical(jitted(x), np.full(3, 3 * SIZE + 1, np.float32))


@several_ranks
def test_the_order_does_not_depend_on_how_a_rank_uses_the_results(device):
    def function(x):
        results = [dist.all_reduce(aj.exp(x[:length])) for length in (1, 2, 3)]
        return results[::-1] if RANK == 0 else results[1]

    result = aj.jit(function, device=device)(np.zeros(3, np.float32))
    assert_identical(result[1] if RANK == 0 else result, np.full(2, SIZE, np.float32))


@several_ranks
def test_a_loop_runs_an_invariant_collective_at_every_step(device):
    x = aj.device_put(np.float32(1), device)
    if RANK == 0:
        aj.jit(lambda x: aj.fori_loop(0, 3, lambda _, y: (dist.all_reduce(x), y)[1], x))(x)
    else:
        assert [float(dist.all_reduce(x)) for _ in range(3)] == [SIZE] * 3
    dist.barrier()


def test_reverse_mode_communicates_no_more_than_it_must():
    def count(function):
        x = np.ones(3)
        by_grad = aj.jit(aj.grad(lambda x: aj.sum(function(x))))
        by_vjp = aj.jit(lambda x: aj.vjp(function, x)[1](x))
        return len(steps_of(by_grad, x)), len(steps_of(by_vjp, x))

    def loop(body):
        return lambda x: aj.scan(lambda carry, _: (body(carry), None), x, None, length=3)[0]

    assert count(layer) == count(loop(layer)) == (2, 2)
    assert count(aj.checkpoint(layer)) == count(loop(aj.checkpoint(layer))) == (3, 3)


@pytest.mark.software_cases
def test_explain_says_where_a_collective_runs(device):
    text = aj.jit(dist.all_reduce, device=device).explain(np.ones(3, np.float32))
    stays = device == "cpu" or (device == "cuda" and os.environ.get("ADJOIN_NCCL") != "0")
    assert (f"host, for lack of a kernel on {device}" in text) is not stays


# Buckets


@pytest.mark.parametrize(("bucket_bytes", "count"), [(2**20, 2), (1200, 5), (800, 7), (0, 12)])
def test_gradients_travel_in_buckets(bucket_bytes, count, device, rng):
    """Nine leaves of 400 bytes, one of 4,000, and two of another dtype."""
    tree = {
        "layers": [draw(rng, (4, 25), np.float32) for _ in range(9)],
        "table": draw(rng, (1000,), np.float32),
        "wide": (draw(rng, ()), draw(rng, (3,))),
    }
    own = {
        "layers": [leaf[RANK] for leaf in tree["layers"]],
        "table": tree["table"][RANK],
        "wide": tuple(leaf[RANK] for leaf in tree["wide"]),
    }
    jitted = aj.jit(lambda x: dist.all_reduce(x, "mean", bucket_bytes=bucket_bytes), device=device)
    assert steps_of(jitted, own) == ["all_reduce"] * count
    result = jitted(own)
    for key, expected in tree.items():
        pairs = (
            [(result[key], expected)] if key == "table" else zip(result[key], expected, strict=True)
        )
        for mean, leaf in pairs:
            np.testing.assert_allclose(mean, leaf.mean(0), atol=1e-6, strict=True)


def test_the_size_of_buckets_changes_no_bit_on_the_host(rng):
    all_leaves = [draw(rng, (length,), np.float32) for length in (3, 0, 500_001, 50, 70_000)]
    leaves = [leaf[RANK] for leaf in all_leaves]
    apart = dist.all_reduce(leaves, bucket_bytes=0)
    for together, alone, leaf in zip(dist.all_reduce(leaves), apart, all_leaves, strict=True):
        np.testing.assert_allclose(together, leaf.sum(0), atol=1e-5)
        assert_identical(together, alone)


def test_a_bucket_whose_leaves_are_transformed_unequally(rng):
    all_x, all_y = draw(rng, (4, 3)), draw(rng, (3,))

    def loss(x):
        total_x, total_y, _ = dist.all_reduce([x, all_y[RANK], x * x])
        return aj.sum(total_x * total_y)

    gradients = aj.vmap(aj.grad(loss))(all_x[RANK])
    np.testing.assert_allclose(gradients, np.tile(SIZE * all_y.sum(0), (4, 1)))
    np.testing.assert_allclose(aj.vmap(loss)(all_x[RANK]), all_x.sum(0) @ all_y.sum(0))


def test_a_bucket_of_integers(device):
    leaves = [np.arange(length, dtype=np.int16) * (RANK + 1) for length in (5, 0, 2)]
    results = aj.jit(lambda x: dist.all_reduce(x, "max"), device=device)(leaves)
    for result in results:
        assert_identical(result, np.arange(result.size, dtype=np.int16) * SIZE)
    assert [result.size for result in results] == [5, 0, 2]


def test_dicts_may_be_in_any_order():
    keys = "abc"[:: 1 if RANK == 0 else -1]
    result = dist.all_reduce({key: np.float32(ord(key)) for key in keys})
    assert {key: float(value) for key, value in result.items()} == {k: SIZE * ord(k) for k in keys}
    assert dist.all_reduce({}) == {}


# Mistakes


def sparse():
    return aj.sparse.CSR(np.ones(2), np.arange(2), np.arange(3), (2, 2))


@several_ranks
@pytest.mark.parametrize(
    "collective", [dist.all_reduce, dist.all_gather, dist.reduce_scatter, dist.broadcast]
)
def test_dicts_with_other_keys_are_an_error_on_every_rank(collective):
    keys = ("accuracy", "loss") if RANK == 0 else ("loss", "tokens")
    with pytest.raises(aj.ArgumentError, match=r"same names.*'loss', 'accuracy'.*'loss', 'tokens'"):
        collective({key: np.ones(SIZE) for key in keys})
    assert float(dist.all_reduce(1.0)) == SIZE


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dist.all_reduce(1.0, "product"), aj.ArgumentError, "sum, mean, max or min"),
        (lambda: dist.all_reduce(True), aj.DTypeError, "expected numbers"),
        (lambda: dist.all_reduce(1j, "max"), aj.DTypeError, "expected real numbers"),
        (lambda: dist.all_reduce(1.0, bucket_bytes=-1), aj.ArgumentError, "not negative"),
        (lambda: dist.broadcast(1.0, SIZE), aj.ArgumentError, f"root from 0 to {LAST}"),
        (lambda: dist.broadcast(1.0, -1), aj.ArgumentError, "got -1"),
        (lambda: dist.all_gather(1.0, axis=1), aj.ShapeError, "all_gather"),
        (lambda: dist.all_gather(1.0, tiled=True), aj.ShapeError, "all_gather"),
        (lambda: dist.reduce_scatter(np.ones(SIZE + 1)), aj.ShapeError, "an entry for each"),
        (lambda: dist.local_device("abacus"), aj.DeviceError, "abacus"),
        (lambda: dist.local_device("cuda:1"), aj.ArgumentError, "without an index"),
        (lambda: dist.all_reduce({"a": sparse()}), aj.ArgumentError, "reduce A.values"),
        (lambda: dist.reduce_scatter(sparse(), tiled=True), aj.ArgumentError, "reduce A.values"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@several_ranks
@pytest.mark.parametrize(
    ("odd_one", "error", "message"),
    [
        (lambda x: dist.all_reduce(x.T), aj.ShapeError, r"f32\[2, ?3\].* f32\[3, ?2\]"),
        (lambda x: dist.all_reduce(x[:0]), aj.ShapeError, "one shape"),
        (lambda x: dist.all_reduce([x[0], x[1]]), aj.ShapeError, "one shape"),
        (lambda x: aj.vmap(dist.all_reduce)(aj.stack([x, x])), aj.ShapeError, "batch of 2"),
        (lambda x: dist.all_reduce(aj.astype(x, aj.int32)), aj.DTypeError, "f32.* i32"),
        (lambda x: dist.all_reduce(x, "mean"), aj.ArgumentError, r"\(sum\).*\(mean\)"),
        (lambda x: dist.broadcast(x), aj.ArgumentError, f"rank {LAST} runs broadcast"),
        (lambda x: dist.barrier(), aj.ArgumentError, "barrier"),
    ],
)
def test_a_disagreement_is_an_error_on_every_rank(odd_one, error, message, device):
    x = aj.ones((2, 3), device=device)
    with pytest.raises(error, match=message):
        odd_one(x) if RANK == LAST else dist.all_reduce(x)
    assert_identical(dist.all_reduce(x), np.full((2, 3), SIZE, np.float32))


def test_ranks_on_one_machine():
    assert np.asarray(dist.all_gather(dist.local_rank())).tolist() == list(range(SIZE))
    assert dist.local_device("cpu") == "cpu"
    gpus = [each for each in aj.devices() if each.kind == "cuda"] or ["cpu"]
    assert dist.local_device() == gpus[RANK % len(gpus)]
