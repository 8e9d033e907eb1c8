"""Quantised dtypes and their products, against the `gguf` package's decoding."""

import pickle

import numpy as np
import pytest

import adjoin as aj
from quantized_weights import (
    FORMATS,
    SCALE_BYTES,
    WITH_MINIMUM,
    assert_product,
    random_weight,
    rounded,
)

every_format = pytest.mark.parametrize("dtype", FORMATS, ids=str)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual).view(np.uint32), expected.view(np.uint32))


@every_format
@pytest.mark.software_cases(3)
def test_dequantize_is_bit_for_bit(dtype, device, rng):
    weight, expected = random_weight(rng, dtype, 7, 3)
    assert (weight.shape, weight.dtype) == (expected.shape, dtype)
    assert_same_bits(aj.dequantize(aj.device_put(weight, device)), expected)


def test_a_known_block():
    block = np.float16([0.5, -3]).tobytes() + b"\x21" * 16
    weight = aj.from_blocks(np.frombuffer(block, np.uint8), aj.q4_1)
    assert aj.dequantize(weight).tolist() == [-2.5] * 16 + [-2] * 16


def activations(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


@every_format
@pytest.mark.parametrize(("rows", "columns"), [(1, 77), (3, 5), (13, 35)])
@pytest.mark.software_cases(2)
def test_products(dtype, rows, columns, device, rng):
    weight, matrix = random_weight(rng, dtype, columns, 11 if dtype.block_size == 32 else 2)
    x, bias = activations(rng, rows, matrix.shape[1]), activations(rng, columns)

    def layers(x):
        return [each @ aj.dequantize(weight).T + bias for each in (x, aj.round_to_int8(x))]

    exact, of_integers = aj.jit(layers, device=device)(x)
    assert_product(exact, x, matrix.T, bias)
    assert_product(of_integers, rounded(x), matrix.T, bias)


def linear(x, weight):
    return x @ aj.dequantize(weight).T


def steps_of(text):
    """The steps of a run, from `explain`."""
    return text.split("in each run:\n")[1].split("in set_param")[0].splitlines()


@pytest.mark.parametrize("dtype", [aj.q4_0, aj.q6_k], ids=str)
def test_many_rows_and_columns(dtype, rng):
    weight, matrix = random_weight(rng, dtype, 301, 768 // dtype.block_size)
    x = activations(rng, 7, 31, 768)
    exact, of_integers = aj.jit(lambda x: [linear(x, weight), linear(aj.round_to_int8(x), weight)])(
        x
    )
    assert_product(exact, x, matrix.T)
    assert_product(of_integers, rounded(x), matrix.T)


@pytest.mark.parametrize("dtype", [aj.q8_0, aj.q4_0, aj.q5_1, aj.q6_k], ids=str)
def test_the_largest_codes_do_not_overflow(dtype):
    data = np.repeat(np.uint8([[0x00], [0x7F], [0x80], [0xFF]]), dtype.size_bytes, 1)
    first, count = SCALE_BYTES.get(dtype, 0), 1 + (dtype in WITH_MINIMUM)
    data[:, first : first + 2 * count] = np.ones(count, np.float16).view(np.uint8)
    weight = aj.from_blocks(data, dtype)
    x = np.float32([[127], [-127]]).repeat(dtype.block_size, 1)
    product = aj.jit(lambda x: linear(aj.round_to_int8(x), weight))(x)
    assert_product(product, x, np.asarray(aj.dequantize(weight)).T)


@pytest.mark.parametrize("dtype", [aj.q8_0, aj.q4_0, aj.q4_k], ids=str)
def test_huge_tiny_and_non_finite_rows(dtype, rng):
    weight, matrix = random_weight(rng, dtype, 21, 2)
    product = aj.jit(lambda x: linear(x, weight))
    x = activations(rng, 1, matrix.shape[1])
    for scale in np.float32([1e-25, 1e33]):
        assert_product(product(x * scale), x * scale, matrix.T)
    for special in (np.inf, np.nan):
        x[0, 5] = special
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(product(x), (x * matrix).sum(1)[None])


@pytest.mark.parametrize("step", [None, 0.01])
@pytest.mark.software_cases(1)
def test_rounding_to_int8(step, device, rng):
    weight, matrix = random_weight(rng, aj.q4_1, 19, 3)
    x = activations(rng, 4, 96)
    x[1, :32], x[3, 40] = 0, np.nan

    def both(x):
        return aj.round_to_int8(x, step), linear(aj.round_to_int8(x, step), weight)

    elements, product = map(np.asarray, aj.jit(both, device=device)(x))
    np.testing.assert_allclose(elements[:3], rounded(x[:3], step), 3e-7)
    assert_product(product[:3], rounded(x[:3], step), matrix.T)
    assert np.isnan(elements[3, 40])
    assert np.isnan(product[3]).all()


def test_rounding_passes_derivatives_through(rng):
    x = activations(rng, 3, 64)
    np.testing.assert_array_equal(aj.vmap(aj.round_to_int8)(x), rounded(x))
    np.testing.assert_array_equal(aj.vmap(lambda x: aj.round_to_int8(x, 0.5))(x), rounded(x, 0.5))
    gradient = aj.grad(lambda x: aj.sum(aj.round_to_int8(x) ** 2))(x)
    np.testing.assert_array_equal(gradient, 2 * rounded(x))


# Each takes NumPy's or our functions, x of [2, 3, 128] and a matrix of [40, 128].
SPELLINGS = {
    "weight first": lambda xp, x, w: w @ x[0].T,
    "vector": lambda xp, x, w: w @ x[0, 0],
    "einsum": lambda xp, x, w: xp.einsum("btk,hdk->bhtd", x, w.reshape(5, 8, 128)),
    "window": lambda xp, x, w: x[..., :64] @ w[3:30:2, 32:96].T,
    "joined": lambda xp, x, w: x @ xp.concat([w, w]).T,
    "chosen rows": lambda xp, x, w: x @ w[np.array([7, 1, 7, 39])].T,
    "shared by a batch": lambda xp, x, w: x @ xp.broadcast_to(w.T, (2, 128, 40)),
    "not transposed": lambda xp, x, w: x[..., :40] @ w,
    "halves": lambda xp, x, w: xp.astype(x, np.float16) @ w.T,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_no_spelling_of_a_product_stores_the_matrix(name, rng):
    weight, matrix = random_weight(rng, aj.q5_0, 40, 4)
    x = activations(rng, 2, 3, 128)
    function = aj.jit(lambda x: SPELLINGS[name](aj, x, aj.dequantize(weight)))
    np.testing.assert_allclose(function(x), SPELLINGS[name](np, x, matrix), atol=1e-5)
    assert "q5_0" in "".join(steps_of(function.explain(x)))
    assert "dequantize" not in function.explain(x)


def test_other_uses_decode_in_each_run(device, rng):
    weight, matrix = random_weight(rng, aj.q4_0, 40, 4)
    x = activations(rng, 9, 64)
    function = aj.jit(lambda x: x @ aj.dequantize(weight)[:, 3:67].T, device=device)
    assert_product(function(x), x, matrix[:, 3:67].T)
    assert "set_param" not in function.explain(x)


def test_a_layer_is_merged_fused_and_held_in_blocks(rng):
    # The rows fill whole panels on every processor, so that no padding is counted.
    weights = [random_weight(rng, dtype, 64, 8) for dtype in (aj.q4_0, aj.q4_0, aj.q8_0)]
    graph = aj.Graph("layer")
    x = graph.input("x", (8, 256), aj.float32)
    params = [graph.param(f"w{i}", w.shape, w.dtype) for i, (w, _) in enumerate(weights)]
    gate, up, other = (linear(x, param) for param in params)
    graph.set_outputs([gate * up, aj.nn.relu(other + 1)])
    program = aj.Session().compile(graph)
    program.set_params({f"w{i}": w for i, (w, _) in enumerate(weights)})

    rows = activations(rng, 8, 256)
    gate, up, other = (rows @ matrix.T for _, matrix in weights)
    expected = [gate * up, np.maximum(other + 1, 0)]
    np.testing.assert_allclose(program.run({"x": rows}), expected, 1e-4, 1e-4)
    steps = steps_of(program.explain())
    assert len(steps) == 3
    assert any("f32[8, 128]; takes f32, q4_0" in step for step in steps)
    assert any("relu" in step and "q8_0" in step for step in steps)
    assert program.statistics().parameter_bytes < 3 * 64 * 256 * 1.2


@pytest.mark.parametrize("dtype", [aj.q8_0, aj.q3_k], ids=str)
@pytest.mark.software_cases(1)
def test_lookups_decode_only_their_rows(dtype, device, rng):
    table, matrix = random_weight(rng, dtype, 1001, 2)
    ids = np.array([[1000, 0, 17], [-1, 17, 512]])
    lookup = aj.jit(lambda ids: aj.dequantize(table)[ids], device=device)
    assert_same_bits(lookup(ids), matrix[ids])
    assert "1001" not in "".join(steps_of(lookup.explain(ids)))
    assert "set_param" not in lookup.explain(ids)
    with pytest.raises(IndexError):
        np.asarray(lookup(ids + 1))


@pytest.mark.parametrize("dtype", [aj.q8_0, aj.q4_0, aj.q5_k], ids=str)
@pytest.mark.parametrize(("rows", "columns"), [(1, 7), (14, 300)])
@pytest.mark.software_cases(1)
def test_gradients_for_the_activations(dtype, rows, columns, device, rng):
    weight, matrix = random_weight(rng, dtype, columns, 3)
    x, slopes = activations(rng, rows, matrix.shape[1]), activations(rng, rows, columns)
    gradient = aj.grad(lambda x, weight, slopes: aj.sum(linear(x, weight) * slopes))
    assert_product(aj.jit(gradient, device=device)(x, weight, slopes), slopes, matrix)


def test_vmap_over_rows_and_over_weights(rng):
    weight, matrix = random_weight(rng, aj.q4_0, 30, 2)
    x = activations(rng, 3, 64)
    shared = aj.jit(aj.vmap(lambda row: linear(row, weight)))
    assert_product(shared(x), x, matrix.T)
    assert "quantized_dot" in shared.explain(x)
    stack = aj.from_blocks(aj.to_blocks(weight).reshape(3, 10, -1), aj.q4_0)
    expected = np.einsum("bk,bnk->bn", x, matrix.reshape(3, 10, 64))
    np.testing.assert_allclose(aj.vmap(linear)(x, stack), expected, atol=1e-5)


@pytest.mark.parametrize(
    "twice",
    [
        lambda layer, x, w: aj.fori_loop(0, 2, lambda _, x: layer(x, w), x),
        lambda layer, x, w: aj.cond(x[0, 0] < 99, lambda x: layer(layer(x, w), w), aj.negative, x),
        lambda layer, x, w: aj.checkpoint(layer)(aj.checkpoint(layer)(x, w), w),
    ],
    ids=["loop", "cond", "checkpoint"],
)
def test_weights_pass_into_bodies(twice, device, rng):
    weight, matrix = random_weight(rng, aj.q4_0, 64, 2)
    x = activations(rng, 2, 64)

    def loss(x):
        return aj.sum(twice(linear, x, weight))

    value, gradient = aj.jit(aj.value_and_grad(loss), device=device)(x)
    np.testing.assert_allclose(value, (x @ matrix.T @ matrix.T).sum(), atol=1e-4)
    np.testing.assert_allclose(gradient, np.ones_like(x) @ matrix @ matrix, atol=1e-5)


def test_scan_over_stacked_weights(device, rng):
    weight, matrix = random_weight(rng, aj.q4_0, 128, 2)
    stack = aj.from_blocks(aj.to_blocks(weight).reshape(2, 64, -1), aj.q4_0)
    x = activations(rng, 2, 64)
    layers = aj.jit(
        lambda x: aj.scan(lambda x, w: (linear(x, w), None), x, stack)[0], device=device
    )
    np.testing.assert_allclose(layers(x), x @ matrix[:64].T @ matrix[64:].T, atol=1e-5)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.software_cases(1)
def test_half_precision(precision, device, rng):
    weight, matrix = random_weight(rng, aj.q4_0, 64, 2)
    x = activations(rng, 32, 64)
    product = aj.jit(lambda x: linear(x, weight), device=device, precision=precision)(x)
    np.testing.assert_allclose(product, x @ matrix.T, atol=2e-2)


def test_arrays_of_blocks(device, rng):
    weight, _ = random_weight(rng, aj.q6_k, 3, 2)
    assert (aj.q6_k.block_size, aj.q6_k.size_bytes, weight.size) == (256, 210, 1536)
    assert repr(weight) == str(weight) == "Array(shape=(3, 512), dtype=q6_k)"
    copies = [pickle.loads(pickle.dumps(weight)), aj.asarray(weight, copy=True)]
    for same in [*copies, aj.jit(lambda w: w, device=device)(weight)]:
        assert same.dtype == aj.q6_k
        np.testing.assert_array_equal(aj.to_blocks(same), aj.to_blocks(weight))
    empty = aj.from_blocks(np.zeros((0, 18), np.uint8), aj.q4_0)
    assert linear(np.ones((2, 32), np.float32), empty).shape == (2, 0)
    assert aj.jit(linear)(np.ones((2, 32), np.float32), empty).shape == (2, 0)


REFUSALS = {
    "add": lambda w: w + w,
    "scalar": lambda w: w * 2,
    "exp": aj.exp,
    "matmul": lambda w: np.ones((1, 2), np.float32) @ w,
    "transpose": lambda w: w.T,
    "reshape": lambda w: w.reshape(-1),
    "index": lambda w: w[0],
    "sum": aj.sum,
    "softmax": aj.nn.softmax,
    "astype": lambda w: w.astype(aj.float32),
    "astype to blocks": lambda w: aj.ones((2, 32)).astype(w.dtype),
    "asarray": lambda w: aj.asarray(np.ones((2, 32)), dtype=w.dtype),
    "zeros": aj.zeros_like,
    "grad": aj.grad(lambda w: aj.sum(aj.dequantize(w))),
    "numpy": np.asarray,
    "tolist": lambda w: w.tolist(),
    "dlpack": np.from_dlpack,
    "finfo": lambda w: aj.finfo(w.dtype),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_nothing_else_takes_blocks(name, rng):
    with pytest.raises(aj.DTypeError, match="q4_0"):
        REFUSALS[name](random_weight(rng, aj.q4_0, 2, 1)[0])


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_files_without_blocks_refuse_them(suffix, tmp_path, rng):
    with pytest.raises(aj.DTypeError, match="q4_0"):
        aj.save_weights(tmp_path / f"w.{suffix}", {"w": random_weight(rng, aj.q4_0, 2, 1)[0]})
    assert not list(tmp_path.iterdir())


def test_bad_arguments():
    floats = np.ones((2, 48), np.float32)
    with pytest.raises(aj.DTypeError, match=r"expected a quantised dtype.*f32\[2, 48\]"):
        aj.dequantize(floats)
    with pytest.raises(aj.ShapeError, match="multiple of the 18 bytes"):
        aj.from_blocks(np.ones((2, 19), np.uint8), aj.q4_0)
    with pytest.raises(aj.DTypeError, match="expected uint8"):
        aj.from_blocks(floats, aj.q4_0)
    with pytest.raises(aj.ShapeError, match="multiple of 256"):
        aj.Graph("g").param("w", (2, 576), aj.q4_k)
    with pytest.raises(aj.ShapeError, match="multiple of 32"):
        aj.round_to_int8(floats)
    with pytest.raises(aj.ArgumentError, match="positive step"):
        aj.round_to_int8(floats[:, :32], 0)


def test_dynamic_rows_share_kernels(rng, tmp_path, monkeypatch):
    monkeypatch.setenv("ADJOIN_DUMP", str(tmp_path))
    weight, matrix = random_weight(rng, aj.q4_1, 43, 3)

    def products(x):
        exact = linear(x, weight)
        return exact, linear(aj.round_to_int8(x), weight), exact @ aj.dequantize(weight)

    function = aj.jit(products, dynamic_axes={"x": 0})
    for lengths in [(201, 33, 70, 411), (9, 4, 5, 31), (3, 2)]:
        counts = set()
        for length in lengths:
            x = activations(rng, length, 96)
            exact, of_integers, back = map(np.asarray, function(x))
            assert_product(exact, x, matrix.T)
            assert_product(of_integers, rounded(x), matrix.T)
            assert_product(back, exact, matrix)
            counts.add(len(list(tmp_path.glob("*.o"))))
        assert len(counts) == 1


@every_format
@pytest.mark.software_cases(2)
def test_a_table_that_is_also_multiplied_is_held_once(dtype, device, rng):
    weight, matrix = random_weight(rng, dtype, 301, 2)
    x = activations(rng, 3, matrix.shape[1])
    graph = aj.Graph("tied")
    table = aj.dequantize(graph.param("table", weight.shape, dtype))
    rows = aj.take(table, graph.input("tokens", (2, 3), aj.int32), axis=0)
    graph.set_outputs([rows, graph.input("x", x.shape, aj.float32) @ table.T])
    program = aj.Session(device).compile(graph)
    program.set_param("table", weight)
    tokens = np.int32([[0, 300, 17], [-1, 288, 17]])
    found, products = program.run({"tokens": tokens, "x": x})
    assert_same_bits(found, matrix[tokens])
    assert_product(products, x, matrix.T)
    assert program.statistics().parameter_bytes < 1.2 * 301 * 2 * dtype.size_bytes
